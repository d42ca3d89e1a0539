"""A subtitler's job: folders, channels, translations and terms."""

import json
import re

import numpy as np
import pytest
from audio_helpers import RATE, spoken, write_audio
from helpers import DATA
from pretrained import published

import dragoman
from dragoman.inference.speech.whisper import WhisperBackend


def cues(path):
    return re.findall(r"--> .*\n((?:.+\n)+)", path.read_text())


def test_a_folder_of_recordings_gives_a_folder_of_subtitles_and_can_be_finished_later(
    cli, recogniser, tmp_path
):
    recordings, out = tmp_path / "in", tmp_path / "out"
    for name, text in {"day 1/a.v2.wav": "ab", "day 1/b.wav": "cad", "day 1/b.flac": "dc"}.items():
        write_audio(recordings / name, spoken(text)[0])
    (recordings / "day 1/c.wav").write_bytes(b"not audio" * 99)
    command = ["transcribe", recogniser.path, recordings, "-o", out, "--format", "srt"]
    assert cli(*command).status == 4
    found = {each.relative_to(out).as_posix(): cues(each) for each in out.rglob("*.*") if each.is_file()}
    assert found == {"day 1/a.v2.srt": ["ab\n"], "day 1/b.wav.srt": ["cad\n"], "day 1/b.flac.srt": ["dc\n"]}

    (out / "day 1/a.v2.srt").write_text("corrected by hand")
    for name in ("day 1/c.wav", "day 2/a.wav"):
        write_audio(recordings / name, spoken("b")[0])
    done = cli(*command)
    assert done.status == 0 and "3 of 5 recordings are done already" in done.err
    assert cues(out / "day 1/c.srt") == cues(out / "day 2/a.srt") == ["b\n"]
    assert (out / "day 1/a.v2.srt").read_text() == "corrected by hand"
    assert cli(*command[:1], "no-model-is-needed", *command[2:]).status == 0


def test_two_recordings_never_share_a_file(cli, recogniser, tmp_path):
    for name in ("a.flac", "a.wav", "a.flac.wav"):
        write_audio(tmp_path / "in" / name, spoken("ab")[0])
    done = cli("transcribe", recogniser.path, tmp_path / "in", "-o", tmp_path / "out", "--format", "srt")
    assert done.status == 2 and "a.flac.srt: would be written for both" in done.err


def test_lines_keep_to_their_width(cli, recogniser, tmp_path):
    audio, out = write_audio(tmp_path / "a.wav", spoken("cad aab cad aab cad")[0]), tmp_path / "a.vtt"
    assert cli("transcribe", recogniser.path, audio, "-o", out, "--line-width", 10).status == 0
    assert max(map(len, "".join(cues(out)).splitlines())) == 7
    for flags in (["--line-width", 20], ["--line-width", 0, "--format", "srt"], ["--channels", "both"]):
        done = cli("transcribe", recogniser.path, audio, *flags)
        assert done.status == 2 and flags[0] in done.err


@pytest.fixture
def call(tmp_path):
    """Two speakers, each on a channel. The second begins before the first has finished."""
    both = np.random.default_rng(0).normal(0, 0.002, (3 * RATE, 2)).astype(np.float32)
    for channel, (text, start) in enumerate([("cad ab cad", 0), ("dc aab dc", RATE)]):
        samples = spoken(text, pause=0)[0]
        both[start : start + len(samples), channel] = samples
    return both, write_audio(tmp_path / "call.wav", both)


def test_speakers_on_two_channels_are_noticed_and_can_be_kept_apart(cli, recogniser, call, tmp_path):
    samples, file = call
    assert "--channels split" in cli("transcribe", recogniser.path, file).err
    assert "channels" not in cli("transcribe", recogniser.path, file, "--channels", "mix").err
    panned = write_audio(tmp_path / "panned.wav", samples[:, :1] * [1, 0.1])
    assert "channels" not in cli("transcribe", recogniser.path, panned).err

    found = json.loads(
        cli("transcribe", recogniser.path, file, "--channels", "split", "--format", "jsonl").out
    )
    apart = [each.text for each in dragoman.load(recogniser).transcribe([*samples.T])]
    assert found["text"] == " ".join(apart) and "cad" in apart[0] and "dc" in apart[1]
    assert [word["speaker"] for word in found["words"]] == [
        speaker for speaker, text in zip("12", apart, strict=True) for _ in text.split()
    ]
    assert dragoman.load(recogniser).transcribe(samples, channels="split")[0].text == found["text"]


@pytest.mark.parametrize("flags", [["-o", "out.srt"], ["-o", "out.txt", "--wait-k", 3]])
def test_one_glossary_serves_the_recogniser_and_the_translator(
    cli, recogniser, trained, tmp_path, monkeypatch, flags
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "terms.tsv").write_text("source\ttarget\ncad\tZeichnung\n")
    audio = write_audio(tmp_path / "a.wav", spoken("cad")[0])
    done = cli(
        "transcribe", recogniser.path, audio, "--translator", trained.path, "--glossary", "terms.tsv", *flags
    )
    assert done.status == 0 and "Zeichnung" in (tmp_path / flags[1]).read_text()


@pytest.mark.parametrize("flags", [["--format", "srt"], ["--wait-k", 3, "--chunk-ms", 2000]])
def test_speech_in_another_language_is_not_translated(cli, trained, tmp_path, monkeypatch, flags):
    if not DATA.is_dir():
        pytest.skip("needs the real recordings")
    published("openai/whisper-tiny")
    monkeypatch.setattr(WhisperBackend, "_detect_language", lambda *_: (["fr"], [0.0]))
    audio, out = DATA / "librispeech/2033/164914/2033-164914-0005.flac", tmp_path / "out"
    done = cli(
        "transcribe", "openai/whisper-tiny", audio, "--translator", trained.path, "-o", f"{out}/", *flags
    )
    assert done.status == 4 and "sounds like French, but the translator is from English" in done.err
    assert not out.exists()


@pytest.mark.parametrize("live", [None, 320])
@pytest.mark.parametrize("options", [{}, {"ctc_weight": 1, "beam": 4}])
def test_a_hot_word_decides_what_is_unclear_and_leaves_the_rest(recogniser, monkeypatch, live, options):
    model, one, other = dragoman.load(recogniser), spoken("b dc")[0], spoken("b ab")[0]
    unclear = (one + other) / 2
    (plain,) = model.transcribe(unclear, n_best=4, **options)
    word = next(word for each in plain.alternatives for word in each.text.split() if word not in plain.text)
    monkeypatch.setattr("dragoman.inference.speech.backend._HOT_WORD_WEIGHT", 1.0)
    options = options | {"glossary": [word.upper(), "cadab"], "chunk_ms": live}
    assert word in model.transcribe(unclear, **options)[0].text.split()
    assert model.transcribe(spoken("cad b")[0], **options)[0].text == "cad b"
