"""A scorer that steers the search towards phrases which the output should hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# The ways to spell one phrase in tokens.
Phrase = tuple[tuple[int, ...], ...]


class _Progress(NamedTuple):
    """Of one hypothesis."""

    missing: tuple[Phrase, ...]
    begun: tuple[int, ...] = ()  # its last tokens, where they open a missing phrase

    @property
    def debt(self) -> float:
        """How many phrases it lacks, less the share that it has of the one begun."""
        sizes = [len(each) for each in self._spellings() if each[: len(self.begun)] == self.begun]
        return len(self.missing) - len(self.begun) / min(sizes, default=1)

    def next_tokens(self) -> set[int]:
        """Those that lessen the debt."""
        done = len(self.begun)
        going_on = {each[done] for each in self._spellings() if each[:done] == self.begun}
        return going_on | {each[0] for each in self._spellings()}

    def after(self, token: int) -> "_Progress":
        for begun in ((*self.begun, token), (token,)):
            for index, phrase in enumerate(self.missing):
                if begun in phrase:
                    return _Progress(self.missing[:index] + self.missing[index + 1 :])
            if any(each[: len(begun)] == begun for each in self._spellings()):
                return _Progress(self.missing, begun)
        return _Progress(self.missing)

    def _spellings(self) -> list[tuple[int, ...]]:
        return [each for phrase in self.missing for each in phrase]


@dataclass
class PhraseState:
    rows: list[_Progress]
    is_first: bool = True


@dataclass(frozen=True)
class PhraseScorer:
    """A hypothesis starts `weight` in debt for each phrase, and pays that off token by token.

    So one that has them all ends with the model's own score, and a phrase broken off earns nothing.
    """

    vocabulary: int
    weight: float
    shortlist = None

    def start(self, phrases: Sequence[Sequence[Phrase]]) -> PhraseState:
        return PhraseState([_Progress(tuple(each)) for each in phrases])

    def score(self, state: PhraseState, tokens: Tensor, candidates: Tensor | None = None) -> Tensor:
        if not state.is_first:
            state.rows = list(map(_Progress.after, state.rows, tokens.tolist()))
        gains = {
            row: {token: -row.after(token).debt for token in row.next_tokens()} for row in set(state.rows)
        }
        scores = torch.tensor([-float(len(row.missing)) for row in state.rows])[:, None]
        scores = scores.repeat(1, self.vocabulary)
        if found := [(n, *gain) for n, row in enumerate(state.rows) for gain in gains[row].items()]:
            rows, columns, values = zip(*found, strict=True)
            scores[rows, columns] = torch.tensor(values)
        if not state.is_first:
            scores += torch.tensor([row.debt for row in state.rows])[:, None]
        state.is_first = False
        scores = scores.to(tokens.device)
        return scores if candidates is None else scores.gather(1, candidates)

    def select(self, state: PhraseState, rows: Tensor, inputs: Tensor | None) -> None:
        state.rows = [state.rows[row] for row in rows.tolist()]
