"""Dropout that is cheap on a CPU, where drawing a random number for every value is slow."""

from __future__ import annotations

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_BANK_SIZE = 2**21


@lru_cache(maxsize=4)
def _mask_bank(rate: float, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(_BANK_SIZE, generator=torch.Generator().manual_seed(0)) >= rate
    return (kept / (1 - rate)).to(dtype)


def dropped(x: Tensor, rate: float) -> Tensor:
    """On a CPU, the mask is cut from a fixed bank at a random offset: a large one, in several cuts."""
    if rate == 0:
        return x
    if torch.compiler.is_compiling() or x.device.type != "cpu" or rate == 1 or not x.numel():
        return F.dropout(x, rate)
    bank, longest, cuts = _mask_bank(rate, x.dtype), _BANK_SIZE // 2, []
    for start in range(0, x.numel(), longest):
        size = min(longest, x.numel() - start)
        cuts.append(bank.narrow(0, int(torch.randint(_BANK_SIZE - size, ())), size))
    return x * (cuts[0] if len(cuts) == 1 else torch.cat(cuts)).view(x.shape)


class Dropout(nn.Module):
    def __init__(self, rate: float):
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        return dropped(x, self.rate) if self.training else x
