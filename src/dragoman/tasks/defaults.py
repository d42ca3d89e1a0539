"""The rules for open settings that hold for every task. `docs/training.md` lists them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from dragoman.config.schema import ModelConfig, Preset, Recipe, ValidationConfig
from dragoman.config.settings import Settings, combine, to_recipe
from dragoman.folder.config import Pretrained
from dragoman.nn.devices import fastest_precision

# With no budget, a larger preset is chosen only if it can finish within this time.
_PATIENCE_SECONDS = {"cpu": 4 * 3600, "cuda": 72 * 3600}
# Imported models are far larger than those that the same budget would train from nothing.
_PRETRAINED_COST = 6
_SHAPE = ("dim", "heads", "ffn_dim", "decoder_layers", "encoder_layers", "conv_kernel", "front_channels")


@dataclass(frozen=True)
class Size:
    """A preset. It is chosen from this much data, if the budget trains on this much: tokens, or seconds."""

    settings: Settings
    least_data: float
    least_training: float

    @classmethod
    def of(cls, shape: tuple[object, ...], least_data: float, least_training: float) -> Size:
        """`shape` holds as many of the values in `_SHAPE` as the network has."""
        settings = {f"model.{key}": value for key, value in zip(_SHAPE, shape, strict=False)}
        return cls(settings, least_data, least_training)


def before_reading(given: Settings, pretrained: Pretrained | None) -> Settings:
    """The settings that follow from the user's alone, and from an imported model to start from."""
    # In a short time budget, a large development set would leave little for training.
    minutes = given.get("budget.minutes", math.inf)
    most = (20 if given.get("data.audio") else 150) * minutes / (_PRETRAINED_COST if pretrained else 1)
    chosen: Settings = {"validation.max_examples": int(np.clip(most, 50, ValidationConfig().max_examples))}
    if any(key.startswith("streaming.") for key in given):
        chosen["streaming.enabled"] = True
    if len(given.get("streaming.wait_k") or given.get("streaming.chunk_ms") or ()) == 1:
        chosen["streaming.whole_share"] = 0.0
    if pretrained:
        # Frozen, the tokens that a small corpus lacks keep their meaning; and a step costs less.
        chosen |= {"optimizer.name": "adamw", "freeze": ["embeddings"], "checkpoint.average": 1}
    return chosen


def preset_of(model: ModelConfig, presets: dict[Preset, Size]) -> Preset:
    """The preset nearest in width, whose optimiser suits this model too."""
    return min(presets, key=lambda name: abs(math.log(presets[name].settings["model.dim"] / model.dim)))


def architecture(
    given: Settings,
    presets: dict[Preset, Size],
    data: float,
    epochs: int,
    plan: Callable[[Recipe], tuple[float, float]],
    device: torch.device,
) -> Settings:
    """The default budget, the largest worthwhile preset and its optimiser.

    `plan` says how much data a recipe's budget trains on, and how much of it passes in a second.
    """
    chosen: Settings = {"budget.epochs": epochs}
    has_budget = any(key.startswith("budget.") and value for key, value in given.items())

    def is_worthwhile(size: Size) -> bool:
        trained, speed = plan(to_recipe(combine(size.settings, chosen, given)))
        affordable = has_budget or trained / speed < _PATIENCE_SECONDS[device.type]
        return data >= size.least_data and trained >= size.least_training and affordable

    worthwhile = [name for name, size in presets.items() if is_worthwhile(size)]
    preset: Preset = given.get("preset") or (worthwhile[-1] if worthwhile else "tiny")
    chosen |= {"preset": preset, **presets[preset].settings}
    chosen["optimizer.name"] = "adamw" if preset in ("base", "big") else "muon"
    if dim := given.get("model.dim"):
        chosen["model.ffn_dim"] = (3 if dim <= 128 else 4) * dim
        chosen["model.heads"] = next(
            (heads for heads in range(max(4, dim // 64), 0, -1) if dim % (2 * heads) == 0), 1
        )
    return chosen


def optimisation(
    recipe: Recipe, steps: float, device: torch.device, pretrained: Pretrained | None
) -> Settings:
    """The settings that follow from the optimiser and the number of updates."""
    muon = recipe.optimizer.name == "muon"
    validations = 2.5 if pretrained or recipe.checkpoint.average == 1 else 6
    validate_every = int(np.clip(round(steps / validations, -1), 50, 5000))
    return {
        "precision": fastest_precision(device),
        "optimizer.lr": default_lr(recipe, pretrained),
        "optimizer.weight_decay": 0.1 if muon else 0.01,
        "schedule.warmup_steps": int(np.clip(steps * (0.03 if muon else 0.1), min(10, steps // 4), 4000)),
        "validation.every_steps": validate_every,
        "checkpoint.every_steps": min(1000, validate_every),
        "log.every_steps": 10 if steps < 500 else 50,
    }


def default_lr(recipe: Recipe, pretrained: Pretrained | None) -> float:
    """A peak rate that is safe and close to the best for this optimiser and width."""
    if pretrained:
        # At one rate, Muon moves each weight less than Adam does, the more so the wider the matrix.
        factor = recipe.model.dim**0.5 / 5 if recipe.optimizer.name == "muon" else 1
        return float(f"{pretrained.rate * factor:.2g}")
    narrowness = 128 / max(recipe.model.dim, 128)
    if recipe.optimizer.name == "muon":
        rate = 0.012 * narrowness**0.5
    else:
        rate = (0.004 if recipe.model.norm == "pre" else 0.0015) * narrowness
    return float(f"{rate / 4 if recipe.init else rate:.2g}")


def tuning_epochs(epochs: int, pretrained: Pretrained | None) -> int:
    return max(3, epochs // 5) if pretrained else epochs


def dropout(epochs: float, parameters: int, tokens: float) -> float:
    """None for data seen once; more with each doubling of the epochs, if the model could memorise it."""
    capacity = float(np.clip(parameters / tokens, 0.25, 8)) ** 0.25
    return round(float(np.clip(0.03 * math.log2(max(1.0, epochs)) * capacity, 0.0, 0.3)), 2)
