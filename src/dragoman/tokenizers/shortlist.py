"""The target tokens that a sentence is likely to need, so that a search can leave out the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from dragoman.errors import InputError
from dragoman.tokenizers import TokenizerPair

Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Shortlist:
    """Of one direction. No list depends on another sentence, so no result depends on the batch."""

    common: Ids  # for every sentence; the end token comes first
    translations: Ids  # `[source tokens, n]`: rarer ones that each may need, filled up with the end token

    def rarer(self, sources: Sequence[Sequence[int]]) -> Ids:
        """A row for each source, filled up with the end token."""
        end = self.common[0]
        lists = [np.setdiff1d(self.translations[list(source)], end) for source in sources]
        grid = np.full((len(lists), max(map(len, lists))), end)
        for row, own in zip(grid, lists, strict=True):
            row[: len(own)] = own
        return grid

    @classmethod
    def read(cls, path: Path, tokenizers: TokenizerPair, directions: int) -> tuple[Self, ...]:
        try:
            stored = {name: each.astype(np.int64) for name, each in safetensors.numpy.load_file(path).items()}
            found = tuple(cls(stored[f"common.{n}"], stored[f"translations.{n}"]) for n in range(directions))
        except (SafetensorError, OSError, KeyError, TypeError) as error:
            raise InputError(f"damaged ({error}); the model works without this file", path) from None
        if not all(each._fits(tokenizers) for each in found):
            raise InputError("made for another tokenizer; the model works without this file", path)
        return found

    def _fits(self, tokenizers: TokenizerPair) -> bool:
        target = tokenizers.target
        return (
            self.common[:1].tolist() == [target.eos_id]
            and self.translations.shape[:-1] == (tokenizers.source.size,)
            and all(((each >= 0) & (each < target.size)).all() for each in (self.common, self.translations))
        )


def shortlist_bytes(shortlists: Sequence[Shortlist]) -> bytes:
    """One for each direction."""
    parts = {f"{name}.{n}": ids for n, each in enumerate(shortlists) for name, ids in vars(each).items()}
    return safetensors.numpy.save({name: ids.astype(np.int32) for name, ids in parts.items()})
