import io
import logging
import os
import signal
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from audio_helpers import SMALL_SPEECH_RUN, sentences, write_speech
from filelock import FileLock
from helpers import SMALL_RUN, write_pairs

import dragoman
from dragoman.cli.main import main
from dragoman.corpora.text.toy import toy_corpus
from dragoman.training.loop import Trainer

# Models this small gain nothing from more, and a busy machine makes threads wait for each other.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

RARELY = {"validation.every_steps": 1000, "checkpoint.every_steps": 1000, "log.every_steps": 100}


@pytest.fixture(autouse=True)
def one_thread():
    """With more, the tests that fork would hang."""
    yield
    assert torch.get_num_threads() == 1


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch):
    """Drawing the charts takes longer than most runs here. Tests that run a process still draw them."""
    for module in ("training.loop", "tasks.run"):
        monkeypatch.setattr(f"dragoman.{module}.write_report", lambda run: run)


@pytest.fixture(autouse=True, scope="session")
def own_cache_and_no_syncing(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Waiting for the disk guards only against a power cut, and would be much of the time here.
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setenv("DRAGOMAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """A folder that parallel workers hold in turn. The second one finds its run finished."""
    own = tmp_path_factory.getbasetemp()
    base = own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own

    @contextmanager
    def held(name):
        (base / name).mkdir(exist_ok=True)
        with FileLock(base / f"{name}.lock"):
            yield base / name

    return held


@pytest.fixture(scope="session")
def toy():
    return toy_corpus(2100, seed=3)


@pytest.fixture(scope="session")
def pairs_file(tmp_path_factory, toy):
    return write_pairs(tmp_path_factory.mktemp("data") / "pairs.tsv", toy[:300])


@pytest.fixture
def train(tmp_path, pairs_file):
    """Train a very small model in a folder of this name."""

    def run(name="run", settings=None, **options):
        data = {} if "source" in options else {"pairs": pairs_file}
        budget = {} if {"epochs", "minutes"} & options.keys() else {"steps": 20}
        return dragoman.train(
            out=tmp_path / name, settings=SMALL_RUN | (settings or {}), **(data | budget | options)
        )

    return run


@pytest.fixture(scope="session")
def trained(shared_folder, toy):
    """A run that has learned much of the toy grammar. `toy[2000:]` is unseen."""
    with shared_folder("trained") as folder:
        settings = SMALL_RUN | {
            "model.dim": 48,
            "model.ffn_dim": 96,
            "model.dropout": 0,
            "tokenizer.size": 900,
        }
        settings |= {"batch.tokens": 400, "validation.every_steps": 150, "checkpoint.every_steps": 150}
        pairs = write_pairs(folder / "pairs.tsv", toy[:2000])
        return dragoman.train(pairs=pairs, out=folder / "run", steps=400, settings=settings)


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return write_speech(tmp_path_factory.mktemp("speech") / "train.tsv", sentences(120, seed=0))


@pytest.fixture(scope="session")
def recogniser(shared_folder, manifest):
    """A run that has learned the language of tones."""
    with shared_folder("recogniser") as folder:
        rarely = {"validation.every_steps": 500, "checkpoint.every_steps": 500, "log.every_steps": 50}
        settings = SMALL_SPEECH_RUN | rarely | {"model.dropout": 0, "augment.speeds": 1, "optimizer.lr": 0.02}
        return dragoman.train(audio=manifest, out=folder / "run", steps=300, settings=settings)


@pytest.fixture(scope="session")
def interpreter(shared_folder, toy):
    """A streaming run that has learned much of the toy grammar. `toy[2000:]` is unseen."""
    with shared_folder("interpreter") as folder:
        settings = SMALL_RUN | RARELY | {"model.dim": 48, "model.ffn_dim": 96, "model.dropout": 0}
        settings |= {"tokenizer.size": 700, "batch.tokens": 400}
        pairs = write_pairs(folder / "pairs.tsv", toy[:2000])
        return dragoman.train(pairs=pairs, out=folder / "run", steps=400, streaming=True, settings=settings)


@pytest.fixture(scope="session")
def listener(shared_folder):
    """A streaming run that has learned the language of tones."""
    with shared_folder("listener") as folder:
        manifest = write_speech(folder / "train.tsv", sentences(120, seed=0), pause=1.0)
        settings = (
            SMALL_SPEECH_RUN | RARELY | {"model.dropout": 0, "augment.speeds": 1, "augment.time_masks": 0}
        )
        settings |= {"augment.frequency_masks": 0, "batch.seconds": 12, "optimizer.lr": 0.02}
        settings |= {"model.conv_kernel": 15, "loss.ctc_weight": 0.6}
        return dragoman.train(
            audio=manifest, out=folder / "run", steps=400, streaming=True, settings=settings
        )


@pytest.fixture
def cli(monkeypatch, capsys, caplog):
    """Run the command in this process. `err` includes what it logged."""

    def run(*arguments, stdin=b""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
        capsys.readouterr()
        caplog.clear()
        with caplog.at_level(logging.INFO, "dragoman"), pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=out, err="\n".join([*caplog.messages, err]))

    return run


@pytest.fixture
def interrupt_at(monkeypatch):
    """Send this process a signal, once, in the middle of the given update."""

    def arrange(step, number=signal.SIGINT):
        update, pending = Trainer._update, [number]

        def interrupted(trainer):
            if trainer.state.course.step + 1 == step and pending:
                signal.raise_signal(pending.pop())
            return update(trainer)

        monkeypatch.setattr(Trainer, "_update", interrupted)

    return arrange


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    return write_speech(tmp_path_factory.mktemp("speech") / "test.tsv", sentences(20, seed=1))


@pytest.fixture
def train_speech(tmp_path, manifest):
    def run(name="run", settings=None, **options):
        options = {"audio": manifest, "steps": 12} | options
        return dragoman.train(out=tmp_path / name, settings=SMALL_SPEECH_RUN | (settings or {}), **options)

    return run


@pytest.fixture(scope="session")
def language_model(tmp_path_factory, recogniser):
    """With the recogniser's tokenizer. It has seen the word "dc" only."""
    folder = tmp_path_factory.mktemp("lm")
    (folder / "text.txt").write_text("".join(f"{' '.join(['dc'] * (1 + line % 3))}\n" for line in range(90)))
    settings = SMALL_RUN | {
        "tokenizer.from": recogniser.path,
        "tokenizer.size": None,
        "model.encoder_layers": None,
    }
    settings |= {"validation.every_steps": 100, "checkpoint.every_steps": 100}
    text = folder / "text.txt"
    return dragoman.train(text=text, dev_text=text, out=folder / "run", steps=100, settings=settings)
