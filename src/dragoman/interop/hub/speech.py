"""The families of pretrained recognisers, and the language model that goes with the LibriSpeech recipe."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from dragoman.config.yaml_reader import read_section
from dragoman.errors import InputError
from dragoman.folder.config import (
    PRETRAINED_LEVELS,
    WINDOW_MARGIN_SECONDS,
    LanguageConfig,
    ParakeetConfig,
    WhisperConfig,
)
from dragoman.interop.hub.family import Family, language_tags
from dragoman.interop.hub.published import SPEECHBRAIN_FILES, Json, Saved, TokenizerReader
from dragoman.nn.whisper import SUBSAMPLING
from dragoman.text.languages import Languages
from dragoman.tokenizers import Tokenizer, TokenizerPair, read_tokenizer
from dragoman.tokenizers.prompts import Prompts


class Whisper(Family):
    title = "Whisper"
    kind = WhisperConfig
    outside = Family.outside | {
        "target_embedding": "decoder.embed_tokens|proj_out",
        "output": "proj_out",
        "front_end.first": "encoder.conv1",
        "front_end.second": "encoder.conv2",
    }
    zero = ("k_proj.bias",)
    _ENGLISH_VOCABULARY = 51_864  # the multilingual ones are larger
    # Beyond Whisper's own bound of 224 tokens, which fast speech in some scripts passes.
    _TOKENS_A_FRAME = 0.3

    def shape(self) -> Json:
        tied = self.config.get("tie_word_embeddings", True)
        return super().shape() | {"norm": "pre", "tie_embeddings": "output" if tied else "none"}

    def tokenizers(self) -> TokenizerPair:
        return TokenizerReader(self.published, leading_space=True).read()

    def prompts(self, tokenizer: Tokenizer) -> Prompts:
        if not self.published.generation(
            "is_multilingual", self.config["vocab_size"] > self._ENGLISH_VOCABULARY
        ):
            return Prompts(target="<|notimestamps|>")
        tags = language_tags(r"<\|([a-z]{2,3})\|>", tokenizer)
        return Prompts(target="{source} <|{task}|> <|notimestamps|>", source_languages=tags)

    def own_languages(self, prompts: Prompts | None) -> tuple[str | None, str | None]:
        return None if prompts and prompts.source_languages else "en", None

    def task_settings(self, shape: Json, tokenizer: Tokenizer) -> Json:
        published, special = self.published, tokenizer.special_tokens
        extractor = published.feature_settings()
        rate, frames = extractor.get("sampling_rate", 16_000), published.config["max_source_positions"]
        window_ms, hop_ms = (
            1000 * extractor.get(*each) / rate for each in (("n_fft", 400), ("hop_length", 160))
        )
        seconds, layers = frames * SUBSAMPLING * hop_ms / 1000, shape["decoder_layers"]
        later_heads = [
            (layer, head) for layer in range(layers // 2, layers) for head in range(shape["heads"])
        ]
        # Distilled models often keep the list of their teacher, which has more layers.
        named_heads = [each for each in published.generation("alignment_heads", []) if each[0] < layers]
        suppressed, never_first = (
            [token for token in published.generation(key, []) if 0 <= token < tokenizer.size]
            for key in ("suppress_tokens", "begin_suppress_tokens")
        )
        features = {"sample_rate": rate, "window_ms": window_ms, "hop_ms": hop_ms, "fill_window": True}
        return {
            "features": features | {"mels": published.config["num_mel_bins"]},
            "search": {"ctc_weight": 0, "max_length_ratio": self._TOKENS_A_FRAME},
            "whole_seconds": seconds,
            "piece_seconds": seconds - WINDOW_MARGIN_SECONDS,
            "spaces_between_words": True,
            "usual_languages": self._usual_languages(tokenizer),
            "whisper": {
                "window_frames": frames,
                "alignment_heads": named_heads or later_heads,
                "no_speech_id": special.get("<|nocaptions|>") or special["<|nospeech|>"],
                "suppressed": suppressed,
                "never_first": never_first,
            },
        }

    def _usual_languages(self, tokenizer: Tokenizer) -> Languages | None:
        """Only this file counts: every Whisper's `config.json` names English."""
        generation = self.published.settings("generation_config.json")
        if not (prompts := self.prompts(tokenizer)).source_languages:
            return None
        forced = [tokenizer.pieces[token] for _, token in generation.get("forced_decoder_ids") or () if token]
        named = generation.get("language") or next(
            filter([*prompts.source_languages.values()].__contains__, forced), None
        )
        spoken = prompts.choose("source", named.strip("<|>")) if named else None
        translates = (
            generation["task"] == "translate" if generation.get("task") else "<|translate|>" in forced
        )
        return (spoken, "en" if translates else None) if spoken or translates else None


class CtcFamily(Family):
    """An encoder with a CTC layer, and no decoder."""

    usual_settings: ClassVar[Json] = {
        # A search is as long as its output, and gains little on the best path.
        "search": {"beam": 1, "ctc_weight": 1, "max_length_ratio": 1, "lm_weight": 0.15},
        "whole_seconds": 30,
        "piece_seconds": 20,
        "speech_levels": PRETRAINED_LEVELS,
    }
    _NEVER = -30.0  # a logit, against the blank's

    def _with_blank_last(self, weights: dict[str, Saved], module: str, blank: int) -> dict[str, Tensor]:
        """Our tokenizer takes the blank's id for its end token, which CTC never writes."""
        matrix, bias = (self._take(weights, f"{module}.{kind}") for kind in ("weight", "bias"))
        matrix, bias = (torch.cat([each, each[blank][None]]) for each in (matrix, bias))
        bias[blank] += self._NEVER
        return {f"{module}.weight": matrix, f"{module}.bias": bias}

    def _take(self, weights: dict[str, Saved], name: str) -> Tensor:
        if name not in weights:
            raise InputError(f"the weight {name} is missing", self.published.name)
        return weights.pop(name)().float()


class Parakeet(CtcFamily):
    title = "Parakeet"
    kind = ParakeetConfig
    in_layers: Mapping[str, str] = {
        "first_feed_forward_norm": "norm_feed_forward1",
        "first_feed_forward.expand": "feed_forward1.linear1",
        "first_feed_forward.output": "feed_forward1.linear2",
        "self_attention_norm": "norm_self_att",
        "self_attention.query_key_value": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "self_attention.distance_scores.content_bias": "self_attn.bias_u",
        "self_attention.distance_scores.position_bias": "self_attn.bias_v",
        "self_attention.distance_scores.projection": "self_attn.relative_k_proj",
        "self_attention.output": "self_attn.o_proj",
        "convolution_norm": "norm_conv",
        "convolution.expand": "conv.pointwise_conv1",
        "convolution.depthwise": "conv.depthwise_conv",
        "convolution.output": "conv.pointwise_conv2",
        "feed_forward_norm": "norm_feed_forward2",
        "feed_forward.expand": "feed_forward2.linear1",
        "feed_forward.output": "feed_forward2.linear2",
        "norm": "norm_out",
    }
    outside = {  # noqa: RUF012
        "ctc": "ctc_head",
        "front_end.first": "encoder.subsampling.layers.0",
        **{f"front_end.depthwise.{n}": f"encoder.subsampling.layers.{3 * n + 2}" for n in range(3)},
        **{f"front_end.pointwise.{n}": f"encoder.subsampling.layers.{3 * n + 3}" for n in range(3)},
        "front_end.projection": "encoder.subsampling.linear",
    }
    unused = r".*\.num_batches_tracked"
    # Some have no biases in their attention, feed-forward layers and convolutions.
    zero = ("_proj.bias", "linear1.bias", "linear2.bias", "conv1.bias", "conv2.bias")
    _BATCH_NORM_EPS = 1e-5

    @cached_property
    def weights(self) -> dict[str, Saved]:
        weights, encoder = super().weights, self.config["encoder_config"]
        scale = encoder["hidden_size"] ** 0.5 if encoder.get("scale_input", True) else 1
        changed = self._with_blank_last(weights, "ctc_head", self.config["vocab_size"] - 1)
        for name in ("encoder.subsampling.linear.weight", "encoder.subsampling.linear.bias"):
            changed[name] = self._take(weights, name) * scale
        for index in range(encoder["num_hidden_layers"]):
            changed |= self._folded(weights, f"encoder.layers.{index}.conv.")
        return weights | {name: tensor.detach for name, tensor in changed.items()}

    def shape(self) -> Json:
        encoder = self.config["encoder_config"]
        expected = {"subsampling_conv_kernel_size": 3, "subsampling_conv_stride": 2, "hidden_act": "silu"}
        expected |= {"subsampler_hidden_act": "relu", "num_key_value_heads": encoder["num_attention_heads"]}
        self._expect(encoder, **expected)
        self._expect(self.config, pad_token_id=self.config["vocab_size"] - 1)
        return {
            "dim": encoder["hidden_size"],
            "heads": encoder["num_attention_heads"],
            "ffn_dim": encoder["intermediate_size"],
            "encoder_layers": encoder["num_hidden_layers"],
            "decoder_layers": 0,
            "conv_kernel": encoder["conv_kernel_size"],
            "front_channels": [encoder["subsampling_conv_channels"]] * 2,
            "positions": "xl",
            "norm": "post",  # no norm follows the last block's own
            "qk_norm": False,
            "bias": True,
            "dropout": encoder.get("dropout", 0.1),
        }

    def tokenizers(self) -> TokenizerPair:
        return TokenizerReader(self.published, end_id=self.config["vocab_size"] - 1).read()

    def task_settings(self, shape: Json, tokenizer: Tokenizer) -> Json:
        extractor, encoder = self.published.feature_settings(), self.config["encoder_config"]
        rate = extractor.get("sampling_rate", 16_000)
        window, hop = extractor.get("win_length", 400), extractor.get("hop_length", 160)
        features = {"sample_rate": rate, "window_ms": 1000 * window / rate, "hop_ms": 1000 * hop / rate}
        return {
            "features": features | {"mels": encoder["num_mel_bins"]},
            **self.usual_settings,
            "spaces_between_words": sum(each.startswith(" ") for each in tokenizer.spellings()) > 1,
            "parakeet": {
                "subsampling": encoder["subsampling_factor"],
                "fft_size": extractor.get("n_fft", 512),
                "preemphasis": extractor.get("preemphasis", 0.97) or 0,
            },
        }

    def _folded(self, weights: dict[str, Saved], module: str) -> dict[str, Tensor]:
        """A depthwise convolution that does the work of the BatchNorm after it too."""
        gain, shift, mean, variance = (
            self._take(weights, f"{module}norm.{each}")
            for each in ("weight", "bias", "running_mean", "running_var")
        )
        weight, bias = f"{module}depthwise_conv.weight", f"{module}depthwise_conv.bias"
        kernels, scale = self._take(weights, weight), gain * (variance + self._BATCH_NORM_EPS).rsqrt()
        offset = self._take(weights, bias) - mean if bias in weights else -mean
        return {weight: kernels * scale[:, None, None], bias: offset * scale + shift}


class SpeechBrainLanguageModel(Family):
    """Its `TransformerLM`. The YAML beside it is a program, so it is only ever read as text."""

    title = "SpeechBrain"
    kind = LanguageConfig
    weight_files = ("lm.ckpt",)
    layer = "encoder.layers.{index}."
    in_layers: Mapping[str, str] = {
        "self_attention_norm": "norm1.norm",
        "self_attention.query_key_value.weight": "self_att.att.in_proj_weight",
        "self_attention.query_key_value.bias": "self_att.att.in_proj_bias",
        "self_attention.output": "self_att.att.out_proj",
        "feed_forward_norm": "norm2.norm",
        "feed_forward.expand": "pos_ffn.ffn.0",
        "feed_forward.output": "pos_ffn.ffn.3",
    }
    outside = {  # noqa: RUF012
        "target_embedding": "custom_src_module.emb.Embedding",
        "decoder.norm.0": "encoder.norm.norm",
        "decoder.norm.1": "output_proj.layers.0.w",
        "decoder.norm.2": "output_proj.layers.1.norm",
        "output": "output_proj.layers.2.w",
    }
    unused = r"positional_encoding\.pe"
    _RECIPE_WIDTH = 768
    _RECIPE: Mapping[str, str] = {"nhead": "12", "activation": "torch.nn.GELU"}
    _CLASS_DEFAULTS: Mapping[str, str] = {"nhead": "8", "activation": "torch.nn.ReLU"}

    def shape(self) -> Json:
        first = self.layer.format(index=0) + "pos_ffn.ffn.0.weight"
        if first not in self.weights:
            raise InputError("not the weights of a TransformerLM", self.published.folder / "lm.ckpt")
        ffn_dim, dim = self.weights[first]().shape
        settings = self._settings(dim)
        self._expect(settings, positional_encoding="fixed_abs_sine", attention_type="regularMHA")
        return {
            "dim": dim,
            "heads": settings["nhead"],
            "ffn_dim": ffn_dim,
            "decoder_layers": sum(name.endswith("norm1.norm.weight") for name in self.weights),
            "positions": "sinusoidal",
            "norm": "pre" if settings.get("normalize_before", "").lower() == "true" else "post",
            "norm_eps": 1e-6,
            "qk_norm": False,
            "activation": self._activation(settings["activation"].rpartition(".")[2].lower()),
            "bias": True,
            "output_bias": True,
            "tie_embeddings": "none",
            "dropout": 0,
        }

    def tokenizers(self) -> TokenizerPair:
        tokenizer = read_tokenizer(file := self.published.folder / SPEECHBRAIN_FILES[0])
        if (tokenizer.bos_id, tokenizer.eos_id) != (1, 2):
            raise InputError("its start and end tokens must be 1 and 2, as in the LibriSpeech recipe", file)
        return TokenizerPair(tokenizer, tokenizer)

    def task_settings(self, shape: Json, tokenizer: Tokenizer) -> Json:
        return {"output_transform": True}

    def _settings(self, dim: int) -> dict[str, str]:
        """What the weights do not show."""
        file = self.published.folder / SPEECHBRAIN_FILES[1]
        if file.is_file() and (found := read_section(file, "TransformerLM")) is not None:
            return {**self._CLASS_DEFAULTS, **found}
        if dim != self._RECIPE_WIDTH:
            cause = f"its heads and activation are not known; put the {file.name} that describes it beside it"
            raise InputError(cause, self.published.folder / "lm.ckpt")
        return dict(self._RECIPE)
