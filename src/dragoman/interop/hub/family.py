"""A family of pretrained models is one class: its settings, weight names, tokenizer and prompts."""

import re
from collections.abc import Mapping
from functools import cached_property

from dragoman.errors import InputError
from dragoman.folder.config import Description, TranslationConfig
from dragoman.interop.hub.published import Json, Published, Saved, TokenizerReader
from dragoman.text.languages import recognize
from dragoman.tokenizers import Tokenizer, TokenizerPair
from dragoman.tokenizers.prompts import Prompts, by_code

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "swish": "swish", "silu": "swish"}
_ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu-tanh")
EMBEDDINGS = {
    "target_embedding": "decoder.embed_tokens|shared|encoder.embed_tokens|lm_head",
    "source_embedding": "encoder.embed_tokens|shared",
    "output": "lm_head|decoder.embed_tokens|shared",
}


class Family:
    """A translator laid out as fairseq's. Each family overrides what differs, and is listed in `FAMILIES`.

    The weight names leave out `.weight` and `.bias`. Theirs that are parted by spaces are joined into one of
    ours. `|` parts the names that one weight may have; `?` comes before one that only some models have.
    A key that names one of our weights in full is given theirs in full.
    """

    title: str
    kind: type[Description] = TranslationConfig
    # Models trained on single sentences drop some from a longer text.
    passage_tokens = 1
    layer = "{stack}.layers.{index}."
    # `{last}` is 1 in the encoder and 2 in the decoder.
    in_layers: Mapping[str, str] = {
        "self_attention_norm": "self_attn_layer_norm",
        "self_attention.query_key_value": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "self_attention.output": "self_attn.out_proj",
        "cross_attention_norm": "encoder_attn_layer_norm",
        "cross_attention.query": "encoder_attn.q_proj",
        "cross_attention.key_value": "encoder_attn.k_proj encoder_attn.v_proj",
        "cross_attention.output": "encoder_attn.out_proj",
        "feed_forward_norm": "final_layer_norm",
        "feed_forward.expand": "fc1",
        "feed_forward.output": "fc2",
    }
    outside = EMBEDDINGS | {
        "output.bias": "final_logits_bias",
        "{stack}.positions.table": "{stack}.embed_positions",
        "{stack}.embedding_norm": "{stack}.layernorm_embedding",
        "{stack}.norm": "{stack}.layer_norm",
    }
    weight_files: tuple[str, ...] = ("model.safetensors", "pytorch_model.bin")
    unused = ""  # a pattern for weights that the family saves, but never reads
    zero: tuple[str, ...] = ("final_logits_bias",)  # weights that may be absent, and are then zero
    position_offset = 0
    computed_positions = False

    def __init__(self, published: Published, source_lang: str | None = None):
        """The language matters where each has weights of its own."""
        self.published, self.config, self.source_lang = published, published.config, source_lang
        self.tokenizer_config = published.settings("tokenizer_config.json")

    @cached_property
    def weights(self) -> dict[str, Saved]:
        """By their names. A family overrides it where theirs must be changed to fit our layers."""
        return {
            name.removeprefix("model."): read
            for name, read in self.published.weights(self.weight_files).items()
        }

    def shape(self) -> Json:
        """Our `model` settings."""
        config = self.config
        return {
            "dim": config["d_model"],
            "heads": self._on_both_sides("attention_heads"),
            "ffn_dim": self._on_both_sides("ffn_dim"),
            "encoder_layers": config["encoder_layers"],
            "decoder_layers": config["decoder_layers"],
            "positions": "learned",
            "max_positions": config.get("max_position_embeddings") or config["max_target_positions"],
            "qk_norm": False,
            "bias": True,
            "activation": self._activation(config["activation_function"]),
            "scale_embeddings": config.get("scale_embedding", False),
            "tie_embeddings": "all" if config.get("tie_word_embeddings", True) else "none",
            "dropout": config.get("dropout", 0.1),
        }

    def tokenizers(self) -> TokenizerPair:
        return TokenizerReader(self.published).read()

    def prompts(self, tokenizer: Tokenizer) -> Prompts | None:
        return None

    def own_languages(self, prompts: Prompts | None) -> tuple[str | None, str | None]:
        """Those of a model that has only one. Marian also names groups of languages, which are left out."""
        source, target = (self.tokenizer_config.get(f"{side}_lang") or "" for side in ("source", "target"))
        return recognize(source), None if prompts else recognize(target)

    def task_settings(self, shape: Json, tokenizer: Tokenizer) -> Json:
        """The keys that `kind` adds to a description."""
        search = {
            "beam": max(self.published.generation("num_beams", 1), 4),
            "length_penalty": self.published.generation("length_penalty", 1.0),
            "no_repeat_ngram": self.published.generation("no_repeat_ngram_size", 0),
            "max_length_ratio": 3.0,
        }
        return {"search": search, "max_sentence_tokens": 256, "max_passage_tokens": self.passage_tokens}

    def _unsupported(self, what: str) -> InputError:
        return InputError(f"a {self.title} model with {what} is not supported", self.published.name)

    def _activation(self, name: str) -> str:
        if name not in _ACTIVATIONS:
            raise self._unsupported(f"the activation {name}")
        return _ACTIVATIONS[name]

    def _expect(self, settings: Mapping[str, object], **values: object) -> None:
        for key, value in values.items():
            if settings.get(key) not in (value, None):
                raise self._unsupported(f"{key} = {settings[key]}")

    def _on_both_sides(self, key: str) -> int:
        if self.config[f"encoder_{key}"] != self.config[f"decoder_{key}"]:
            raise self._unsupported(f"encoder_{key} unlike decoder_{key}")
        return self.config[f"encoder_{key}"]


def language_tags(pattern: str, tokenizer: Tokenizer) -> dict[str, str]:
    """The language tags. The pattern's group is the code."""
    matches = (re.fullmatch(pattern, token) for token in tokenizer.special_tokens)
    return by_code({match[match.lastindex or 0]: match[0] for match in matches if match})
