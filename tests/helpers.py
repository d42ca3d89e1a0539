"""Small models, batches and runs that many tests share."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from dragoman.batches.batch import Batch, pad
from dragoman.config.schema import ModelConfig
from dragoman.models.encoder_decoder import EncoderDecoder

# Real corpora, if they lie beside the checkout. Tests that need them are skipped otherwise.
DATA = Path(__file__).parents[2] / "shared/data"
BOS, EOS = 0, 1
SCHEMES = ["rotary", "sinusoidal", "learned", "t5", "tupe", "tupe-r"]
SHAPE = {"dim": 32, "heads": 2, "ffn_dim": 48, "encoder_layers": 1, "decoder_layers": 1}
# A run of a few seconds, with dropout on.
SMALL_RUN = {
    **{f"model.{key}": value for key, value in SHAPE.items()},
    "precision": "fp32",
    "model.dropout": 0.1,
    "tokenizer.size": 400,
    "batch.tokens": 200,
    "schedule.warmup_steps": 5,
    "validation.max_examples": 8,
    "validation.every_steps": 10,
    "checkpoint.every_steps": 5,
    "log.every_steps": 1,
}
needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


def random_network(vocabulary=20, seed=0, **settings):
    torch.manual_seed(seed)
    config = ModelConfig(**(SHAPE | {"encoder_layers": 2, "decoder_layers": 2, "dropout": 0.0} | settings))
    return EncoderDecoder(config, vocabulary, vocabulary).eval()


def random_pairs(lengths, vocabulary=20, seed=0):
    random = np.random.default_rng(seed)
    return [tuple(random.integers(2, vocabulary, length).tolist() for length in pair) for pair in lengths]


def batch_of(pairs):
    sources, targets = zip(*pairs, strict=True)
    return Batch(np.arange(len(pairs)), *pad(sources, None, EOS), *pad(targets, BOS, EOS))


def write_pairs(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in [("en", "de"), *pairs]), "utf-8")
    return path


def as_flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def read_log(run, name="metrics"):
    return [json.loads(line) for line in (Path(run) / f"{name}.jsonl").read_text().splitlines()]


def checkpoints(run):
    return sorted((Path(run) / "checkpoints").glob("step-*"), key=lambda path: (path.name[12:], path.name))


def last_weights(run):
    return load_file(checkpoints(run)[-1] / "model.safetensors")


def assert_same_run(one, other):
    """The best model, the last weights and the optimiser's state are equal bit for bit."""
    for name in ("model.safetensors", "optimizer.safetensors"):
        assert (checkpoints(one)[-1] / name).read_bytes() == (checkpoints(other)[-1] / name).read_bytes()
    best = [(Path(run) / "model/model.safetensors").read_bytes() for run in (one, other)]
    assert best[0] == best[1]
