"""AdamW, alone or with Muon for the matrices inside the layers."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from dragoman.config.schema import OptimizerConfig
from dragoman.training.orthogonal import orthogonalise

# Beside Muon, embeddings, gains and biases learn by Adam at this share of the rate.
_ADAM_SHARE = 0.5


class Muon:
    """Unlike torch's, works on all matrices of one shape at once, and in fp32 where bf16 is slow."""

    def __init__(self, matrices: dict[str, nn.Parameter], config: OptimizerConfig, dtype: torch.dtype):
        self._config, self._dtype = config, dtype
        self.momentum = {name: torch.zeros_like(matrix) for name, matrix in matrices.items()}
        self._by_shape: dict[torch.Size, list[tuple[nn.Parameter, Tensor]]] = defaultdict(list)
        for name, matrix in matrices.items():
            self._by_shape[matrix.shape].append((matrix, self.momentum[name]))

    @torch.no_grad()
    def step(self, rate: float) -> None:
        beta = self._config.momentum
        for (rows, columns), group in self._by_shape.items():
            directions = group[0][0].new_empty(len(group), rows, columns)
            for (matrix, momentum), direction in zip(group, directions, strict=True):
                gradient = torch.zeros_like(matrix) if matrix.grad is None else matrix.grad
                torch.lerp(gradient, momentum.lerp_(gradient, 1 - beta), beta, out=direction)
            updates = orthogonalise(directions, self._dtype, quick=self._config.quick_muon)
            for (matrix, _), update in zip(group, updates, strict=True):
                matrix.mul_(1 - rate * self._config.weight_decay)
                matrix.sub_(update, alpha=rate * max(1.0, rows / columns) ** 0.5)


class AdamW:
    """Calls torch's fused kernel directly: its optimiser classes take two seconds to import."""

    def __init__(self, parameters: dict[str, nn.Parameter], config: OptimizerConfig):
        self._parameters, self._config = parameters, config
        self.mean = {name: torch.zeros_like(value) for name, value in parameters.items()}
        self.square = {name: torch.zeros_like(value) for name, value in parameters.items()}
        self.steps = {name: value.new_zeros(()) for name, value in parameters.items()}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        gradients = {name: value.grad for name, value in self._parameters.items() if value.grad is not None}
        # Gains and biases are not decayed.
        for decayed in (True, False):
            names = [name for name, gradient in gradients.items() if (gradient.ndim > 1) == decayed]
            adamw(
                [self._parameters[name] for name in names],
                [gradients[name] for name in names],
                [self.mean[name] for name in names],
                [self.square[name] for name in names],
                [],
                [self.steps[name] for name in names],
                fused=True,
                amsgrad=False,
                maximize=False,
                beta1=self._config.betas[0],
                beta2=self._config.betas[1],
                eps=self._config.eps,
                lr=rate,
                weight_decay=self._config.weight_decay if decayed else 0.0,
            )


class Optimizer:
    """Takes the rate at each step, and stores its state as named tensors."""

    def __init__(self, model: nn.Module, config: OptimizerConfig, muon_dtype: torch.dtype = torch.float32):
        parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
        linear = {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, nn.Linear)}
        matrices = {
            name: value for name, value in parameters.items() if config.name == "muon" and name in linear
        }
        self._muon = Muon(matrices, config, muon_dtype)
        self._adam = AdamW(
            {name: value for name, value in parameters.items() if name not in matrices}, config
        )
        self._adam_share = _ADAM_SHARE if config.name == "muon" else 1.0

    def step(self, rate: float) -> None:
        self._adam.step(rate * self._adam_share)
        self._muon.step(rate)

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        adam = self._adam
        kinds = {
            "momentum": self._muon.momentum,
            "mean": adam.mean,
            "square": adam.square,
            "steps": adam.steps,
        }
        return {
            f"{name}.{kind}": tensor for kind, tensors in kinds.items() for name, tensor in tensors.items()
        }
