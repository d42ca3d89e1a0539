"""How a run computes: its number format, the modules that stay in fp32, and compiling."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from dragoman.config.schema import ComputeConfig
from dragoman.errors import TrainingError
from dragoman.nn.transformer import Stack

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
FP16_LIMIT = 65_504.0


def run_in_fp32(model: nn.Module, paths: Collection[str], device: torch.device) -> None:
    """Make exactly these modules ignore autocast."""
    for path, module in model.named_modules():
        vars(module).pop("forward", None)
        if path in paths:
            vars(module)["forward"] = partial(_call_in_fp32, module.forward, device.type)


def _call_in_fp32(
    forward: Callable[..., object], device_type: str, *arguments: object, **named: object
) -> object:
    with torch.autocast(device_type, enabled=False):
        return forward(*map(_widen, arguments), **{name: _widen(value) for name, value in named.items()})


def _widen(value: object) -> object:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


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
