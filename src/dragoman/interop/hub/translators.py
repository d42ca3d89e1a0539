"""The families of pretrained translators."""

import re
from collections.abc import Mapping

from dragoman.errors import InputError
from dragoman.interop.hub.family import EMBEDDINGS, Family, language_tags
from dragoman.interop.hub.published import Json, TokenizerReader
from dragoman.text.languages import english_name
from dragoman.tokenizers import Tokenizer, TokenizerPair
from dragoman.tokenizers.prompts import Prompts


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
        tags = language_tags(r">>(.+)<<", tokenizer)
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
        if not (tags := language_tags(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})", tokenizer)):
            raise InputError("its tokenizer has no language tags", self.published.name)
        return Prompts(source="{source}", target="{target}", source_languages=tags, target_languages=tags)


class Bart(Family):
    title = "BART"
    unused = r"(en|de)coder\.version"
    position_offset = 2

    def shape(self) -> Json:
        self._expect(
            self.config, normalize_before=False, add_final_layer_norm=False, static_position_embeddings=False
        )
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
    outside = EMBEDDINGS | {
        "{stack}.positions.table": "{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",
        "{stack}.norm": "{stack}.final_layer_norm",
    }
    unused = r".*EncDecAttention\.relative_attention_bias\.weight"

    def shape(self) -> Json:
        config = self.config
        self._expect(self.config, relative_attention_num_buckets=32, relative_attention_max_distance=128)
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
