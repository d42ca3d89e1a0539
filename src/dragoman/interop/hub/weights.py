"""Fills our network from a pretrained model's weights, using each exactly once."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.errors import InputError
from dragoman.folder.weights import weights_of
from dragoman.interop.hub.families import Family

_NAMES_LISTED = 3


def fill(network: nn.Module, family: Family, saved: Mapping[str, Tensor], source: str) -> None:
    theirs = {name.removeprefix("model."): tensor for name, tensor in saved.items()}
    left = {name for name in theirs if not re.fullmatch(family.unused, name)}
    for name, weight in weights_of(network).items():
        parts = []
        for choices, optional in _their_names(name, family):
            if found := [choice for choice in choices if choice in theirs]:
                parts.append(tensor := theirs[found[0]])
                # A tied weight may have been saved several times.
                left -= {choice for choice in found if torch.equal(theirs[choice], tensor)}
            elif choices[0].endswith(family.zero):
                parts.append(torch.zeros(len(weight) // len(_their_names(name, family))))
            elif family.computed_positions and ".positions." in name:
                parts.append(_sinusoids(len(weight), weight.shape[1], family.position_offset))
            elif not optional:
                raise InputError(f"the weight {choices[0]} is missing", source)
        weight.copy_(_joined(parts, name, weight, family, source))
    if left:
        names = ", ".join(sorted(left)[:_NAMES_LISTED])
        more = f" and {len(left) - _NAMES_LISTED} more" if len(left) > _NAMES_LISTED else ""
        raise InputError(
            f"a {family.title} model has no use for the weights left over: {names}{more}", source
        )


def _their_names(ours: str, family: Family) -> list[tuple[list[str], bool]]:
    """For each part of our weight: the names that it may have, and whether it may be absent."""
    module, _, kind = ours.rpartition(".")
    stack = module.partition(".")[0]
    if layer := re.fullmatch(r"\w+\.layers\.(\d+)\.(.*)", module):
        prefix, entry = family.layer.format(stack=stack, index=layer[1]), family.in_layers[layer[2]]
    elif ours in family.outside:
        return [([family.outside[ours]], False)]
    else:
        prefix, entry = "", family.outside.get(module) or family.outside["{stack}" + module[len(stack) :]]
    parts = entry.format(stack=stack, last=1 + (stack == "decoder")).split()
    return [
        ([f"{prefix}{name}.{kind}" for name in part.lstrip("?").split("|")], "?" in part) for part in parts
    ]


def _joined(parts: list[Tensor], name: str, weight: Tensor, family: Family, source: str) -> Tensor:
    their_name = _their_names(name, family)[0][0][0]
    if not all(part.is_floating_point() and part.isfinite().all() for part in parts):
        raise InputError(f"the weight {their_name} is quantised, or not finite", source)
    if name == "output.bias":
        parts = [parts[0].flatten()]
    elif ".positions." in name:
        parts = [parts[0][family.position_offset :]]
    rows = sum(len(part) for part in parts if part.ndim)
    if rows != len(weight) or any(part.shape[1:] != weight.shape[1:] for part in parts):
        raise InputError(
            f"the weight {their_name} has shape {list(parts[0].shape)}, unlike config.json", source
        )
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _sinusoids(positions: int, dim: int, offset: int) -> Tensor:
    """Sines, then cosines. fairseq, whose positions have an offset, also has other frequencies."""
    half = dim // 2
    dtype, steps = (torch.float32, half - 1) if offset else (torch.float64, dim / 2)
    frequencies = torch.exp(torch.arange(half, dtype=dtype) * -(math.log(10_000) / steps))
    angles = torch.arange(positions + offset, dtype=dtype)[:, None] * frequencies
    return F.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, dim % 2)).float()
