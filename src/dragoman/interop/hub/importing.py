"""From a model saved by `transformers` to a model folder of ours."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from pydantic import ValidationError
from torch import nn

from dragoman.errors import InputError
from dragoman.folder.config import WINDOW_MARGIN_SECONDS, Pretrained, TranslationConfig, WhisperConfig
from dragoman.folder.files import WEIGHTS
from dragoman.folder.model import StoredModel, empty_model
from dragoman.folder.weights import tensor_bytes, weights_of
from dragoman.interop.hub.families import FAMILIES, Family, UnsupportedError
from dragoman.interop.hub.published import Published
from dragoman.interop.hub.tokenizers import own_languages, read_prompts, read_tokenizers
from dragoman.interop.hub.weights import fill
from dragoman.storage import refuse_taken, write_folder
from dragoman.tokenizers import TokenizerPair
from dragoman.tokenizers.prompts import Prompts, Side

# Adam moves every weight by about its rate, and the families' weights differ tenfold in size.
_RATE_OVER_WEIGHT = 0.002
_SENTENCE_TOKENS = 256
# Models trained on single sentences drop some from a longer text. T5 copes with a few short ones.
_PASSAGE_TOKENS = {"T5": 64}
# Whisper's own bound is 224 tokens in 30 seconds, which fast speech in some scripts passes.
_TOKENS_A_FRAME = 0.3


def import_model(
    source: str, out: Path, source_lang: str | None = None, target_lang: str | None = None
) -> StoredModel:
    refuse_taken(out)
    published = Published(source)
    family = _family_of(published)
    try:
        model = _converted(published, family, source_lang, target_lang)
    except UnsupportedError as error:
        raise InputError(f"a {family.title} model with {error} is not supported", source) from None
    except KeyError as error:
        raise InputError(f"the setting {error} is missing from its files", source) from None
    except (TypeError, AttributeError, IndexError, ValidationError) as error:
        raise InputError(f"its files are not those of a {family.title} model: {error}", source) from None
    try:
        write_folder(out, {**model.files(), WEIGHTS: tensor_bytes(weights_of(model.network))})
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", out) from None
    return model


def _family_of(published: Published) -> Family:
    config = published.config
    if "format_version" in config:
        raise InputError("this is a Dragoman model already", published.name)
    # Early conversions of opus-mt call it a BART.
    if config.get("architectures") == ["MarianMTModel"]:
        config["model_type"] = "marian"
    family = FAMILIES.get(str(config.get("model_type")))
    if not family:
        supported = "Marian, M2M100, NLLB, T5, BART and Whisper"
        named = config.get("architectures") or ""
        found = f"{config.get('model_type')} {named}".strip()
        raise InputError(f"the architecture {found} is not supported; {supported} are", published.name)
    return family


def _converted(
    published: Published, family: Family, source_lang: str | None, target_lang: str | None
) -> StoredModel:
    kind, shape = (
        WhisperConfig if family.task == "speech" else TranslationConfig,
        family.settings(published.config),
    )
    tokenizers = read_tokenizers(published)
    prompts = read_prompts(published, tokenizers.source)
    own_source, own_target = own_languages(published, prompts)
    particular = _whisper if family.task == "speech" else _translator
    values = {"source_lang": own_source, "target_lang": own_target, "model": shape, "prompts": prompts}
    values |= {"tokenizer": tokenizers.description(), **particular(published, family, shape, tokenizers)}
    config = kind.checked(values, published.folder)
    config.check_direction(source_lang, target_lang)
    languages = {
        "source_lang": own_source or _listed(prompts, "source", source_lang),
        "target_lang": own_target or _listed(prompts, "target", target_lang),
    }

    saved = published.weights()
    # Checked first, so that a wrong config cannot make us allocate without bound.
    if sum(each.numel() for each in saved.values()) < config.model.dim * (
        config.model.ffn_dim * (config.model.encoder_layers + config.model.decoder_layers)
        + tokenizers.target.size
    ):
        raise InputError("its weights are too few for the model in config.json", published.name)
    model = empty_model(config, tokenizers)
    network = model.network
    fill(network, family, saved, published.name)
    sizes = [each.weight.detach().std().item() for each in network.modules() if isinstance(each, nn.Linear)]
    pretrained = Pretrained(family=family.title, rate=float(f"{_RATE_OVER_WEIGHT * median(sizes):.2g}"))
    model = replace(model, config=config.model_copy(update={"pretrained": pretrained, **languages}))  # type: ignore[arg-type]
    if family.task == "speech":
        # Refuses a direction that Whisper does not have.
        model.with_languages(None, None)
    return model


def _listed(prompts: Prompts | None, side: Side, language: str | None) -> str | None:
    return prompts.choose(side, language) if language and prompts and prompts.languages(side) else language


def _translator(
    published: Published, family: Family, shape: dict[str, Any], tokenizers: TokenizerPair
) -> dict[str, Any]:
    search = {
        "beam": max(published.generation("num_beams", 1), 4),
        "length_penalty": published.generation("length_penalty", 1.0),
        "no_repeat_ngram": published.generation("no_repeat_ngram_size", 0),
        "max_length_ratio": 3.0,
    }
    sentence, passage = _SENTENCE_TOKENS, _PASSAGE_TOKENS.get(family.title, 1)
    if family.title == "BART":
        # It reads whole documents. Its lengths count the marks around a text.
        sentence = passage = shape["max_positions"]
        search["min_length"] = max(0, published.generation("min_length", 0) - 2)
        if longest := published.generation("max_length"):
            search["max_length"] = max(1, longest - 3)
    return {"search": search, "max_sentence_tokens": sentence, "max_passage_tokens": passage}


def _whisper(
    published: Published, family: Family, shape: dict[str, Any], tokenizers: TokenizerPair
) -> dict[str, Any]:
    from dragoman.nn.whisper import SUBSAMPLING

    extractor = published.settings("processor_config.json").get("feature_extractor", {})
    extractor |= published.settings("preprocessor_config.json")
    rate, frames = extractor.get("sampling_rate", 16_000), published.config["max_source_positions"]
    window_ms, hop_ms = (1000 * extractor.get(*each) / rate for each in (("n_fft", 400), ("hop_length", 160)))
    seconds, layers, marks = (
        frames * SUBSAMPLING * hop_ms / 1000,
        shape["decoder_layers"],
        tokenizers.target.special_tokens,
    )
    later_heads = [(layer, head) for layer in range(layers // 2, layers) for head in range(shape["heads"])]
    # Distilled models often keep the list of their teacher, which has more layers.
    named_heads = [each for each in published.generation("alignment_heads", []) if each[0] < layers]
    suppressed, never_first = (
        [token for token in published.generation(key, []) if 0 <= token < tokenizers.target.size]
        for key in ("suppress_tokens", "begin_suppress_tokens")
    )
    features = {"sample_rate": rate, "window_ms": window_ms, "hop_ms": hop_ms, "fill_window": True}
    return {
        "features": features | {"mels": published.config["num_mel_bins"]},
        "search": {"ctc_weight": 0, "max_length_ratio": _TOKENS_A_FRAME},
        "whole_seconds": seconds,
        "piece_seconds": seconds - WINDOW_MARGIN_SECONDS,
        "spaces_between_words": True,
        "whisper": {
            "window_frames": frames,
            "alignment_heads": named_heads or later_heads,
            "no_speech_id": marks.get("<|nocaptions|>") or marks["<|nospeech|>"],
            "suppressed": suppressed,
            "never_first": never_first,
        },
    }
