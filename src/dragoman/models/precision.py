"""Which layers of a network are replaced to run it in a lower precision."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dragoman.errors import InputError
from dragoman.models.output import OutputLayer
from dragoman.models.whisper import WhisperNetwork
from dragoman.nn.attention import DotProduct
from dragoman.nn.devices import fastest_precision, has_fast_bf16
from dragoman.nn.linear import Linear
from dragoman.nn.low_precision import HalfDotProduct, HalfLinear, Int8Linear, LowLinear, has_int8

# Their outputs go to attention, and are kept during a search.
_ATTENTION_INPUTS = ("query_key_value", "key_value", "query")


class Filling(NamedTuple):
    """In place of a weight that is about to be loaded."""

    shape: torch.Size
    copy_: Callable[[Tensor], object]


def chosen_precision(name: str, device: torch.device) -> str:
    if name == "auto":
        return "fp32" if device.type == "cpu" else fastest_precision(device)
    if name == "int8" and device.type != "cpu":
        raise InputError("int8 is for a CPU; on a GPU, use --precision bf16 or fp16")
    if name == "int8" and not has_int8():
        raise InputError(
            "int8 needs an x86 processor; on this one, use a model from `dragoman export --int8`"
        )
    if name == "bf16" and device.type == "cuda" and fastest_precision(device) != "bf16":
        raise InputError("this GPU has no bf16; use --precision fp16")
    return name


def lower(network: nn.Module, precision: str, device: torch.device) -> dict[str, Tensor | Filling]:
    """Replace the layers of a network that has no weights yet. Returns where each stored weight goes."""
    places: dict[str, Tensor | Filling] = {name: each.detach() for name, each in network.named_parameters()}
    names: dict[Tensor, str] = {each: name for name, each in network.named_parameters()}
    half = torch.float16 if precision == "fp16" else torch.bfloat16

    def has_half_attention(path: str) -> bool:
        """A CPU gains only over as many keys as Whisper has frames, and only with instructions for it."""
        is_long = isinstance(network, WhisperNetwork) and (path.startswith("encoder") or "cross" in path)
        return device.type != "cpu" or (is_long and half == torch.bfloat16 and has_fast_bf16(device))

    def low(path: str, bias: nn.Parameter | None) -> LowLinear:
        name = path.rpartition(".")[2]
        output = half if name in _ATTENTION_INPUTS and has_half_attention(path) else torch.float32
        if precision == "int8":
            return Int8Linear(bias, output)
        # Some models, such as T5, have activations there that are past the range of fp16.
        return HalfLinear(bias, half, output, is_scaled=(precision, name) == ("fp16", "output"))

    for path, module in [] if precision == "fp32" else list(network.named_modules()):
        parent, _, name = path.rpartition(".")
        # Positions are few, and their products are not worth the error.
        if isinstance(module, Linear) and ".positions" not in path:
            setattr(network.get_submodule(parent), name, layer := low(path, module.bias))
            places[names[module.weight]] = Filling(module.weight.shape, layer.fill)
        elif isinstance(module, DotProduct) and has_half_attention(path):
            setattr(network.get_submodule(parent), name, HalfDotProduct(module.scale, half))
        elif isinstance(module, OutputLayer):
            # Its own weight stays, as the embeddings mostly share it.
            module.low = low("logits", module.bias)
            places[names[module.weight]] = _both(module.weight.detach(), module.low)
    return places


def _both(weight: Tensor, layer: LowLinear) -> Filling:
    return Filling(weight.shape, lambda stored: layer.fill(weight.copy_(stored)))
