"""Dropout that is cheap on a CPU, where drawing a random number for every value is slow."""

from functools import lru_cache
from typing import Any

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
    return x * cuts[0].view(x.shape) if len(cuts) == 1 else _Masked.apply(x, cuts)


class _Masked(torch.autograd.Function):
    """Multiplies by a mask's cuts where they lie. Joined, they would be kept for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cuts: list[Tensor]) -> Tensor:
        ctx.cuts = cuts
        masked, size = x.new_empty(x.shape), len(cuts[0])
        for part, cut, out in zip(x.flatten().split(size), cuts, masked.view(-1).split(size), strict=True):
            torch.mul(part, cut, out=out)
        return masked

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Masked.apply(gradient, ctx.cuts), None


class Dropout(nn.Module):
    def __init__(self, rate: float):
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        return dropped(x, self.rate) if self.training else x
