"""Settings that follow from the amount of speech, the budget and the device. `docs/speech.md` lists them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from dragoman.config.schema import Preset, Recipe
from dragoman.config.settings import Settings, combine, flatten, to_recipe
from dragoman.folder.config import SpeechConfig
from dragoman.iteration import cores
from dragoman.models.speech import RecognitionNetwork
from dragoman.nn.conformer import SUBSAMPLING, subsampled
from dragoman.nn.devices import training_flops
from dragoman.tasks import defaults
from dragoman.tasks.defaults import Size
from dragoman.training import distributed

_HOUR = 3600
# Width, heads, feed-forward width, decoder layers, encoder layers, kernel, the front end's channels.
PRESETS: dict[Preset, Size] = {
    "tiny": Size.of((96, 4, 256, 2, 4, 15, (8, 16)), 0, 0),
    "small": Size.of((192, 4, 768, 3, 8, 15, (32, 32)), 5 * _HOUR, 300 * _HOUR),
    "base": Size.of((256, 4, 1024, 6, 12, 31, (64, 32)), 50 * _HOUR, 3000 * _HOUR),
    "big": Size.of((512, 8, 2048, 6, 12, 31, (64, 32)), 500 * _HOUR, 30_000 * _HOUR),
}
# Transcripts of fewer characters, some 20 hours of speech, show most subwords too seldom.
_SUBWORDS_FROM = 10**6
_MOST_WORKERS = 8
_STEPS_TO_DROP_WINDOW = 100
# The small operations around the matrix products take most of a step's time.
_EFFICIENCY = 0.35


def tokenizer(texts: Sequence[str], given: Settings) -> Settings:
    characters, alphabet = sum(map(len, texts)), len(set().union(*texts))
    # In a script of thousands of characters, each is a word or a syllable already.
    subwords = characters >= _SUBWORDS_FROM and alphabet < 1000
    kind = given.get("tokenizer.type") or (
        "unigram" if subwords or "tokenizer.size" in given else "characters"
    )
    if kind in ("characters", "words"):
        return {"tokenizer.type": kind}
    return {
        "tokenizer.type": kind,
        "tokenizer.size": int(np.clip(round(0.7 * characters**0.5, -2), 400, 5000)),
    }


def choose(
    given: Settings,
    durations: NDArray[np.float64],
    tokens: int,
    vocabulary: int,
    device: torch.device,
    initial: SpeechConfig | None,
) -> Settings:
    """What to use for the keys that `given` leaves open."""
    seconds = float(durations.sum())
    pretrained, is_whisper = (initial.pretrained, bool(initial.whisper)) if initial else (None, False)

    def plan(recipe: Recipe) -> tuple[float, float]:
        flops = _flops_a_second(recipe, vocabulary, tokens / seconds, has_ctc=not is_whisper)
        speed = _EFFICIENCY * training_flops(device) / flops
        budget = recipe.budget
        if budget.minutes:
            return budget.minutes * 60 * speed, speed
        if budget.steps:
            return budget.steps * min(
                seconds, given.get("batch.seconds") or max(20, budget.steps / 200)
            ), speed
        return (budget.epochs or 1) * seconds, speed

    epochs = int(np.clip(round(100 * (_HOUR / seconds) ** 0.15), 30, 150))
    chosen = defaults.architecture(
        given, PRESETS, seconds, defaults.tuning_epochs(epochs, pretrained), plan, device
    )
    recipe = to_recipe(combine(chosen, given))
    trained, _ = plan(recipe)
    batch_seconds = given.get("batch.seconds") or int(np.clip(round(math.sqrt(trained) / 14), 20, 2000))
    steps = recipe.budget.steps or max(1, trained / min(batch_seconds, seconds))
    # Augmentation does part of dropout's work.
    dropout = defaults.dropout(
        trained / seconds, RecognitionNetwork.layer_parameters(recipe.model), 25 * seconds
    )
    spare_cores = max(0, cores() // max(1, min(distributed.world_size(), torch.cuda.device_count())) - 1)
    # Silence can be nine tenths of the work, but a model needs some updates to do without it.
    keeps_window = device.type != "cpu" or steps < _STEPS_TO_DROP_WINDOW
    return {
        **chosen,
        **defaults.optimisation(recipe, steps, device, pretrained),
        # On a CPU a worker would only take a core from the model.
        "data.workers": 0 if device.type == "cpu" else min(_MOST_WORKERS, spare_cores),
        "augment.time_masks": max(2, round(float(np.median(durations)) / 1.5)),
        "model.dropout": round(min(0.1, dropout / 2), 2),
        "model.cross_positions": True,
        "model.tie_embeddings": "output",
        "batch.seconds": batch_seconds,
        # A CPU is no quicker on more at once, and would need far more memory.
        "batch.micro_seconds": 40 if device.type == "cpu" else 600,
        "batch.sort": "buckets",
        # A stream searches one utterance at a time, while its listener waits.
        "search.beam": 4 if recipe.streaming.enabled else 10,
        "search.max_length_ratio": 1.0,
        "search.lm_weight": 0.15,
        "features.fill_window": bool(initial and initial.features.fill_window and keeps_window),
    } | (flatten({"search": initial.search.model_dump()}) if initial and is_whisper else {})


def _flops_a_second(recipe: Recipe, vocabulary: int, tokens_a_second: float, *, has_ctc: bool) -> float:
    """To train on one second of audio."""
    model, bands = recipe.model, subsampled(recipe.features.mels)
    first, second = model.front_channels
    encoder = RecognitionNetwork.encoder_parameters(model)
    for_a_frame = encoder + bands * second * (9 * first + model.dim) + has_ctc * vocabulary * model.dim
    for_a_token = RecognitionNetwork.layer_parameters(model) - encoder + vocabulary * model.dim
    return 6 * (for_a_frame / (SUBSAMPLING * recipe.features.frame_seconds) + for_a_token * tokens_a_second)
