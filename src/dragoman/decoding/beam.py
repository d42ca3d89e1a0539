"""Batched beam search. Greedy search is a beam of one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dragoman.decoding.hypotheses import Hypothesis
from dragoman.decoding.scorers import Scorer
from dragoman.nn.packing import sent
from dragoman.turns import give_way

Integers = NDArray[np.int64]
Scores = NDArray[np.float32]

_GROUP = 16


class Prefix(NamedTuple):
    """Tokens that every hypothesis begins with. The scorers have taken in all but the newest."""

    tokens: Sequence[int]
    log_probability: float


NO_PREFIX = Prefix((), 0.0)


@dataclass(frozen=True)
class BeamSearch:
    scorers: Sequence[Scorer]  # those with a shortlist come last
    bos_id: int
    eos_id: int
    beam: int = 5
    n_best: int = 1
    length_penalty: float = 1.0
    banned_ids: Sequence[int] = ()
    # Hypotheses with equal keys count as one: different subwords can spell the same text.
    key: Callable[[list[int]], Hashable] = tuple
    device: torch.device | None = None

    @cached_property
    def _banned(self) -> Tensor:
        return self._sent(np.array(self.banned_ids, np.int64))

    @torch.no_grad()
    def __call__(
        self,
        states: Sequence[Any],
        limits: Sequence[int],
        shortest: Sequence[int] | None = None,
        prefix: Prefix = NO_PREFIX,
        allowed: Tensor | None = None,
    ) -> list[list[Hypothesis]]:
        """The best hypotheses for each input, best first, from each scorer's starting state.

        `limits` bound their tokens, end token included. They have at least `shortest` before that one.
        `allowed` holds the only tokens that each input may have, with the end token first.
        """
        finished: list[dict[Hashable, Hypothesis]] = [{} for _ in limits]
        # The books are kept in NumPy: it is quicker for so little, and a GPU is waited for only once a step.
        active, most = np.arange(len(limits)), np.array(limits)
        least = np.array(shortest or [0] * len(limits))
        prefixes = np.array([[self.bos_id, *prefix.tokens]] * len(active))
        scores: Scores = np.full((len(active), 1), prefix.log_probability, np.float32)

        for length in count(prefixes.shape[1]):
            give_way(mid_batch=True)
            scores, parents, tokens = self._candidates(
                states, prefixes[:, -1], scores, length <= least[active], allowed
            )
            ends, at_limit = tokens == self.eos_id, most[active] <= length
            closing = (ends & (np.arange(tokens.shape[1]) < self.beam)) | at_limit[:, None]
            for slot, rank in zip(*np.nonzero(closing & (scores > -np.inf)), strict=True):
                sequence = [*prefixes[parents[slot, rank], 1:].tolist(), int(tokens[slot, rank])]
                self._record(finished[active[slot]], sequence, float(scores[slot, rank]))

            alive = np.arange(len(active))[:, None], ends.argsort(1, kind="stable")[:, : self.beam]
            scores, parents, tokens = np.where(ends, -np.inf, scores)[alive], parents[alive], tokens[alive]
            going_on = [
                slot
                for slot, best in enumerate(scores[:, 0].tolist())
                if not at_limit[slot] and self._may_improve(finished[active[slot]], best, length)
            ]
            if not going_on:
                break
            inputs = None
            if len(going_on) < len(active):
                inputs = self._sent(np.array(going_on))
                active, scores = active[going_on], scores[going_on]
                parents, tokens = parents[going_on], tokens[going_on]
            prefixes = np.concatenate([prefixes[parents.ravel()], tokens.reshape(-1, 1)], 1)
            if self.beam > 1 or inputs is not None:
                rows = self._sent(parents.ravel())
                if allowed is not None and (inputs is not None or len(rows) != len(allowed)):
                    allowed = allowed.index_select(0, rows)
                for scorer, state in zip(self.scorers, states, strict=True):
                    scorer.select(state, rows, inputs)
        return [self._ranked(found) for found in finished]

    def _sent(self, array: NDArray[np.generic]) -> Tensor:
        return sent(torch.from_numpy(array.copy()), self.device or torch.device("cpu"))

    def _candidates(
        self,
        states: Sequence[Any],
        last: Integers,
        scores: Scores,
        too_short: NDArray[np.bool_],
        allowed: Tensor | None,
    ) -> tuple[Scores, Integers, Integers]:
        """Each input's best extensions as scores, parent rows and tokens: twice the beam, as half may end."""
        (inputs, width), newest = scores.shape, self._sent(last)
        (first, first_state), *others = zip(self.scorers, states, strict=True)
        gains, candidates = first.score(first_state, newest, allowed), allowed
        if first.weight != 1:
            gains *= first.weight
        if allowed is None:
            gains.index_fill_(1, self._banned, -torch.inf)
        if too_short.any():
            ending = gains[:, self.eos_id if allowed is None else 0]
            ending.masked_fill_(self._sent(too_short.repeat(width)), -torch.inf)
        for scorer, state in others:
            if candidates is None and scorer.shortlist and scorer.shortlist < gains.shape[1]:
                gains, candidates = self._shortlisted(gains, scorer.shortlist)
            gains.add_(scorer.score(state, newest, candidates), alpha=scorer.weight)
        if candidates is None or candidates is allowed:
            gains, columns = best_of_rows(gains, 2 * self.beam)
            candidates = columns if allowed is None else allowed.gather(1, columns)
        choices = gains.shape[1]
        totals = (gains + self._sent(scores.reshape(-1, 1))).view(inputs, -1)
        best, flat = totals.topk(min(2 * self.beam, width * choices))
        # In one transfer, with the scores as their bits.
        found = [best.view(torch.int32), flat, candidates.view(inputs, -1).gather(1, flat)]
        bits, places, tokens = torch.stack(found).cpu().numpy()
        parents = np.arange(0, inputs * width, width)[:, None] + places // choices
        return bits.astype(np.int32).view(np.float32), parents, tokens

    def _shortlisted(self, gains: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Each row's best tokens, and always the end token: a later scorer may rule out all the others."""
        ending = gains[:, self.eos_id].clone()
        gains[:, self.eos_id] = torch.inf
        _, candidates = best_of_rows(gains, size)
        gains[:, self.eos_id] = ending
        return gains.gather(1, candidates), candidates

    def _record(self, found: dict[Hashable, Hypothesis], sequence: list[int], log_probability: float) -> None:
        score = log_probability / len(sequence) ** self.length_penalty
        truncated = sequence[-1] != self.eos_id
        hypothesis = Hypothesis(sequence if truncated else sequence[:-1], score, truncated)
        key = self.key(hypothesis.tokens)
        if key not in found or score > found[key].score:
            found[key] = hypothesis

    def _may_improve(self, found: dict[Hashable, Hypothesis], best_alive: float, length: int) -> bool:
        if not best_alive > -torch.inf:
            return False
        # Without a reward for length a score can only fall, so there is no need to fill the beam.
        if len(found) < (max(self.beam, self.n_best) if self.length_penalty > 0 else self.n_best):
            return True
        return best_alive / length**self.length_penalty > self._ranked(found)[-1].score

    def _ranked(self, found: dict[Hashable, Hypothesis]) -> list[Hypothesis]:
        return sorted(found.values(), key=lambda hypothesis: -hypothesis.score)[: self.n_best]


def best_of_rows(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Like `topk` in no order, and several times faster on a CPU, where maxima are cheap.

    The best entries of a row lie in the groups with the best maxima, so only those groups are searched.
    """
    rows, size = scores.shape
    groups = size // _GROUP
    if scores.device.type != "cpu" or groups < 4 * count:
        return scores.topk(min(count, size), sorted=False)
    grouped = groups * _GROUP
    best_groups = scores[:, :grouped].unflatten(1, (_GROUP, groups)).amax(1).topk(count, sorted=False).indices
    members = (best_groups[..., None] + torch.arange(0, grouped, groups)).flatten(1)
    columns = torch.cat([members, torch.arange(grouped, size).expand(rows, -1)], 1)
    best, places = scores.gather(1, columns).topk(count, sorted=False)
    return best, columns.gather(1, places)
