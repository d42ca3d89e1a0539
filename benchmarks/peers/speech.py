"""Against SpeechBrain: training, and the joint search at two sizes."""

import json
import math
import shutil
import statistics
import subprocess
import sys
from functools import partial

from peers.bench import PEER_PRECISIONS, compare

_PACKAGES = (
    "hyperpyyaml",
    "joblib",
    "scipy",
    "sentencepiece",
    "soundfile",
    "tqdm",
    "requests",
    "huggingface_hub",
)
# With their dependencies, these would replace torch.
_ALONE = ("speechbrain==1.1.2", "torchaudio==2.11.0")

_SMALL = {"dim": 144, "heads": 4, "ffn_dim": 576, "encoder_layers": 4, "decoder_layers": 2}
_LARGE = {"dim": 512, "heads": 8, "ffn_dim": 2048, "encoder_layers": 12, "decoder_layers": 6}
_LANGUAGE_MODEL = {"dim": 768, "heads": 12, "ffn_dim": 3072, "decoder_layers": 12}
_UPDATE_SECONDS, _UPDATES = 100, 15
# On a CPU, Dragoman splits an update into passes of this size. The peer is run both whole and split.
_PASS_SECONDS = 40


def _python(bench):
    def finish(commands):
        subprocess.run([commands / "pip", "install", "--quiet", "--no-deps", *_ALONE], check=True)
        # Its compiled parts need CUDA's torch, and SpeechBrain uses none of them here.
        for library in commands.parent.glob("lib/*/site-packages/torchaudio/lib"):
            shutil.rmtree(library)

    return bench.environment("speechbrain", _PACKAGES, finish) / "python"


def training(bench):
    manifest, run = bench.speech / "train.tsv", bench.folder / "speech"
    settings = {f"model.{key}": value for key, value in _SMALL.items()}
    settings |= {"tokenizer.type": "characters", "log.every_steps": 5, "validation.max_examples": 2}
    settings |= {"batch.seconds": _UPDATE_SECONDS, "batch.micro_seconds": _PASS_SECONDS, "validation.beam": 1}

    def ours():
        shutil.rmtree(run, ignore_errors=True)
        flags = ["--audio", manifest, "--dev-audio", bench.speech / "dev.tsv", "--out", run]
        finished = bench.dragoman("train", "librispeech", *flags, "--steps", _UPDATES + 1, settings=settings)
        log = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        rates = [each["audio_seconds_per_second"] for each in log if 5 < each["step"] <= _UPDATES]
        return {"rate": statistics.harmonic_mean(rates), "gigabytes": finished.gigabytes}

    theirs = partial(
        bench.drive, _python(bench), "speechbrain", "training", shape=_SMALL, manifest=manifest,
        seconds=_UPDATE_SECONDS, steps=_UPDATES,
    )  # fmt: skip
    splits = {"whole": 1, "split": math.ceil(_UPDATE_SECONDS / _PASS_SECONDS)}
    peers = {
        f"SpeechBrain, {precision}, {split}": partial(theirs, precision=precision, passes=passes)
        for precision in PEER_PRECISIONS
        for split, passes in splits.items()
    }
    found = bench.in_turn({"Dragoman": ours} | peers)
    for name in peers:
        sides = found["Dragoman"], found[name]
        compare("Speech training, audio seconds a second", name, *sides, "rate")
        compare("Its peak memory, GB", name, *sides, "gigabytes", less_is_better=True)


def _searches(bench, rounds, **task):
    task["manifest"] = bench.speech / "test.tsv"
    peer = partial(bench.drive, _python(bench), "speechbrain", "searching", **task)
    sides = {
        "Dragoman": partial(bench.drive, sys.executable, "dragoman", "searching", **task),
        "SpeechBrain, CTC on all tokens": partial(peer, shortlist=False),
        "SpeechBrain, CTC on a shortlist": partial(peer, shortlist=True),
    }
    found = bench.in_turn(sides, rounds)
    return found.pop("Dragoman"), found


def joint_search(bench):
    # AN4's mean utterance, in seconds and in characters.
    task = {"shape": _SMALL | {"vocabulary": 32}, "lm_shape": None, "seconds": 2.75, "steps": 20}
    ours, peers = _searches(bench, bench.rounds, clips=32, beam=10, **task)
    for name, theirs in peers.items():
        compare("Joint search at beam 10, times real time", name, ours, theirs, "rate")


def large_search(bench):
    # The mean utterance of LibriSpeech's test-clean, at a little over one piece a word.
    task = {"shape": _LARGE | {"vocabulary": 5000}, "lm_shape": _LANGUAGE_MODEL, "seconds": 7.4, "steps": 24}
    ours, peers = _searches(bench, bench.long_rounds, clips=1, beam=66, **task)
    for name, theirs in peers.items():
        compare("A step of the large search, seconds", name, ours, theirs, "step", less_is_better=True)
