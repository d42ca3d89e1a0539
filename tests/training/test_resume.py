import errno
import gzip
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from helpers import SMALL_RUN, assert_same_run, checkpoints, read_log, write_pairs

import dragoman
from dragoman import InputError, TrainingError
from dragoman.training.loop import Trainer
from dragoman.training.run_folder import RunFolder


@pytest.mark.parametrize(
    ("settings", "number", "stop"),
    [
        ({}, signal.SIGINT, KeyboardInterrupt),
        ({"optimizer.name": "adamw", "precision": "fp16"}, signal.SIGTERM, SystemExit),
    ],
)
def test_a_signal_saves_a_checkpoint_that_resumes_exactly(
    train, tmp_path, interrupt_at, settings, number, stop
):
    unbroken = train("unbroken", settings, epochs=1.5)
    interrupt_at(13, number)
    with pytest.raises(stop):
        train("broken", settings, epochs=1.5)
    assert checkpoints(tmp_path / "broken")[-1].name == "step-0000013"
    assert_same_run(train("broken", settings, epochs=1.5), unbroken)
    steps = [entry["step"] for entry in read_log(tmp_path / "broken")]
    assert steps == list(range(1, len(steps) + 1))


def test_a_process_killed_at_20_moments_ends_with_the_unbroken_weights(tmp_path, pairs_file):
    # A rate that diverges puts spikes and a rewind among the things that must be replayed exactly.
    settings = SMALL_RUN | {"checkpoint.every_steps": 2, "optimizer.lr": 30, "validation.patience": 0}
    options = {"pairs": pairs_file, "steps": 150, "settings": settings}
    broken, moments = tmp_path / "broken", random.Random(5)

    def lines():
        return (
            (broken / "metrics.jsonl").read_bytes().count(b"\n")
            if (broken / "metrics.jsonl").exists()
            else -1
        )

    dragoman.train(out=tmp_path / "unbroken", **options)
    for _ in range(20):
        wanted, while_saving = lines() + moments.randint(1, 7), moments.random() < 0.5
        # Forked, as twenty imports of torch would take most of the time.
        process = multiprocessing.get_context("fork").Process(
            target=dragoman.train, kwargs=options | {"out": broken}
        )
        process.start()
        while process.is_alive() and (
            lines() < wanted or (while_saving and not any(broken.glob("checkpoints/.*")))
        ):
            time.sleep(0.0005)
        time.sleep(moments.uniform(0, 0.002 if while_saving else 0.02))
        process.kill()
        process.join()
        assert process.exitcode in (-signal.SIGKILL, 0)
    dragoman.train(out=broken, **options)
    assert "divergence" in {incident["kind"] for incident in read_log(broken, "incidents")}
    assert_same_run(broken, tmp_path / "unbroken")
    assert not list(broken.rglob("*.unfinished"))


@pytest.mark.parametrize("damage", ["model.safetensors", "optimizer.safetensors", "state.json"])
def test_a_checkpoint_cut_short_falls_back_to_the_one_before(train, tmp_path, caplog, damage):
    unbroken = train("unbroken")
    shutil.copytree(unbroken, tmp_path / "broken")
    os.truncate(checkpoints(tmp_path / "broken")[-1] / damage, 200)
    assert_same_run(train("broken"), unbroken)
    assert "step-0000020: this checkpoint is damaged" in caplog.text


def test_a_full_disk_is_explained_and_loses_nothing(train, tmp_path, monkeypatch):
    unbroken, sync = train("unbroken"), os.fsync

    def full_from_step_15(descriptor):
        if any(tmp_path.glob("full/checkpoints/.step-0000015.*.unfinished/model.safetensors")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_from_step_15)
        with pytest.raises(TrainingError, match=r"No space left on device\. Earlier checkpoints are intact"):
            train("full")
    assert checkpoints(tmp_path / "full")[-1].name == "step-0000010"
    with (tmp_path / "full/metrics.jsonl").open("a") as log:
        log.write('{"step": 16, "lo')
    assert_same_run(train("full"), unbroken)
    assert read_log(tmp_path / "full")[-1]["step"] == 20


def test_a_second_command_on_the_folder_is_refused(tmp_path, pairs_file):
    command = [sys.executable, "-m", "dragoman", "train", "--pairs", pairs_file, "--out", tmp_path]
    with RunFolder(tmp_path).held():
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        f"Error: {tmp_path}: another command is training in this folder\n",
    )


def test_a_finished_run_says_so_even_when_moved_and_its_data_saved_otherwise(
    train, cli, tmp_path, pairs_file
):
    moved = train().path.rename(tmp_path / "moved")
    copy = tmp_path / "copy.tsv.gz"
    copy.write_bytes(gzip.compress(pairs_file.read_text().replace("\n", "\r\n").encode("utf-16")))
    before = read_log(moved)
    done = cli("train", "--pairs", copy, "--out", moved, "--steps", 20, "--precision", "auto")
    assert done.status == 0
    assert "already finished" in done.err
    assert read_log(moved) == before


def test_a_finished_run_whose_model_was_deleted_gets_it_back(train):
    run = train()
    shutil.rmtree(run.model)
    assert train().dev["loss"] <= read_log(run)[19]["dev_loss"] + 1e-5


def test_a_smaller_budget_decays_sooner_without_warming_up_again(train, interrupt_at):
    interrupt_at(12)
    with pytest.raises(KeyboardInterrupt):
        train(steps=100)
    rates = [entry["lr"] for entry in read_log(train(steps=24))][11:]
    assert len(rates) == 13
    assert rates == sorted(rates, reverse=True)


def test_other_data_or_architecture_is_refused_by_name(train, tmp_path, toy):
    train()
    with pytest.raises(InputError, match=r"model\.dim was 32 and is now 64"):
        train(settings={"model.dim": 64})
    with pytest.raises(InputError, match=r"training data was 300 pairs .* and is now 299 pairs"):
        train(pairs=write_pairs(tmp_path / "other.tsv", toy[:299]))
    with pytest.raises(InputError, match="development data was held out"):
        train(dev_pairs=write_pairs(tmp_path / "dev.tsv", toy[400:410]))


def test_a_larger_budget_warms_up_again_and_decays_over_what_was_added(train):
    train(lr=0.01)
    rates = [entry["lr"] for entry in read_log(train(lr=0.01, steps=50))]
    assert len(rates) == 50
    assert rates[20] < rates[22] < rates[25] == 0.01 > rates[40] > rates[49] > 0


def test_minutes_resume_with_the_time_that_was_left(train, tmp_path, interrupt_at, monkeypatch):
    # A clock that only updates advance, so that the machine's speed plays no part.
    now, update = [0.0], Trainer._update
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(
        Trainer,
        "_update",
        lambda trainer: (now.__setitem__(0, now[0] + (1 if now[0] else 8)), update(trainer))[1],
    )
    interrupt_at(25)
    with pytest.raises(KeyboardInterrupt):
        train(minutes=1)
    now[0] += 5000
    log = read_log(train(minutes=1))
    assert [entry["step"] for entry in log] == list(range(1, len(log) + 1))
    # The first update took 8 seconds, and was not taken to be the usual pace.
    assert 50 <= len(log) + 7 == log[-1]["seconds"] <= 60
    assert log[-1]["lr"] < 0.1 * max(entry["lr"] for entry in log)


@pytest.mark.parametrize("name", ["recipe.yaml", "model", "metrics.jsonl"])
def test_files_that_are_not_a_runs_are_never_overwritten(train, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("mine")
    with pytest.raises(InputError):
        train()
    assert (tmp_path / "run" / name).read_text() == "mine"


def test_a_start_that_failed_does_not_block_the_corrected_command(train):
    with pytest.raises(InputError, match="multiple of"):
        train(settings={"model.heads": 5})
    assert train().step > 0
