"""Moves the singular values of matrices near to 1, by Newton-Schulz steps. Each is an odd quintic."""

from __future__ import annotations

import torch
from torch import Tensor

_FIVE_STEPS = ((3.4445, -4.7750, 2.0315),) * 5  # Jordan et al. 2024
# Each is the minimax fit to 1 on what the last one left. Together they take [0.008, 1] to [0.63, 1.37].
_THREE_STEPS = ((7.2374, -19.6197, 13.7868), (4.0143, -3.4068, 0.7517), (2.8383, -2.049, 0.4333))
_TINY = 1e-12


def orthogonalise(matrices: Tensor, dtype: torch.dtype, *, quick: bool = False) -> Tensor:
    """Of `[count, rows, columns]`, in five steps. Three quick ones leave the values further from 1."""
    tall = matrices.shape[1] > matrices.shape[2]

    def gram_of(x: Tensor) -> Tensor:
        return x.mT @ x if tall else x @ x.mT

    def stepped(x: Tensor, factor: Tensor, own_share: float) -> Tensor:
        return torch.baddbmm(x, *((x, factor) if tall else (factor, x)), beta=own_share)

    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + _TINY)).to(dtype)
    gram = gram_of(x)
    if quick:
        # A closer bound on the largest value, which leaves the small ones less far to go.
        bound = gram.norm(dim=(1, 2), keepdim=True) + _TINY
        x, gram = x.mul_(bound.rsqrt()), gram.div_(bound)
        if dtype == torch.float32 and x.shape[1] != x.shape[2]:
            whole = _three_steps_as_one(gram)
            return x @ whole if tall else whole @ x
    for number, (a, b, c) in enumerate(_THREE_STEPS if quick else _FIVE_STEPS):
        gram = gram_of(x) if number else gram
        x = stepped(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), a)
    return x.float()


def _three_steps_as_one(gram: Tensor) -> Tensor:
    """The product of the steps' factors, from small square products alone. In bf16 this would blow up."""
    factors: list[Tensor] = []
    for a, b, c in _THREE_STEPS:
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    return factors[0] @ factors[1] @ factors[2]
