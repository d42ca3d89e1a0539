"""Each family of pretrained models as settings of our layers, and the names that it gives their weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dragoman.config.schema import TaskName

Config = Mapping[str, Any]

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "swish": "swish", "silu": "swish"}
_ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu-tanh")


class UnsupportedError(Exception):
    """Says which of the model's settings our layers cannot express."""


@dataclass(frozen=True)
class Family:
    """Names leave out `.weight` and `.bias`. Theirs that are parted by spaces are joined into one of ours.

    `|` parts the names under which one weight may have been saved; `?` marks one that only some models have.
    """

    title: str
    settings: Callable[[Config], dict[str, Any]]
    layer: str  # the prefix of a layer's names
    in_layers: Mapping[str, str]  # `{last}` is 1 in the encoder and 2 in the decoder
    outside: Mapping[str, str]
    unused: str = ""  # a pattern for weights that the family saves, but never reads
    position_offset: int = 0
    computed_positions: bool = False
    task: TaskName = "translation"
    # Their weights that may be absent, and are then zero.
    zero: tuple[str, ...] = ()


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name}")
    return _ACTIVATIONS[name]


def _expect(config: Config, **values: Any) -> None:
    for key, value in values.items():
        if config.get(key, value) not in (value, None):
            raise UnsupportedError(f"{key} = {config[key]}")


def _on_both_sides(config: Config, key: str) -> Any:
    if config[f"encoder_{key}"] != config[f"decoder_{key}"]:
        raise UnsupportedError(f"encoder_{key} unlike decoder_{key}")
    return config[f"encoder_{key}"]


def _fairseq_like(config: Config, **more: Any) -> dict[str, Any]:
    return {
        "dim": config["d_model"],
        "heads": _on_both_sides(config, "attention_heads"),
        "ffn_dim": _on_both_sides(config, "ffn_dim"),
        "encoder_layers": config["encoder_layers"],
        "decoder_layers": config["decoder_layers"],
        "positions": "learned",
        "max_positions": config.get("max_position_embeddings") or config["max_target_positions"],
        "qk_norm": False,
        "bias": True,
        "activation": _activation(config["activation_function"]),
        "scale_embeddings": config.get("scale_embedding", False),
        "tie_embeddings": "all" if config.get("tie_word_embeddings", True) else "none",
        "dropout": config.get("dropout", 0.1),
        **more,
    }


def _marian(config: Config) -> dict[str, Any]:
    settings = _fairseq_like(config, norm="post", output_bias=True)
    if not config.get("share_encoder_decoder_embeddings", True) and settings["tie_embeddings"] == "all":
        settings["tie_embeddings"] = "output"
    return settings


def _m2m(config: Config) -> dict[str, Any]:
    return _fairseq_like({"scale_embedding": True, **config}, norm="pre")


def _bart(config: Config) -> dict[str, Any]:
    _expect(config, normalize_before=False, add_final_layer_norm=False, static_position_embeddings=False)
    return _fairseq_like(config, norm="post", embedding_norm=True, output_bias=True)


def _whisper(config: Config) -> dict[str, Any]:
    tied = config.get("tie_word_embeddings", True)
    return _fairseq_like(config, norm="pre", tie_embeddings="output" if tied else "none")


def _t5(config: Config) -> dict[str, Any]:
    _expect(config, relative_attention_num_buckets=32, relative_attention_max_distance=128)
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
        "activation": "gelu-tanh" if kind == "gated-gelu" else _activation(kind.removeprefix("gated-")),
        "gated_ffn": kind.startswith("gated-"),
        "scale_embeddings": False,
        "scale_attention": False,
        "scale_output": tied,
        "tie_embeddings": "all" if tied else "none",
        "dropout": config.get("dropout_rate", 0.1),
    }


_FAIRSEQ_LAYER = {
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

_EMBEDDINGS = {
    "target_embedding": "decoder.embed_tokens|shared|encoder.embed_tokens|lm_head",
    "source_embedding": "encoder.embed_tokens|shared",
    "output": "lm_head|decoder.embed_tokens|shared",
}
_FAIRSEQ_OUTSIDE = _EMBEDDINGS | {
    "output.bias": "final_logits_bias",
    "{stack}.positions.table": "{stack}.embed_positions",
    "{stack}.embedding_norm": "{stack}.layernorm_embedding",
    "{stack}.norm": "{stack}.layer_norm",
}
_T5_LAYER = {
    "self_attention_norm": "0.layer_norm",
    "self_attention.query_key_value": "0.SelfAttention.q 0.SelfAttention.k 0.SelfAttention.v",
    "self_attention.output": "0.SelfAttention.o",
    "cross_attention_norm": "1.layer_norm",
    "cross_attention.query": "1.EncDecAttention.q",
    "cross_attention.key_value": "1.EncDecAttention.k 1.EncDecAttention.v",
    "cross_attention.output": "1.EncDecAttention.o",
    "feed_forward_norm": "{last}.layer_norm",
    "feed_forward.expand": "{last}.DenseReluDense.wi|{last}.DenseReluDense.wi_0 ?{last}.DenseReluDense.wi_1",
    "feed_forward.output": "{last}.DenseReluDense.wo",
}
_FAIRSEQ: dict[str, Any] = {"layer": "{stack}.layers.{index}.", "in_layers": _FAIRSEQ_LAYER}

# By `model_type`. NLLB is an M2M100 with another tokenizer.
FAMILIES = {
    "marian": Family(
        "Marian", _marian, **_FAIRSEQ, outside=_FAIRSEQ_OUTSIDE,
        # Some conversions saved a stale copy of the tied output layer.
        unused=r"lm_head\.weight", computed_positions=True, zero=("final_logits_bias",),
    ),
    "m2m_100": Family(
        "M2M100", _m2m, **_FAIRSEQ, outside=_FAIRSEQ_OUTSIDE,
        unused=r".*embed_positions\.(weights|_float_tensor)", position_offset=2, computed_positions=True,
    ),
    "bart": Family(
        "BART", _bart, **_FAIRSEQ, outside=_FAIRSEQ_OUTSIDE,
        unused=r"(en|de)coder\.version", position_offset=2, zero=("final_logits_bias",),
    ),
    "t5": Family(
        "T5", _t5, "{stack}.block.{index}.layer.", _T5_LAYER,
        _EMBEDDINGS | {
            "{stack}.positions.table": "{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",
            "{stack}.norm": "{stack}.final_layer_norm",
        },
        unused=r".*EncDecAttention\.relative_attention_bias\.weight",
    ),
    "whisper": Family(
        "Whisper", _whisper, **_FAIRSEQ, task="speech",
        outside=_FAIRSEQ_OUTSIDE | {
            "target_embedding": "decoder.embed_tokens|proj_out",
            "output": "proj_out",
            "front_end.first": "encoder.conv1",
            "front_end.second": "encoder.conv2",
        },
        zero=("k_proj.bias",),
    ),
}  # fmt: skip
