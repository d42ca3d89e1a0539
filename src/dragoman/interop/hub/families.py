"""Each family of pretrained models in one class: its settings, weight names, tokenizer and prompts."""

import re
from collections.abc import Mapping

from dragoman.errors import InputError
from dragoman.folder.config import WINDOW_MARGIN_SECONDS, Description, TranslationConfig, WhisperConfig
from dragoman.interop.hub.published import Json, Published, TokenizerReader
from dragoman.nn.whisper import SUBSAMPLING
from dragoman.text.languages import english_name, recognize
from dragoman.tokenizers import Tokenizer, TokenizerPair
from dragoman.tokenizers.prompts import Prompts, by_code

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "swish": "swish", "silu": "swish"}
_ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu-tanh")
_EMBEDDINGS = {
    "target_embedding": "decoder.embed_tokens|shared|encoder.embed_tokens|lm_head",
    "source_embedding": "encoder.embed_tokens|shared",
    "output": "lm_head|decoder.embed_tokens|shared",
}


class Family:
    """A translator laid out as fairseq's. Each family overrides what differs, and is listed in `FAMILIES`.

    The weight names leave out `.weight` and `.bias`. Theirs that are parted by spaces are joined into one of
    ours. `|` parts the names that one weight may have; `?` comes before one that only some models have.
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
    outside = _EMBEDDINGS | {
        "output.bias": "final_logits_bias",
        "{stack}.positions.table": "{stack}.embed_positions",
        "{stack}.embedding_norm": "{stack}.layernorm_embedding",
        "{stack}.norm": "{stack}.layer_norm",
    }
    unused = ""  # a pattern for weights that the family saves, but never reads
    zero: tuple[str, ...] = ("final_logits_bias",)  # weights that may be absent, and are then zero
    position_offset = 0
    computed_positions = False

    def __init__(self, published: Published):
        self.published, self.config = published, published.config
        self.tokenizer_config = published.settings("tokenizer_config.json")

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

    def _expect(self, **values: object) -> None:
        for key, value in values.items():
            if self.config.get(key) not in (value, None):
                raise self._unsupported(f"{key} = {self.config[key]}")

    def _on_both_sides(self, key: str) -> int:
        if self.config[f"encoder_{key}"] != self.config[f"decoder_{key}"]:
            raise self._unsupported(f"encoder_{key} unlike decoder_{key}")
        return self.config[f"encoder_{key}"]


def _tags(pattern: str, tokenizer: Tokenizer) -> dict[str, str]:
    """The language tags. The pattern's group is the code."""
    matches = (re.fullmatch(pattern, token) for token in tokenizer.special_tokens)
    return by_code({match[match.lastindex or 0]: match[0] for match in matches if match})


class Marian(Family):
    title = "Marian"
    unused = r"lm_head\.weight"  # some conversions saved a stale copy of the tied output layer
    computed_positions = True

    def shape(self) -> Json:
        shape = super().shape() | {"norm": "post", "output_bias": True}
        if not self.config.get("share_encoder_decoder_embeddings", True) and shape["tie_embeddings"] == "all":
            shape["tie_embeddings"] = "output"
        return shape

    def prompts(self, tokenizer: Tokenizer) -> Prompts | None:
        tags = _tags(r">>(.+)<<", tokenizer)
        return Prompts(source="{target}", target_languages=tags) if tags else None


class M2M100(Family):
    """And NLLB, which differs only in its tokenizer."""

    title = "M2M100"
    unused = r".*embed_positions\.(weights|_float_tensor)"
    position_offset = 2
    computed_positions = True
    _CODES: Mapping[str, str] = {
        "m2m100": """
            af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he
            hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl
            no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi
            yo zh zu
        """,
        "wmt21": "en ha is ja cs ru zh de",
    }

    def shape(self) -> Json:
        return super().shape() | {"norm": "pre", "scale_embeddings": self.config.get("scale_embedding", True)}

    def tokenizers(self) -> TokenizerPair:
        codes = self._CODES[self.tokenizer_config.get("language_codes", "m2m100")].split()
        return TokenizerReader(self.published, unlisted_tags=[f"__{code}__" for code in codes]).read()

    def prompts(self, tokenizer: Tokenizer) -> Prompts:
        if self.tokenizer_config.get("legacy_behaviour"):
            raise self._unsupported("legacy_behaviour, with the language tag after the text")
        if self.published.has("tokenization_small100.py") or "SMALL100" in str(self.tokenizer_config):
            raise self._unsupported("SMaLL-100's tokenizer, which tags the source with the target's language")
        if not (tags := _tags(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})", tokenizer)):
            raise InputError("its tokenizer has no language tags", self.published.name)
        return Prompts(source="{source}", target="{target}", source_languages=tags, target_languages=tags)


class Bart(Family):
    title = "BART"
    unused = r"(en|de)coder\.version"
    position_offset = 2

    def shape(self) -> Json:
        self._expect(normalize_before=False, add_final_layer_norm=False, static_position_embeddings=False)
        return super().shape() | {"norm": "post", "embedding_norm": True, "output_bias": True}

    def prompts(self, tokenizer: Tokenizer) -> Prompts:
        return Prompts(source="<s>", target="<s>")

    def task_settings(self, shape: Json, tokenizer: Tokenizer) -> Json:
        """It reads whole documents. Its lengths count the special tokens around a text."""
        search, most = super().task_settings(shape, tokenizer)["search"], shape["max_positions"]
        search["min_length"] = max(0, self.published.generation("min_length", 0) - 2)
        if longest := self.published.generation("max_length"):
            search["max_length"] = max(1, longest - 3)
        return {"search": search, "max_sentence_tokens": most, "max_passage_tokens": most}


class T5(Family):
    title = "T5"
    passage_tokens = 64  # it copes with a few short sentences
    layer = "{stack}.block.{index}.layer."
    in_layers: Mapping[str, str] = {
        "self_attention_norm": "0.layer_norm",
        "self_attention.query_key_value": "0.SelfAttention.q 0.SelfAttention.k 0.SelfAttention.v",
        "self_attention.output": "0.SelfAttention.o",
        "cross_attention_norm": "1.layer_norm",
        "cross_attention.query": "1.EncDecAttention.q",
        "cross_attention.key_value": "1.EncDecAttention.k 1.EncDecAttention.v",
        "cross_attention.output": "1.EncDecAttention.o",
        "feed_forward_norm": "{last}.layer_norm",
        "feed_forward.expand": "{last}.DenseReluDense.wi|{last}.DenseReluDense.wi_0"
        " ?{last}.DenseReluDense.wi_1",
        "feed_forward.output": "{last}.DenseReluDense.wo",
    }
    outside = _EMBEDDINGS | {
        "{stack}.positions.table": "{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",
        "{stack}.norm": "{stack}.final_layer_norm",
    }
    unused = r".*EncDecAttention\.relative_attention_bias\.weight"

    def shape(self) -> Json:
        config = self.config
        self._expect(relative_attention_num_buckets=32, relative_attention_max_distance=128)
        kind = config.get("feed_forward_proj", "relu")
        # Newer files call every T5 tied, and say by this key which really is.
        tied = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
        return {
            "dim": config["d_model"],
            "heads": config["num_heads"],
            "head_dim": config["d_kv"],
            "ffn_dim": config["d_ff"],
            "encoder_layers": config["num_layers"],
            "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
            "positions": "t5",
            "norm": "pre",
            "rms_norm": True,
            "norm_eps": config.get("layer_norm_epsilon", 1e-6),
            "qk_norm": False,
            "activation": "gelu-tanh"
            if kind == "gated-gelu"
            else self._activation(kind.removeprefix("gated-")),
            "gated_ffn": kind.startswith("gated-"),
            "scale_embeddings": False,
            "scale_attention": False,
            "scale_output": tied,
            "tie_embeddings": "all" if tied else "none",
            "dropout": config.get("dropout_rate", 0.1),
        }

    def prompts(self, tokenizer: Tokenizer) -> Prompts:
        if "<2de>" in tokenizer.pieces:
            raise self._unsupported("MADLAD's language tags")
        tasks = self.config.get("task_specific_params") or {}
        pairs = [
            found.groups() for task in tasks if (found := re.fullmatch(r"translation_(\w+)_to_(\w+)", task))
        ]
        sources, targets = ({pair[side]: english_name(pair[side]) for pair in pairs} for side in (0, 1))
        text = "translate {source} to {target}:"
        return Prompts(source=text, source_languages=sources, target_languages=targets, open_ended=True)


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
    # Whisper's own bound is 224 tokens in 30 seconds, which fast speech in some scripts passes.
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
        tags = _tags(r"<\|([a-z]{2,3})\|>", tokenizer)
        return Prompts(target="{source} <|{task}|> <|notimestamps|>", source_languages=tags)

    def own_languages(self, prompts: Prompts | None) -> tuple[str | None, str | None]:
        return None if prompts and prompts.source_languages else "en", None

    def task_settings(self, shape: Json, tokenizer: Tokenizer) -> Json:
        published, special = self.published, tokenizer.special_tokens
        extractor = published.settings("processor_config.json").get("feature_extractor", {})
        extractor |= published.settings("preprocessor_config.json")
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
            "whisper": {
                "window_frames": frames,
                "alignment_heads": named_heads or later_heads,
                "no_speech_id": special.get("<|nocaptions|>") or special["<|nospeech|>"],
                "suppressed": suppressed,
                "never_first": never_first,
            },
        }


# By `model_type`.
FAMILIES = {"marian": Marian, "m2m_100": M2M100, "t5": T5, "bart": Bart, "whisper": Whisper}


def family_of(published: Published) -> Family:
    kind, named = str(published.config.get("model_type")), published.config.get("architectures") or ""
    # Early conversions of opus-mt call it a BART.
    if family := Marian if named == ["MarianMTModel"] else FAMILIES.get(kind):
        return family(published)
    found, supported = f"{kind} {named}".strip(), ", ".join(each.title for each in FAMILIES.values())
    raise InputError(f"the architecture {found} is not supported; these are: {supported}", published.name)
