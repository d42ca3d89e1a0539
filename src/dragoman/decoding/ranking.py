"""The few best of many scores."""

from __future__ import annotations

import torch
from torch import Tensor

_GROUP = 16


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
