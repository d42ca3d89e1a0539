"""Settings that follow from the amount of text, the budget and the device. `docs/training.md` lists them."""

from __future__ import annotations

import math

import numpy as np
import torch

from dragoman.batches.plan import RUN_TOKENS
from dragoman.batches.store import TokenStore
from dragoman.config.schema import Preset, Recipe
from dragoman.config.settings import Settings, combine, to_recipe
from dragoman.corpora.text.corpus import Corpus
from dragoman.folder.config import Pretrained
from dragoman.models.decoder import LanguageNetwork
from dragoman.models.encoder_decoder import EncoderDecoder
from dragoman.nn.devices import training_flops
from dragoman.tasks import defaults
from dragoman.tasks.defaults import Size

_BYTES_A_TOKEN = 4
# Of the pieces that two languages need together.
_ONE_SIDE_SHARE = 2 / 3


def rough_tokens(corpus: Corpus, given: Settings, size: Size, device: torch.device) -> tuple[float, float]:
    """Before there is a tokenizer: the target tokens in the corpus, and those that the budget covers."""
    tokens = corpus.spool.text_bytes / (2 if corpus.has_source else 1) / _BYTES_A_TOKEN
    recipe = to_recipe(combine(size.settings, {"budget.epochs": _usual_epochs(tokens)}, given))
    return tokens, _tokens_trained(recipe, given, tokens, 8000, device)


def tokenizer_size(corpus: Corpus, alphabet: int, given: Settings, size: Size, device: torch.device) -> int:
    """Enough pieces to shorten the text, yet few enough that training sees each of them often."""
    pieces = 10 * math.sqrt(min(rough_tokens(corpus, given, size, device)))
    if given.get("tokenizer.shared") is False:
        pieces *= _ONE_SIDE_SHARE
    return int(min(32_000, max(500, round(pieces + 2 * max(0, alphabet - 200), -2))))


def choose(
    given: Settings,
    presets: dict[Preset, Size],
    store: TokenStore,
    vocabulary: int,
    device: torch.device,
    pretrained: Pretrained | None,
) -> Settings:
    """What to use for the keys that `given` leaves open."""
    tokens = int(store.target_lengths.sum(dtype=np.int64)) + len(store)

    def plan(recipe: Recipe) -> tuple[float, float]:
        trained = _tokens_trained(recipe, given, tokens, vocabulary, device)
        return trained, _tokens_a_second(recipe, vocabulary, device)

    epochs = defaults.tuning_epochs(_usual_epochs(tokens), pretrained)
    chosen = defaults.architecture(given, presets, tokens, epochs, plan, device)
    if given.get("streaming.enabled") and chosen["model.encoder_layers"] > chosen["model.decoder_layers"]:
        # A causal encoder cannot tell a word what follows it, which leaves more for the decoder to do.
        chosen["model.encoder_layers"] -= 1
        chosen["model.decoder_layers"] += 1
    if given.get("streaming.enabled") and not given.get("init"):
        # A model that must guess ahead from the start is slow to learn to use its source.
        chosen["streaming.warmup_share"] = 0.5
    recipe = to_recipe(combine(chosen, given))
    trained, _ = plan(recipe)
    batch_tokens = given.get("batch.tokens") or _batch_tokens(trained)
    steps = recipe.budget.steps or max(1, trained / min(batch_tokens, tokens))
    longest = int(max(store.source_lengths.max(), store.target_lengths.max())) + 1
    return {
        **chosen,
        **defaults.optimisation(recipe, steps, device, pretrained),
        "model.dropout": defaults.dropout(trained / tokens, _layer_parameters(recipe), tokens),
        "model.max_positions": max(128, 2 * longest),
        "batch.tokens": batch_tokens,
        # A small update of sorted text would see one length alone, and teach less than its speed gains.
        "batch.sort": "none" if batch_tokens <= RUN_TOKENS else "pool",
        "batch.micro_tokens": 2048 if device.type == "cpu" else 16_384,
    }


def _usual_epochs(tokens: float) -> int:
    return int(np.clip(round(12 * (5e5 / tokens) ** 0.35), 8, 100))


def _layer_parameters(recipe: Recipe) -> int:
    return (LanguageNetwork if recipe.data.text else EncoderDecoder).layer_parameters(recipe.model)


def _tokens_a_second(recipe: Recipe, vocabulary: int, device: torch.device) -> float:
    return training_flops(device) / (6 * (_layer_parameters(recipe) + vocabulary * recipe.model.dim))


def _tokens_trained(
    recipe: Recipe, given: Settings, tokens: float, vocabulary: int, device: torch.device
) -> float:
    """The target tokens that the whole budget covers."""
    budget = recipe.budget
    if budget.minutes:
        return budget.minutes * 60 * _tokens_a_second(recipe, vocabulary, device)
    if budget.steps:
        # The default batch grows with the square root of the total, and so in step with the steps.
        return budget.steps * min(tokens, given.get("batch.tokens") or _batch_tokens(budget.steps**2, 1024))
    return (budget.epochs or 1) * tokens


def _batch_tokens(trained: float, least: int = 256) -> int:
    return int(np.clip(64 * round(math.sqrt(trained) / 64), least, 32_768))
