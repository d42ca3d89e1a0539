"""CTC: the best path, prefix scores for the beam search, and forced alignment.

Each recurrence over frames is linear, so a cumulative sum, log-sum-exp or maximum solves it with no loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dragoman.decoding.hypotheses import Hypothesis, Span

# The recurrences subtract sums of log-probabilities, so those must be finite.
_FLOOR = -30.0
_IMPOSSIBLE = -1e30
# Terms this far under a sum's largest vanish beside it even after the floor; left in, they turn denormal.
_NEGLIGIBLE = -50.0


def best_path(posteriors: Tensor, lengths: Tensor, banned_ids: Sequence[int] = ()) -> list[Hypothesis]:
    """Each frame's likeliest token, less repeats and blanks. The score is the path's mean log-probability."""
    banned = torch.tensor(banned_ids, dtype=torch.long, device=posteriors.device)
    scores, tokens = (part.cpu() for part in posteriors.index_fill(2, banned, -torch.inf).max(-1))
    found = []
    for row_scores, row_tokens, length in zip(scores, tokens, lengths.tolist(), strict=True):
        path = row_tokens[:length].unique_consecutive()
        labels = path[path != posteriors.shape[2] - 1].tolist()
        found.append(Hypothesis(labels, row_scores[:length].sum().item() / (len(labels) + 1), False))
    return found


def path_starts(posteriors: Tensor, banned_ids: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The best path through one input's frames, as its tokens and the frame at which each begins."""
    banned = torch.tensor(banned_ids, dtype=torch.long, device=posteriors.device)
    tokens, counts = (
        posteriors.index_fill(1, banned, -torch.inf).argmax(-1).unique_consecutive(return_counts=True)
    )
    is_label = tokens != posteriors.shape[1] - 1
    return tokens[is_label], (counts.cumsum(0) - counts)[is_label]


@dataclass
class PrefixState:
    """Time runs from 0, before the first frame. Hypotheses are rows, grouped by input."""

    probabilities: Tensor  # [inputs, vocabulary, frames]
    blanks: Tensor  # [inputs, frames + 1]: the log-probability of nothing but blanks so far
    lengths: Tensor  # [inputs]
    after_blank: Tensor  # [rows, frames + 1]: of the prefix, with a blank last
    after_any: Tensor  # the same, whatever came last
    prefix: Tensor  # [rows]: of all outputs that start with the prefix
    last: Tensor | None = None  # [rows]


@dataclass(frozen=True)
class CtcPrefixScorer:
    """Scores a token by how much it lowers the probability of all outputs that start with the hypothesis."""

    eos_id: int
    weight: float = 1.0
    shortlist: int | None = None

    def start(self, posteriors: Tensor, lengths: Tensor) -> PrefixState:
        floored = posteriors.clamp(min=_FLOOR)
        blanks = F.pad(floored[..., -1].double().cumsum(1), (1, 0))
        probabilities = floored[..., :-1].mT.contiguous().exp_()
        prefix = blanks.new_zeros(len(blanks))
        return PrefixState(probabilities, blanks, lengths.to(blanks.device), blanks, blanks, prefix)

    def score(self, state: PrefixState, tokens: Tensor, candidates: Tensor | None = None) -> Tensor:
        inputs, vocabulary, frames = state.probabilities.shape
        owners = torch.arange(inputs, device=tokens.device).repeat_interleave(len(tokens) // inputs)
        lengths = state.lengths[owners, None]
        past_end = torch.arange(frames, device=tokens.device) >= lengths
        emitted = _take_in(state, tokens, owners, past_end)

        # A token may start at any frame after the prefix: a sum over time, and so a matrix product.
        before = state.after_any[:, :-1].masked_fill(past_end, _IMPOSSIBLE)
        highest = before.amax(1, keepdim=True)
        shares = (before - highest).float()
        shares = shares.masked_fill(shares < _NEGLIGIBLE, -torch.inf).exp()
        if candidates is None:
            candidates = torch.arange(vocabulary, device=tokens.device)
            sums = (shares.view(inputs, -1, frames) @ state.probabilities.mT).flatten(0, 1)
        else:
            chosen = F.embedding(owners[:, None] * vocabulary + candidates, state.probabilities.flatten(0, 1))
            sums = (chosen @ shares[..., None])[..., 0]

        repeated = (state.after_blank[:, :-1] + emitted).masked_fill(past_end, _IMPOSSIBLE)
        scores = torch.where(candidates == tokens[:, None], repeated.logsumexp(1, True), sums.log() + highest)
        scores = torch.where(candidates == self.eos_id, state.after_any.gather(1, lengths), scores)
        return (scores - state.prefix[:, None]).masked_fill(scores < _IMPOSSIBLE / 2, -torch.inf).float()

    def force(self, state: PrefixState, tokens: Tensor) -> float:
        owner, past_end = tokens.new_zeros(1), torch.zeros_like(state.blanks[:, 1:], dtype=torch.bool)
        for token in tokens[:-2, None]:
            _take_in(state, token, owner, past_end)
        return float(self.score(state, tokens[-2:-1], tokens[None, -1:]) + state.prefix)

    def select(self, state: PrefixState, rows: Tensor, inputs: Tensor | None) -> None:
        assert state.last is not None
        state.after_blank, state.after_any = state.after_blank[rows], state.after_any[rows]
        state.prefix, state.last = state.prefix[rows], state.last[rows]
        if inputs is not None:
            state.probabilities, state.blanks = state.probabilities[inputs], state.blanks[inputs]
            state.lengths = state.lengths[inputs]


def _take_in(state: PrefixState, tokens: Tensor, owners: Tensor, past_end: Tensor) -> Tensor:
    """Returns the log-probability of each row's token at each frame."""
    emitted = state.probabilities[owners, tokens].double().log()
    # The first token is the start token, which takes no frame.
    if state.last is not None:
        _extend(state, tokens == state.last, emitted, state.blanks[owners], past_end)
    state.last = tokens
    return emitted


def _extend(state: PrefixState, repeats: Tensor, emitted: Tensor, blanks: Tensor, past_end: Tensor) -> None:
    """Add a token to each prefix. In float64: in float32 the sums lose 1e-3 over a long utterance."""

    def staying(entering: Tensor, stays: Tensor) -> Tensor:
        """Solves x[t] = (x[t - 1] + entering[t - 1]) * y[t] in logs, where `stays` sums up log y."""
        solved = stays[:, 1:] + (entering[:, :-1] - stays[:, :-1]).logcumsumexp(1)
        return F.pad(solved, (1, 0), value=_IMPOSSIBLE)

    before = torch.where(repeats[:, None], state.after_blank, state.after_any)
    state.prefix = (before[:, :-1] + emitted).masked_fill(past_end, _IMPOSSIBLE).logsumexp(1)
    after_token = staying(before, F.pad(emitted.cumsum(1), (1, 0)))
    state.after_blank = staying(after_token, blanks)
    state.after_any = torch.logaddexp(after_token, state.after_blank)


def align(posteriors: Tensor, tokens: Sequence[int]) -> list[Span] | None:
    """Where the likeliest path through `[frames, vocabulary + 1]` has each token. None if there is none."""
    # The path visits a blank, the first token, a blank, and so on.
    columns = [label for token in tokens for label in (-1, token)] + [-1]
    emitted = posteriors[:, columns].T.clamp(min=_FLOOR).double().cpu().numpy()
    stays = np.pad(emitted.cumsum(1), ((0, 0), (1, 0)))
    best = np.full_like(stays, -np.inf)
    best[0] = stays[0]

    def entering(stage: int) -> np.ndarray:
        may_skip_blank = stage > 1 and columns[stage] != columns[stage - 2]
        return np.maximum(best[stage - 1], best[stage - 2]) if may_skip_blank else best[stage - 1]

    for stage in range(1, len(columns)):
        best[stage, 1:] = stays[stage, 1:] + np.maximum.accumulate(entering(stage) - stays[stage])[:-1]

    stop = emitted.shape[1]
    stage = len(columns) - 1 - int(len(columns) > 1 and best[-2, stop] > best[-1, stop])
    if best[stage, stop] == -np.inf:
        return None
    spans = []
    while stage > 0:
        before = entering(stage)
        start = int(np.argmax(before[:stop] - stays[stage, :stop]))
        if stage % 2:
            spans.append(Span(start, stop, float(np.exp(emitted[stage, start:stop].max()))))
        stage, stop = stage - (1 if best[stage - 1, start] == before[start] else 2), start
    return spans[::-1]
