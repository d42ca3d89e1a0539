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
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    if on_gpu := device.type == "cuda":
        before = cuda.matmul.allow_tf32, cudnn.allow_tf32, cuda.cudnn_sdp_enabled()
        cuda.matmul.allow_tf32 = cudnn.allow_tf32 = config.tf32
        # cuDNN's attention builds a plan for each new shape, and nearly every batch has one.
        cuda.enable_cudnn_sdp(False)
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
        if on_gpu:
            cuda.matmul.allow_tf32, cudnn.allow_tf32 = before[:2]
            cuda.enable_cudnn_sdp(before[2])


@contextmanager
def uncompiled(model: nn.Module) -> Iterator[None]:
    """Compiled code would pass over hooks, and be compiled anew for each shape of a search."""
    if any(module._compiled_call_impl for module in model.modules()):
        with torch.compiler.set_stance("force_eager"):
            yield
    else:
        yield
