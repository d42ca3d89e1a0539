"""Results never destroy an input or a model, come out whole, and leave no draft."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from audio_helpers import write_audio

from dragoman import InputError
from dragoman.output import writing
from dragoman.storage import new_folder, refuse_taken, replacing

STORED = Path(__file__).parent / "fixtures/format-1"
MODEL = STORED / "model"


def names(folder):
    return sorted(each.name for each in folder.iterdir())


@pytest.fixture
def redirected(monkeypatch, capsys):
    """Run the command with a file as its standard input. Returns its status and its message."""
    from dragoman.cli.main import main

    def run(file, *arguments):
        with file.open() as opened, pytest.raises(SystemExit) as stopped:
            monkeypatch.setattr(sys, "stdin", opened)
            main(list(map(str, arguments)))
        return stopped.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a"])
@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_a_file_can_be_translated_in_place(cli, tmp_path, name, flags):
    (file := tmp_path / name).write_text("He buys a car.\n")
    expected = cli("translate", MODEL, file, *flags).out
    assert cli("translate", MODEL, file, "-o", file, *flags).status == 0
    assert (file.read_text(), names(tmp_path)) == (expected, [name])


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_standard_input_is_an_input(redirected, recogniser, tmp_path, link):
    text, audio = tmp_path / "a.txt", Path(write_audio(tmp_path / "a.wav"))
    text.write_text("He buys a car.\n")
    for file, command in [
        (text, ["translate", MODEL, "--stream"]),
        (audio, ["transcribe", recogniser.path, "-"]),
    ]:
        before, output = file.read_bytes(), file.with_suffix(file.suffix + ".out") if link else file
        if link:
            link(file, output)
        status, message = redirected(file, *command, "-o", output)
        assert (status, "is one of the inputs" in message, file.read_bytes()) == (2, True, before)


@pytest.mark.parametrize(
    "name",
    [
        *("model/config.json", "model/model.safetensors", "model/tokenizer.model"),
        *("run/recipe.yaml", "run/metrics.jsonl", "run/checkpoints/step-0000010/state.json"),
    ],
)
def test_no_file_of_any_model_or_run_is_overwritten(cli, tmp_path, name):
    for part in ("model", "run"):
        shutil.copytree(STORED / part, tmp_path / part)
    (link := tmp_path / "link.txt").symlink_to(tmp_path / name)
    for output in (tmp_path / name, link):
        done = cli("translate", MODEL, "-o", output, "--format", "text", stdin="A dog.\n")
        assert (done.status, "is part of a model or a run" in done.err) == (2, True)
    assert (tmp_path / name).read_bytes() == (STORED / name).read_bytes()


def test_a_result_may_lie_beside_a_model(cli, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    assert [cli("translate", model, "-o", model / "test.de", stdin="A dog.\n").status for _ in "12"] == [0, 0]


@pytest.mark.parametrize("live", [False, True])
def test_two_writers_leave_one_whole_result(tmp_path, live):
    with writing(tmp_path / "out", live=live) as one, writing(tmp_path / "out", live=live) as other:
        for _ in range(3):
            one("one\n")
            other("the other\n")
    assert (tmp_path / "out").read_text() in ("one\n" * 3, "the other\n" * 3)
    assert names(tmp_path) == ["out"]


@pytest.mark.parametrize("live", [False, True])
def test_a_failure_before_any_result_leaves_the_old_one(tmp_path, live):
    (file := tmp_path / "out").write_text("old")
    with pytest.raises(InputError), writing(file, live=live):
        raise InputError("bad")
    assert (file.read_text(), names(tmp_path)) == ("old", ["out"])


def test_live_results_can_be_read_as_they_come(tmp_path):
    with writing(tmp_path / "out", live=True) as write:
        write("first")
        assert (tmp_path / "out").read_text() == "first"


def test_a_killed_writer_leaves_nothing_behind_for_long(tmp_path):
    code = """if True:
        import os, pathlib
        from dragoman.output import writing
        from dragoman.storage import new_folder
        with writing("out") as write, new_folder(pathlib.Path("model")):
            write("half")
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert [name[:6] for name in names(tmp_path)] == [".model"]
    with new_folder(tmp_path / "model"):
        pass
    assert names(tmp_path) == ["model"]


def test_a_name_of_the_greatest_length_has_a_draft_too(tmp_path):
    with replacing(path := tmp_path / ("ü" * 127)) as file:
        file.write(b"whole")
    assert path.read_bytes() == b"whole"


@pytest.mark.parametrize("suffix", ["ctm", "ASS", "docx", "json", "csv", "gz", "wav"])
def test_a_format_that_we_do_not_write_is_refused(cli, recogniser, tmp_path, suffix):
    audio, output = write_audio(tmp_path / "in.flac"), tmp_path / f"one.{suffix}"
    for command in (["transcribe", recogniser.path, audio], ["translate", MODEL]):
        done = cli(*command, "-o", output, stdin="A dog.\n")
        assert (done.status, f"does not write .{suffix.lower()} files" in done.err) == (2, True)
    assert not output.exists()
    assert cli("transcribe", recogniser.path, audio, "-o", output, "--format", "jsonl").status == 0


def test_the_suffix_chooses_json_lines_and_a_language_does_not(cli, tmp_path):
    for name in ("out.jsonl", "out.pl"):
        cli("translate", MODEL, "-o", tmp_path / name, stdin="A dog.\n")
    assert (
        json.loads((tmp_path / "out.jsonl").read_text())["text"] + "\n" == (tmp_path / "out.pl").read_text()
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
@pytest.mark.parametrize(
    "arguments", [["--version"], ["--help"], ["translate", MODEL, STORED / "expected.json"]]
)
def test_a_full_disk_under_standard_output_gives_a_message(arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "dragoman", *arguments], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 2
    assert re.fullmatch("Error: .*No space left on device", done.stderr.splitlines()[-1])
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("out", [".", "../link", "../dangling"])
def test_a_folder_that_is_there_gets_the_files(tmp_path, monkeypatch, out):
    (here := tmp_path / "here").mkdir()
    (tmp_path / "link").symlink_to(here)
    (tmp_path / "dangling").symlink_to(tmp_path / "new")
    monkeypatch.chdir(here)
    inode = here.stat().st_ino
    refuse_taken(Path(out))
    with new_folder(Path(out)) as draft:
        (draft / "config.json").write_text("{}")
    assert names(Path(out)) == ["config.json"]
    assert (here.stat().st_ino, (tmp_path / "link").is_symlink()) == (inode, True)


def test_of_two_commands_that_fill_one_folder_the_later_is_refused(tmp_path):
    with pytest.raises(InputError, match="exists already"), new_folder(tmp_path) as slow:
        (slow / "slow").touch()
        with new_folder(tmp_path) as quick:
            (quick / "quick").touch()
    assert names(tmp_path) == ["quick"]
