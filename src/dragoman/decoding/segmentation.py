"""Finds a transcript's tokens in the CTC frames of a recording of any length.

The path may leave the transcript, and join it again at any later token. Outside it, every frame is
free; inside, a frame costs what its label has less than the frame's best, and each token earns a bonus.
So a stretch of text is placed only where it is heard. The search goes a window at a time.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer]
# How far each label's log-probability is under the frame's best, as `[frames, labels]`. Label 0 is the blank.
Costs = NDArray[np.uint8]

STEPS_A_NAT = 30
MOST_COST = 8 * STEPS_A_NAT
# A token's bonus, against what a token that is picked by chance would cost; and a break, against the bonus.
_BONUS, _BREAK = 0.45, 2.5
# For each blank in a line, so that it takes no word from far away.
_WAITING = 3
# In frames. What a window finds in its last part is found again by the next one.
_WINDOW, _LOOKAHEAD = 1000, 500
_SPARE_TOKENS = 200
# A run of tokens that holds this much information, and is heard just so, shows how far the speech has come.
_ANCHOR_BITS, _ANCHOR_PLACES = 24, 8
_NEVER = -(2**30)


@dataclass(frozen=True)
class Script:
    """The transcript, with a value for each token."""

    labels: Integers
    ends_line: NDArray[np.bool_]
    # Something that the model cannot spell comes next, so any speech may follow at no cost.
    before_unknown: NDArray[np.bool_]


class Placing(NamedTuple):
    """For each token."""

    frames: Integers  # where it begins; -1 if it was not found
    agreement: NDArray[np.float64]  # its probability there, over that of the frame's best label


class _Anchor(NamedTuple):
    frame: int
    token: int
    earlier: "_Anchor | None"


def place(script: Script, heard: Integers, read: Callable[[int, int], Costs], chance_cost: float) -> Placing:
    """`heard` has each frame's best label, and `read` gives the costs of a range of frames."""
    count, bonus = len(script.labels), round(_BONUS * chance_cost)
    frames, paid, following = np.full(count, -1), np.zeros(count, int), 0
    anchor_frames, anchor_tokens = _anchors(script.labels, heard)
    for start in range(0, len(heard) if count else 0, _WINDOW):
        costs = read(start, min(len(heard), start + _WINDOW + _LOOKAHEAD))
        anchor = bisect_left(anchor_frames, start + len(costs))
        reached = anchor_tokens[anchor] if anchor < len(anchor_tokens) else count
        first, stop = (
            max(0, following - 2 * _SPARE_TOKENS),
            min(count, max(reached, following) + _SPARE_TOKENS),
        )
        # A window holds no more tokens than frames, on either side of whatever it passes over.
        middle = min(stop, following + len(costs))
        band = np.r_[first:middle, max(middle, stop - len(costs)) : stop]
        # The latest tokens may have been heard by chance. Placing them again costs what they have earned.
        earned = np.where(frames[first:following] >= 0, bonus - paid[first:following], 0).clip(0)
        path = _best_path(script, band, costs, bonus, earned[::-1].cumsum()[::-1])
        if path := [(int(band[index]), frame, cost) for index, frame, cost in path if frame < _WINDOW]:
            frames[path[0][0] : following], following = -1, path[-1][0] + 1
        for token, frame, cost in path:
            frames[token], paid[token] = start + frame, cost
    return Placing(frames, np.exp(-paid / STEPS_A_NAT) * (frames >= 0))


def onsets(heard: Integers) -> Integers:
    """The frames at which the best path begins a token."""
    return np.flatnonzero((np.diff(heard, prepend=0) != 0) & (heard != 0))


def _anchors(labels: Integers, heard: Integers) -> tuple[list[int], list[int]]:
    """The frames and tokens of the longest chain of runs that are heard in the transcript's order."""
    shares = np.unique(labels, return_counts=True)[1] / max(1, len(labels))
    length = math.ceil(_ANCHOR_BITS / max(1.0, float(-shares @ np.log2(shares))))
    frames, places = onsets(heard), defaultdict(list)
    written, spoken = labels.astype(np.int32), heard[frames].astype(np.int32)
    for token in range(len(written) - length + 1):
        places[written[token : token + length].tobytes()].append(token)
    # Hunt and Szymanski's: for each length of chain, the one that ends earliest in the transcript.
    ends: list[int] = []
    chains: list[_Anchor] = []
    for index in range(len(spoken) - length + 1):
        found = places.get(spoken[index : index + length].tobytes(), ())
        # Of a run that comes very often, only the places near the likeliest one are tried.
        near = max(0, bisect_left(found, index * len(written) // len(spoken)) - _ANCHOR_PLACES // 2)
        for token in reversed(found[near : near + _ANCHOR_PLACES]):
            size = bisect_left(ends, token)
            if ends[size : size + 1] != [token]:
                link = _Anchor(int(frames[index]), token, chains[size - 1] if size else None)
                ends[size : size + 1], chains[size : size + 1] = [token], [link]
    anchors, chain = [], chains[-1] if chains else None
    while chain:
        anchors.append((chain.frame, chain.token))
        chain = chain.earlier
    return [frame for frame, _ in anchors[::-1]], [token for _, token in anchors[::-1]]


def _best_path(
    script: Script, band: Integers, costs: Costs, bonus: int, undoing: Integers
) -> list[tuple[int, int, int]]:
    """Each token on it: its index in the band, its first frame and its least cost.

    The path so far has passed the band's first tokens; `undoing` is the cost of going back to each.
    """
    labels, count = script.labels[band], len(band)
    leaving = np.where(script.ends_line[band], 0, round(_BREAK * bonus)).astype(np.int32)
    joining = np.where(np.roll(script.ends_line, 1)[band], 0, round(_BREAK * bonus)).astype(np.int32)
    token_costs = costs[:, labels]
    blank_costs = np.where(script.before_unknown[band], 0, costs[:, :1]) + np.uint8(_WAITING)
    differs = np.r_[False, labels[1:] != labels[:-1]]
    # The best scores after each frame: in a token, in the blank after it, and outside, before a token.
    within, after, outside = (np.full((len(costs) + 1, count + 1), _NEVER, np.int32) for _ in range(3))
    passed = len(undoing)
    outside[0, :passed], outside[0, passed:] = -undoing - 1, 0
    if passed:
        within[0, passed] = after[0, passed] = 0

    def stepping(frame: int) -> Integers:
        """To each token, from the one before it."""
        return np.maximum(after[frame, :-1], np.where(differs, within[frame, :-1], _NEVER))

    for frame in range(len(costs)):
        entering = np.maximum(stepping(frame), outside[frame, :-1] - joining) + bonus
        within[frame + 1, 1:] = np.maximum(within[frame, 1:], entering) - token_costs[frame]
        after[frame + 1, 1:] = np.maximum(within[frame, 1:], after[frame, 1:]) - blank_costs[frame]
        outside[frame + 1] = outside[frame]
        left = np.maximum(within[frame + 1, 1:], after[frame + 1, 1:]) - leaving
        np.maximum(outside[frame + 1, 1:], np.maximum.accumulate(left), out=outside[frame + 1, 1:])

    # Backwards. Of equal paths, the one that has passed over the least text is taken.
    path, frame = [], len(costs)
    state = max((outside, after, within), key=lambda scores: scores[-1].max())
    column, least = int(state[-1].argmax()), MOST_COST
    while frame:
        score = state[frame, column]
        if state is outside:
            column = int(np.argmax(outside[frame] == score))
            if outside[frame - 1, column] == score:
                frame -= 1
            else:
                state = within if within[frame, column] >= after[frame, column] else after
            continue
        frame -= 1
        if state is after:
            state = within if within[frame, column] >= after[frame, column] else after
            continue
        cost = int(token_costs[frame, column - 1])
        least, score = min(least, cost), score + cost
        if within[frame, column] != score:
            column -= 1
            path.append((column, frame, least))
            came_by_blank, least = after[frame, column] + bonus == score, MOST_COST
            state = (
                after if came_by_blank else within if stepping(frame)[column] + bonus == score else outside
            )
    return path[::-1]
