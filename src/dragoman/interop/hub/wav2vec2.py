"""wav2vec2, with the layouts of XLS-R and MMS, and with or without a CTC layer."""

from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate
from operator import mul

import torch
from torch import Tensor

from dragoman.errors import InputError
from dragoman.folder.config import Wav2Vec2Config
from dragoman.interop.hub.published import Json, Saved
from dragoman.interop.hub.speech import CtcFamily
from dragoman.text.languages import nearest, recognize
from dragoman.tokenizers import Tokenizer, TokenizerPair
from dragoman.tokenizers.imported import ImportedTokenizer, PieceTable
from dragoman.tokenizers.prompts import Prompts
from dragoman.tokenizers.subwords import SPACE_MARK

_MOST_CONVOLUTIONS = 16
_SPECIAL = {"pad": "<pad>", "unk": "<unk>", "bos": "<s>", "eos": "</s>", "word_delimiter": "|"}
_NEW_WEIGHT = 0.02
_VARIETIES_LISTED = 10


class Wav2Vec2(CtcFamily):
    title = "wav2vec2"
    kind = Wav2Vec2Config
    in_layers: Mapping[str, str] = {
        "self_attention_norm": "layer_norm",
        "self_attention.query_key_value": "attention.q_proj attention.k_proj attention.v_proj",
        "self_attention.output": "attention.out_proj",
        "feed_forward_norm": "final_layer_norm",
        "feed_forward.expand": "feed_forward.intermediate_dense",
        "feed_forward.output": "feed_forward.output_dense",
        "adapter.0": "adapter_layer.norm",
        "adapter.1": "adapter_layer.linear_1",
        "adapter.3": "adapter_layer.linear_2",
    }
    outside = {  # noqa: RUF012
        "ctc": "lm_head",
        "front_end.projection": "feature_projection.projection",
        "front_end.neighbours": "encoder.pos_conv_embed.conv",
        "encoder.embedding_norm": "encoder.layer_norm",
        "encoder.norm": "encoder.layer_norm",
        **{
            f"filterbank.{ours}.{n}": f"feature_extractor.conv_layers.{n}.{theirs}"
            for ours, theirs in (("convolutions", "conv"), ("norms", "layer_norm"))
            for n in range(_MOST_CONVOLUTIONS)
        },
    }
    # These are for pretraining.
    unused = r"masked_spec_embed|(quantizer|project_q|project_hid)\..*"
    zero = (".conv.bias",)

    @cached_property
    def weights(self) -> dict[str, Saved]:
        weights = {name.removeprefix("wav2vec2."): read for name, read in super().weights.items()}
        if self._language and self._language != self.tokenizer_config.get("target_lang"):
            own = self.published.weights(
                [f"adapter.{self._language}.{each}" for each in ("safetensors", "bin")]
            )
            weights |= {name.removeprefix("wav2vec2."): read for name, read in own.items()}
        gain, shift, matrix, bias = (
            self._take(weights, f"feature_projection.{module}.{kind}")
            for module in ("layer_norm", "projection")
            for kind in ("weight", "bias")
        )
        changed = {
            "feature_projection.projection.weight": matrix * gain,
            "feature_projection.projection.bias": matrix @ shift + bias,
            "encoder.pos_conv_embed.conv.weight": self._position_kernel(weights),
        }
        blank = self._vocabulary[self._special("pad")]
        changed |= self._new_head() if self._is_headless else self._with_blank_last(weights, "lm_head", blank)
        return weights | {name: tensor.detach for name, tensor in changed.items()}

    def shape(self) -> Json:
        config = self.config
        self._expect(config, add_adapter=False, feat_extract_activation="gelu")
        is_pre_norm = config.get("do_stable_layer_norm", False)
        return {
            "dim": config["hidden_size"],
            "heads": config["num_attention_heads"],
            "ffn_dim": config["intermediate_size"],
            "encoder_layers": config["num_hidden_layers"],
            "decoder_layers": 0,
            "positions": "none",
            "norm": "pre" if is_pre_norm else "post",
            "embedding_norm": not is_pre_norm,
            "norm_eps": config.get("layer_norm_eps", 1e-5),
            "activation": self._activation(config.get("hidden_act", "gelu")),
            "qk_norm": False,
            "bias": True,
            "dropout": config.get("hidden_dropout", 0.1),
        }

    def tokenizers(self) -> TokenizerPair:
        """Over characters. The table's blank becomes the end token, which CTC never writes."""
        if "Phoneme" in str(self.tokenizer_config.get("tokenizer_class")) and not self._is_headless:
            raise self._unsupported("a tokenizer of phonemes")
        ids, special = self._vocabulary, {self._special(each) for each in _SPECIAL}
        size = len(self.weights["lm_head.bias"]()) - 1
        names = {index: piece for piece, index in ids.items()} | {
            ids.get(self._special("word_delimiter")): SPACE_MARK
        }
        marks = [index for index in range(size) if names.get(index) in special]
        pieces = [names.get(index, "") for index in range(size)]
        # The backend has small letters, so that a model in capitals can be tuned on either.
        in_capitals = "".join(each for each in pieces if each not in special).isupper()
        small = [each.lower() if in_capitals and each not in special else each for each in pieces]
        shows_capitals = in_capitals and not self.tokenizer_config.get("do_lower_case")
        spaces = {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "never", "split": False}
        unknown = self._special("unk") if self._special("unk") in small else None
        vocabulary = {piece: index for index, piece in enumerate(small) if piece}
        model: Json = {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": unknown}
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
        digraphs = [
            {"id": index, "content": piece, **flags}
            for piece, index in vocabulary.items()
            if len(piece) > 1 and piece not in special
        ]
        backend = {"model": model, "added_tokens": digraphs, "pre_tokenizer": spaces, "decoder": spaces}
        blank = ids[self._special("pad")]
        table = PieceTable(
            pieces=pieces if shows_capitals else small,
            marks=marks,
            bos_id=blank,
            eos_id=blank,
            unk_id=ids[unknown] if unknown else blank,
            capitals=shows_capitals,
            tokenizers={"version": "1.0", **backend},
        )
        tokenizer = ImportedTokenizer(table, self.published.folder)
        return TokenizerPair(tokenizer, tokenizer)

    def own_languages(self, prompts: Prompts | None) -> tuple[str | None, str | None]:
        code = self._language and self._language.partition("-")[0]
        return code and (recognize(code) or code), None

    def task_settings(self, shape: Json, tokenizer: Tokenizer) -> Json:
        config, extractor = self.config, self.published.feature_settings()
        layers = list(zip(config["conv_dim"], config["conv_kernel"], config["conv_stride"], strict=False))
        *hops, hop = accumulate((stride for *_, stride in layers), mul, initial=1)
        window = 1 + sum((kernel - 1) * each for (_, kernel, _), each in zip(layers, hops, strict=True))
        rate = extractor.get("sampling_rate", 16_000)
        return {
            **self.usual_settings,
            "features": {"sample_rate": rate, "window_ms": 1000 * window / rate, "hop_ms": 1000 * hop / rate},
            "spaces_between_words": SPACE_MARK in tokenizer.pieces,
            "headless": self._is_headless or None,
            "wav2vec2": {
                "convolutions": layers,
                "norms_layers": config.get("feat_extract_norm", "group") == "layer",
                "norms_samples": extractor.get("do_normalize", True),
                "position_groups": config["num_conv_pos_embedding_groups"],
                "position_kernel": config["num_conv_pos_embeddings"],
                "adapter_dim": config.get("adapter_attn_dim") if shape["norm"] == "pre" else None,
            },
        }

    @cached_property
    def _is_headless(self) -> bool:
        return "lm_head.weight" not in self.published.weights(self.weight_files)

    @cached_property
    def _language(self) -> str | None:
        """MMS's name for it, if the model has a vocabulary for each."""
        tables = self.published.settings("vocab.json")
        if not any(isinstance(each, dict) for each in tables.values()):
            return None
        asked = self.source_lang or self.tokenizer_config.get("target_lang") or ""
        if asked in tables:
            return asked
        code = asked and nearest(asked, sorted({each.partition("-")[0] for each in tables}))
        varieties = [each for each in tables if each.partition("-")[0] == code]
        if len(varieties) != 1:
            listed = ", ".join((varieties or [*tables])[:_VARIETIES_LISTED])
            cause = f"give --source-lang one of the {len(tables):,} names in its vocab.json, such as {listed}"
            raise InputError(cause, self.published.name)
        return varieties[0]

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        if self._is_headless:
            return {self._special(each): index for index, each in enumerate(("pad", "unk", "word_delimiter"))}
        if not (table := self.published.settings("vocab.json")):
            raise InputError("has a CTC layer, but no vocab.json to say what it writes", self.published.name)
        return table[self._language] if self._language else self.published.added_tokens() | table

    def _special(self, role: str) -> str:
        named = self.published.settings("special_tokens_map.json") | self.tokenizer_config
        token = named.get(f"{role}_token") or _SPECIAL[role]
        return token["content"] if isinstance(token, dict) else token

    def _position_kernel(self, weights: dict[str, Saved]) -> Tensor:
        """It is stored as a length and a direction, under one of two pairs of names."""
        module = "encoder.pos_conv_embed.conv."
        is_old = f"{module}weight_g" in weights
        names = (
            ("weight_g", "weight_v") if is_old else [f"parametrizations.weight.original{n}" for n in (0, 1)]
        )
        length, direction = (self._take(weights, module + each) for each in names)
        return length * direction / direction.norm(dim=(0, 1), keepdim=True)

    def _new_head(self) -> dict[str, Tensor]:
        shape = (len(self._vocabulary) + 1, self.config["hidden_size"])
        weight = _NEW_WEIGHT * torch.randn(shape, generator=torch.Generator().manual_seed(0))
        return {"lm_head.weight": weight, "lm_head.bias": torch.zeros(len(weight))}
