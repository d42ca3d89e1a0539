"""When live output may be written: wait-k, local agreement and AlignAtt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dragoman.text.units import UnitTable

Number = TypeVar("Number", int, Tensor)

_COINS = np.random.default_rng(0).random(10_007) < 0.6


def visible_units(k: Number, target_unit: Number) -> Number:
    """How many source units a target unit, counted from 1, may see. The end token is one of them."""
    return k + target_unit - 1


def units_with_peeks(
    targets: NDArray[np.integer], table: UnitTable, seeds: NDArray[np.integer]
) -> NDArray[np.int64]:
    """For training: the unit whose view each token gets. `seeds` has a number for each row.

    Decoding looks at the next token under the present word's view, and again under the next word's if it
    begins one. If training gave each token its own word's view, the view would give away where words
    end, and a look under the narrower one would always lengthen the word. So a coin picks the view.
    """
    units = table.numbers(targets)
    coins = _COINS[(seeds[:, None] + np.arange(1, targets.shape[1])) % len(_COINS)]
    units[:, 1:] = np.where(table.leave_open(targets[:, :-1]), units[:, :-1] + coins, units[:, 1:])
    return units


class Commit(NamedTuple):
    tokens: int  # all that are final by now
    view: int


@dataclass
class WaitKPolicy:
    """One sentence under wait-k: what has been written, and how many source units the next token sees."""

    k: int
    table: UnitTable
    view: int
    tokens: list[int] = field(default_factory=list)
    commits: list[Commit] = field(default_factory=list)

    @classmethod
    def start(cls, k: int, table: UnitTable) -> WaitKPolicy:
        return cls(k, table, visible_units(k, 1))

    def copy(self) -> WaitKPolicy:
        return replace(self, tokens=list(self.tokens), commits=list(self.commits))

    @property
    def committed(self) -> int:
        return self.commits[-1].tokens if self.commits else 0

    def rule_out(self, scores: Tensor) -> None:
        """Ban the tokens that would lengthen a word that has been committed."""
        if self.tokens and self.committed == len(self.tokens):
            continuing = torch.from_numpy(~self.table.starters(self.tokens[-1]))
            scores.masked_fill_(continuing.to(scores.device), -torch.inf)

    def best(self, scores: Tensor) -> int:
        """The likeliest token, or the likeliest that begins a word if all those together are likelier.

        The next word's source is not in view yet, so a comma would often beat each single guess at it.
        """
        values = scores.numpy()
        best = int(values.argmax())
        if self.committed == len(self.tokens) or self.table.starts(self.tokens[-1], best):
            return best
        starters, shares = self.table.starters(self.tokens[-1]), np.exp(values - values[best])
        starting = np.where(starters, shares, 0)
        return int(starting.argmax()) if 2 * starting.sum() > shares.sum() else best

    def offer(self, token: int, *, would_end: bool) -> bool:
        """Take the best token under the present view, or widen the view and ask again."""
        view = self.view
        # Under word-initial marks, only a look at the next token shows that a word is complete.
        if self.tokens and self.table.starts(self.tokens[-1], token):
            self._commit()
        if self.view == view and would_end:
            # The source is not over. Banning the end instead would force words of junk.
            self.view += 1
        if self.view > view:
            return False
        self.tokens.append(token)
        if self.table.ends_unit(token):
            self._commit()
        return True

    def _commit(self) -> None:
        if self.committed < len(self.tokens):
            self.commits.append(Commit(len(self.tokens), self.view))
            following = int(self.table.numbers(np.array([*self.tokens, self.table.eos_id]))[-1])
            self.view = max(self.view, visible_units(self.k, following))


def attended_units(
    tokens: Sequence[int], peaks: Sequence[int], first: int, edge: int, table: UnitTable
) -> int:
    """AlignAtt (Papi et al. 2023): the length in tokens of the whole units that look before `edge`.

    The tokens before `first` are final already.
    """
    last = next((index for index in range(first, len(tokens)) if peaks[index] >= edge), len(tokens) - 1)
    starts = (index for index in range(last, first, -1) if table.starts(tokens[index - 1], tokens[index]))
    return next(starts, first)


def agreed_units(earlier: Sequence[int], later: Sequence[int], table: UnitTable) -> int:
    """The length in tokens of the whole units with which two hypotheses both begin and both go on."""
    agreed = 0
    for index in range(1, min(len(earlier), len(later))):
        if earlier[index - 1] != later[index - 1]:
            break
        if all(table.starts(each[index - 1], each[index]) for each in (earlier, later)):
            agreed = index
    return agreed
