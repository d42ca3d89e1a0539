"""Settings that follow from the amount of data, the budget and the device. `docs/training.md` lists them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch

from dragoman.config.schema import ModelConfig, Preset, Recipe, ValidationConfig
from dragoman.config.settings import Settings, combine, to_recipe
from dragoman.data.store import TokenStore
from dragoman.models.encoder_decoder import layer_parameters
from dragoman.training.device import training_flops
from dragoman.training.precision import fastest_precision

# Tokens that a translation may have beyond its ratio to the source's length.
LENGTH_SLACK = 10


@dataclass(frozen=True)
class _Size:
    dim: int
    heads: int
    ffn_dim: int
    encoder_layers: int
    decoder_layers: int
    # The preset is chosen from this many target tokens of data, if the budget trains on this many.
    least_data: float
    least_training: float


_PRESETS: dict[Preset, _Size] = {
    "tiny": _Size(128, 4, 384, 4, 2, 0, 0),
    "small": _Size(256, 4, 1024, 6, 3, 4e5, 2e7),
    "base": _Size(512, 8, 2048, 6, 6, 1e7, 5e8),
    "big": _Size(1024, 16, 4096, 6, 6, 1e8, 3e9),
}
_SHAPE = ("dim", "heads", "ffn_dim", "encoder_layers", "decoder_layers")
# With no budget, a larger preset is chosen only if it can finish within this time.
_PATIENCE_SECONDS = {"cpu": 4 * 3600, "cuda": 72 * 3600}
_BYTES_A_TOKEN = 4


def before_reading(given: Settings) -> Settings:
    """In a short time budget, a large development set would leave little for training."""
    minutes = given.get("budget.minutes", math.inf)
    return {"validation.max_examples": int(np.clip(150 * minutes, 50, ValidationConfig().max_examples))}


def preset_of(model: ModelConfig) -> Preset:
    """The preset nearest in width, whose optimiser suits this model too."""
    return min(_PRESETS, key=lambda preset: abs(math.log(_PRESETS[preset].dim / model.dim)))


def tokenizer_size(text_bytes: int, alphabet: int, given: Settings, device: torch.device) -> int:
    """Enough pieces to shorten the text, yet few enough that training sees each of them often."""
    tokens = text_bytes / 2 / _BYTES_A_TOKEN
    recipe = to_recipe(combine(_shape("tiny"), given))
    if recipe.budget.minutes or recipe.budget.steps:
        tokens = min(tokens, _tokens_trained(recipe, given, tokens, 8000, device))
    return int(min(32_000, max(500, round(5.6 * math.sqrt(tokens) + 2 * max(0, alphabet - 200), -2))))


def choose(given: Settings, store: TokenStore, vocabulary: int, device: torch.device) -> Settings:
    """What to use for the keys that `given` leaves open."""
    tokens = int(store.target_lengths.sum(dtype=np.int64)) + len(store)
    chosen: Settings = {"budget.epochs": int(np.clip(round(12 * (5e5 / tokens) ** 0.35), 8, 100))}
    preset = given.get("preset") or _largest_worthwhile(
        combine(chosen, given), tokens, vocabulary, device, given
    )
    chosen |= {"preset": preset, **_shape(preset)}
    chosen["optimizer.name"] = "adamw" if preset in ("base", "big") else "muon"
    if "model.dim" in given:
        dim = given["model.dim"]
        chosen["model.ffn_dim"] = (3 if dim <= 128 else 4) * dim
        chosen["model.heads"] = next(
            (heads for heads in range(max(4, dim // 64), 0, -1) if dim % (2 * heads) == 0), 1
        )

    recipe = to_recipe(combine(chosen, given))
    trained = _tokens_trained(recipe, given, tokens, vocabulary, device)
    batch_tokens = given.get("batch.tokens") or _batch_tokens(trained, device)
    steps = recipe.budget.steps or max(1, trained / min(batch_tokens, tokens))
    epochs = trained / tokens
    muon = recipe.optimizer.name == "muon"
    sizes = np.maximum(store.source_lengths, store.target_lengths) + 1
    ratios = (store.target_lengths + 1 - LENGTH_SLACK) / (store.source_lengths + 1)
    validate_every = int(np.clip(round(steps / 6, -1), 50, 5000))
    return chosen | {
        "precision": given.get("precision") or fastest_precision(device),
        "model.dropout": _dropout(epochs, layer_parameters(recipe.model), tokens),
        "model.max_positions": max(128, 2 * int(sizes.max())),
        "optimizer.lr": usual_rate(recipe),
        "optimizer.weight_decay": 0.1 if muon else 0.01,
        "schedule.warmup_steps": int(np.clip(steps * (0.03 if muon else 0.1), min(10, steps // 4), 4000)),
        "batch.tokens": batch_tokens,
        "batch.micro_tokens": 4096 if device.type == "cpu" else 16_384,
        "validation.every_steps": validate_every,
        "checkpoint.every_steps": min(1000, validate_every),
        "log.every_steps": 10 if steps < 500 else 50,
        "search.max_length_ratio": round(max(2.0, float(np.quantile(ratios, 0.999))), 1),
    }


def usual_rate(recipe: Recipe) -> float:
    """A peak rate that is safe and close to the best for this optimiser and width."""
    narrowness = 128 / max(recipe.model.dim, 128)
    if recipe.optimizer.name == "muon":
        rate = 0.012 * narrowness**0.5
    else:
        rate = (0.004 if recipe.model.norm == "pre" else 0.0015) * narrowness
    return float(f"{rate / 4 if recipe.init else rate:.2g}")


def _shape(preset: Preset) -> Settings:
    return {f"model.{key}": getattr(_PRESETS[preset], key) for key in _SHAPE}


def _largest_worthwhile(
    settings: Settings, tokens: int, vocabulary: int, device: torch.device, given: Settings
) -> Preset:
    has_budget = any(key.startswith("budget.") and value for key, value in given.items())
    for preset, size in reversed(_PRESETS.items()):
        recipe = to_recipe(combine(_shape(preset), settings))
        trained = _tokens_trained(recipe, settings, tokens, vocabulary, device)
        seconds = trained / _tokens_a_second(recipe, vocabulary, device)
        affordable = has_budget or seconds < _PATIENCE_SECONDS.get(device.type, _PATIENCE_SECONDS["cpu"])
        if tokens >= size.least_data and trained >= size.least_training and affordable:
            return preset
    return "tiny"


def _tokens_a_second(recipe: Recipe, vocabulary: int, device: torch.device) -> float:
    return training_flops(device) / (6 * (layer_parameters(recipe.model) + vocabulary * recipe.model.dim))


def _tokens_trained(
    recipe: Recipe, given: Settings, tokens: float, vocabulary: int, device: torch.device
) -> float:
    """The target tokens that the whole budget covers."""
    budget = recipe.budget
    if budget.minutes:
        return budget.minutes * 60 * _tokens_a_second(recipe, vocabulary, device)
    if budget.steps:
        # The default batch grows with the square root of the total, and so in step with the steps.
        return budget.steps * min(
            tokens, given.get("batch.tokens") or _batch_tokens(budget.steps**2, device, 1024)
        )
    return (budget.epochs or 1) * tokens


def _batch_tokens(trained: float, device: torch.device, least: int = 256) -> int:
    return int(np.clip(64 * round(math.sqrt(trained) / 64), least, 32_768))


def _dropout(epochs: float, parameters: int, tokens: int) -> float:
    """None for data seen once; more with each doubling of the epochs, if the model could memorise it."""
    capacity = float(np.clip(parameters / tokens, 0.25, 8)) ** 0.25
    return round(float(np.clip(0.036 * math.log2(max(1.0, epochs)) * capacity, 0.0, 0.3)), 2)
