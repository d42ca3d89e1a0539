"""The target tokens that a sentence is likely to need, so that a search can leave out the rest."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from dragoman.folder.config import Described, Description

Ids = NDArray[np.int64]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shortlist:
    """Of one direction. No list depends on another sentence, so no result depends on the batch."""

    common: Ids  # for every sentence; the end token comes first
    translations: Ids  # `[source tokens, n]`: rarer ones that each may need, filled up with the end token

    def rarer(self, sources: Sequence[Sequence[int] | NDArray[np.integer]]) -> Ids:
        """A row for each source, filled up with the end token."""
        end = self.common[0]
        lists = [np.setdiff1d(self.translations[list(source)], end) for source in sources]
        grid = np.full((len(lists), max(map(len, lists))), end)
        for row, own in zip(grid, lists, strict=True):
            row[: len(own)] = own
        return grid

    def fits(self, model: Described[Description]) -> bool:
        source, target = model.tokenizers.source, model.tokenizers.target
        return (
            self.common[:1].tolist() == [target.eos_id]
            and self.translations.shape[:-1] == (source.size,)
            and all(((each >= 0) & (each < target.size)).all() for each in (self.common, self.translations))
        )


def shortlist_bytes(shortlists: Sequence[Shortlist], model: Described[Description]) -> bytes:
    """One for each direction."""
    parts = {f"{name}.{n}": ids for n, each in enumerate(shortlists) for name, ids in vars(each).items()}
    return safetensors.numpy.save({name: ids.astype(np.int32) for name, ids in parts.items()}, _owner(model))


def read_shortlists(path: Path, model: Described[Description]) -> tuple[Shortlist, ...]:
    """None from a file that is of no use, since the model works without them."""
    try:
        with safe_open(path, "numpy") as file:
            is_own = file.metadata() == _owner(model)
            found = tuple(
                Shortlist(
                    *(file.get_tensor(f"{name}.{n}").astype(np.int64) for name in ("common", "translations"))
                )
                for n in range(len(model.config.trained_directions))
            )
        if is_own and all(each.fits(model) for each in found):
            return found
        cause = "made for another model"
    except (SafetensorError, OSError, TypeError) as error:
        cause = f"damaged ({error})"
    log.warning(f"{path}: {cause}, so --shortlist cannot be used. The file can be deleted.")
    return ()


def _owner(model: Described[Description]) -> dict[str, str]:
    source, target = model.tokenizers.source, model.tokenizers.target
    directions = (f"{first}-{second}" for first, second in model.config.trained_directions)
    return {"model": " ".join([source.fingerprint, target.fingerprint, *directions])}
