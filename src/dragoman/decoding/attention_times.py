"""When each token was spoken, from where a decoder looked as it wrote it."""

from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from dragoman.decoding.hypotheses import Span

_SMOOTHING_FRAMES = 7
_LONG_TOKEN_FRAMES, _LONGEST_TOKEN_FRAMES = 30, 50


def attention_peaks(logits: Tensor) -> list[int]:
    """From `[heads, tokens, frames]`: the frame around which each token looked most."""
    weights = logits.float().softmax(-1).mean(0)
    return F.avg_pool1d(weights, _SMOOTHING_FRAMES, 1, _SMOOTHING_FRAMES // 2).argmax(-1).tolist()


def attended_spans(
    logits: Tensor, probabilities: list[float], is_loud: NDArray[np.bool_], is_speech: bool
) -> list[Span] | None:
    """From `[heads, tokens + 1, frames]`; the last row wrote the end token. None if there are too few frames.

    The frames are shared out among the rows in order, so that the most attention falls on them. A token's
    span is then cut down to the part that holds sound and, if that `is_speech`, to a possible length.
    """
    rows, frames = logits.shape[1:]
    if frames < rows:
        return None
    weights = logits.float().softmax(-1)
    attention = weights.mean(0).cpu().numpy()
    # What counts is which row looks at a frame most, not how much it is looked at.
    weights -= weights.mean(1, True)
    weights /= weights.square().mean(1, True).sqrt() + 1e-12
    padded = F.pad(weights, (_SMOOTHING_FRAMES // 2,) * 2, "replicate")
    scores = torch.stack(list(map(_running_median, padded))).mean(0).double().cpu().numpy()

    sums = np.pad(scores.cumsum(1), ((0, 0), (1, 0)))
    # `best[row, stop]` is the score of the rows before this one, if they take the frames before `stop`.
    best = np.full((rows + 1, frames + 1), -np.inf)
    best[0, 0] = 0
    for row in range(rows):
        best[row + 1, 1:] = sums[row, 1:] + np.maximum.accumulate(best[row] - sums[row])[:-1]
    cuts = [frames]
    for row in reversed(range(rows)):
        cuts.insert(0, int(np.argmax((best[row] - sums[row])[: cuts[0]])))

    spans: list[Span] = []
    for row, (start, stop, probability) in enumerate(zip(cuts, cuts[1:], probabilities, strict=False)):
        if is_speech and stop - start > _LONGEST_TOKEN_FRAMES:
            # The rest is a pause, music, or speech that the decoder has passed over.
            looks = attention[row, start:stop] * is_loud[start:stop]
            start += int(np.convolve(looks, np.ones(_LONG_TOKEN_FRAMES), "valid").argmax())
            stop = start + _LONG_TOKEN_FRAMES
        loud = start + np.flatnonzero(is_loud[start:stop])
        # Punctuation tends to take a pause, and so gets no time.
        silent = spans[-1].stop if spans else stop
        first, last = (int(loud[0]), int(loud[-1]) + 1) if len(loud) else (silent, silent)
        spans.append(Span(first, last, probability))
    return spans


def _running_median(x: Tensor) -> Tensor:
    """By dropping the largest of each window until the median is on top, which is far quicker than a sort."""
    shifted = list(x.unfold(-1, _SMOOTHING_FRAMES, 1).unbind(-1))
    for _ in range(_SMOOTHING_FRAMES // 2):
        top = shifted.pop()
        for index, each in enumerate(shifted):
            shifted[index], top = torch.minimum(top, each), torch.maximum(top, each)
    return reduce(torch.maximum, shifted)
