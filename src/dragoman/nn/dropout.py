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


class Dropout(nn.Module):
    """On a CPU, cuts each mask from a fixed bank at a random offset."""

    def __init__(self, rate: float):
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if (
            torch.compiler.is_compiling()
            or x.device.type != "cpu"
            or x.numel() > _BANK_SIZE // 2
            or self.rate == 1
        ):
            return F.dropout(x, self.rate)
        offset = int(torch.randint(_BANK_SIZE - x.numel(), ()))
        return x * _mask_bank(self.rate, x.dtype)[offset : offset + x.numel()].view(x.shape)
