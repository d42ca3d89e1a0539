"""The recipe's `compute` section: TF32, compiled layers, and activations that are computed again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from dragoman.config.schema import ComputeConfig
from dragoman.errors import TrainingError
from dragoman.nn.transformer import Stack


@contextmanager
def accelerated(model: nn.Module, config: ComputeConfig, device: torch.device) -> Iterator[None]:
    for stack in (module for module in model.modules() if isinstance(module, Stack)):
        stack.recomputes = config.checkpoint_activations
        # Layer by layer: they share their code, and the packing around them depends on the data.
        for layer in stack.layers if config.compile else ():
            layer.compile(dynamic=True)
    before = torch.backends.cuda.matmul.fp32_precision
    if device.type == "cuda":
        torch.backends.cuda.matmul.fp32_precision = "tf32" if config.tf32 else "ieee"
    try:
        yield
    except RuntimeError as error:
        if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            raise
        reason = str(error).strip().partition("\n")[0]
        raise TrainingError(
            f"Compiling failed ({reason}). Resume with --set compute.compile=false."
        ) from error
    finally:
        if device.type == "cuda":
            torch.backends.cuda.matmul.fp32_precision = before


@contextmanager
def uncompiled(model: nn.Module) -> Iterator[None]:
    """Compiled code would pass over hooks, and be compiled anew for each shape of a search."""
    if any(module._compiled_call_impl for module in model.modules()):
        with torch.compiler.set_stance("force_eager"):
            yield
    else:
        yield
