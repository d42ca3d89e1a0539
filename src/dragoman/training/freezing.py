"""Keeping parts of a model as they are."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from dragoman.errors import InputError

_PARTS = {
    "embeddings": ("*_embedding", "output", "*.positions"),
    "encoder": ("front_end", "encoder"),
}


def freeze(model: nn.Module, names: Sequence[str]) -> None:
    """A name is `none`, one of the parts above, or a module's path, in which `*` stands for any text."""
    paths = dict(model.named_parameters(remove_duplicate=False))
    for name in (name for name in names if name != "none"):
        patterns = _PARTS.get(name, (name,))
        found = [
            value
            for path, value in paths.items()
            if any(fnmatchcase(f"{path}.", f"{each}.*") for each in patterns)
        ]
        if not found:
            raise InputError(
                f"freeze: the model has no part {name!r}; give embeddings, encoder, decoder, "
                "or a path such as decoder.layers.0"
            )
        for parameter in found:
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in paths.values()):
        raise InputError("freeze leaves nothing to train")
