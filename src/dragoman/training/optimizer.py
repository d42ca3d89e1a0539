"""AdamW, alone or with Muon for the matrices inside the layers; and which parameters they leave alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from dragoman.config.schema import OptimizerConfig
from dragoman.errors import InputError
from dragoman.training.state import NewRows

# Beside Muon, embeddings, gains and biases learn by Adam at this share of the learning rate.
_ADAM_LR_FACTOR = 0.5
# The coefficients of Newton-Schulz steps.
_FIVE_STEPS = ((3.4445, -4.7750, 2.0315),) * 5  # Jordan et al. 2024
# Each is the minimax fit to 1 on what the last one left. Together they take [0.008, 1] to [0.63, 1.37].
_THREE_STEPS = ((7.2374, -19.6197, 13.7868), (4.0143, -3.4068, 0.7517), (2.8383, -2.049, 0.4333))
_TINY = 1e-12
_PARTS = {
    "embeddings": ("*_embedding", "output", "*.positions"),
    "encoder": ("front_end", "encoder"),
}


class Optimizer:
    """Takes the learning rate at each step, and stores its state as named tensors."""

    def __init__(
        self,
        model: nn.Module,
        config: OptimizerConfig,
        muon_dtype: torch.dtype = torch.float32,
        new_rows: Mapping[str, NewRows] = {},
    ):
        parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
        linear = {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, nn.Linear)}
        matrices = {
            name: value for name, value in parameters.items() if config.name == "muon" and name in linear
        }
        self._muon = Muon(matrices, config, muon_dtype)
        self._adam = AdamW(
            {name: value for name, value in parameters.items() if name not in matrices}, config
        )
        self._adam_lr_factor = _ADAM_LR_FACTOR if config.name == "muon" else 1.0
        self._rows = [
            RowAdamW(model.get_parameter(name), name, rows, config) for name, rows in new_rows.items()
        ]

    def step(self, lr: float) -> None:
        for rows in self._rows:
            rows.step(lr)
        self._adam.step(lr * self._adam_lr_factor)
        self._muon.step(lr)

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        kinds = [("momentum", self._muon.momentum)]
        for adam in (self._adam, *self._rows):
            kinds += [("mean", adam.mean), ("square", adam.square), ("steps", adam.steps)]
        return {f"{name}.{kind}": tensor for kind, tensors in kinds for name, tensor in tensors.items()}


class AdamW:
    """Calls torch's fused kernel directly: its optimiser classes take two seconds to import."""

    def __init__(self, parameters: dict[str, nn.Parameter], config: OptimizerConfig):
        self._parameters, self._config = parameters, config
        self.mean = {name: torch.zeros_like(value) for name, value in parameters.items()}
        self.square = {name: torch.zeros_like(value) for name, value in parameters.items()}
        self.steps = {name: value.new_zeros(()) for name, value in parameters.items()}

    @torch.no_grad()
    def step(self, lr: float) -> None:
        gradients = {name: value.grad for name, value in self._parameters.items() if value.grad is not None}
        # Gains and biases are not decayed.
        groups = defaultdict[tuple[bool, float], list[str]](list)
        for name, gradient in gradients.items():
            is_embedding = name.endswith("_embedding.weight") or name == "output.weight"
            groups[gradient.ndim > 1, self._config.embedding_lr_share if is_embedding else 1.0].append(name)
        for (decayed, share), names in groups.items():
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
                lr=lr * share,
                weight_decay=self._config.weight_decay if decayed else 0.0,
            )


class RowAdamW(AdamW):
    """Trains a table's new rows at a rate of their own, also where the rest of it is frozen."""

    def __init__(self, table: nn.Parameter, name: str, rows: NewRows, config: OptimizerConfig):
        self._table, self._rows = table, rows
        self._view = nn.Parameter(table.detach()[rows.start : rows.stop])
        super().__init__({f"{name}.new_rows": self._view}, config.model_copy(update={"weight_decay": 0.0}))
        if not table.requires_grad:
            table.requires_grad_().register_post_accumulate_grad_hook(self._forget_old_rows)

    def step(self, lr: float) -> None:
        if (gradient := self._table.grad) is not None:
            self._view.grad = gradient[self._rows.start : self._rows.stop]
            super().step(lr * self._rows.lr_factor)
            self._view.grad = None

    def _forget_old_rows(self, table: Tensor) -> None:
        """Or they would count in the gradient's norm."""
        assert table.grad is not None
        table.grad[: self._rows.start] = table.grad[self._rows.stop :] = 0


class Muon:
    """Unlike torch's, works on all matrices of one shape at once, and in fp32 where bf16 is slow."""

    def __init__(self, matrices: dict[str, nn.Parameter], config: OptimizerConfig, dtype: torch.dtype):
        self._config, self._dtype = config, dtype
        self.momentum = {name: torch.zeros_like(matrix) for name, matrix in matrices.items()}
        self._by_shape: dict[torch.Size, list[tuple[nn.Parameter, Tensor]]] = defaultdict(list)
        for name, matrix in matrices.items():
            self._by_shape[matrix.shape].append((matrix, self.momentum[name]))

    @torch.no_grad()
    def step(self, lr: float) -> None:
        beta = self._config.momentum
        for (rows, columns), group in self._by_shape.items():
            directions = group[0][0].new_empty(len(group), rows, columns)
            for (matrix, momentum), direction in zip(group, directions, strict=True):
                gradient = torch.zeros_like(matrix) if matrix.grad is None else matrix.grad
                torch.lerp(gradient, momentum.lerp_(gradient, 1 - beta), beta, out=direction)
            updates = orthogonalise(directions, self._dtype, quick=self._config.quick_muon)
            for (matrix, _), update in zip(group, updates, strict=True):
                matrix.mul_(1 - lr * self._config.weight_decay)
                matrix.sub_(update, alpha=lr * max(1.0, rows / columns) ** 0.5)


def orthogonalise(matrices: Tensor, dtype: torch.dtype, *, quick: bool = False) -> Tensor:
    """Of `[count, rows, columns]`, in five steps. Three quick ones leave the values further from 1."""
    tall = matrices.shape[1] > matrices.shape[2]

    def gram_of(x: Tensor) -> Tensor:
        return x.mT @ x if tall else x @ x.mT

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
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, x, factor, beta=a) if tall else torch.baddbmm(x, factor, x, beta=a)
    return x.float()


def _three_steps_as_one(gram: Tensor) -> Tensor:
    """The product of the steps' factors, from small square products alone. In bf16 this would blow up."""
    factors: list[Tensor] = []
    for a, b, c in _THREE_STEPS:
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    return factors[0] @ factors[1] @ factors[2]


def freeze(model: nn.Module, names: Sequence[str]) -> None:
    """A name is `none`, one of `_PARTS`, or a module's path, in which `*` stands for any text."""
    paths = dict(model.named_parameters(remove_duplicate=False))
    for name in (name for name in names if name != "none"):
        patterns = _PARTS.get(name, (name,))
        found = [
            value
            for path, value in paths.items()
            if any(fnmatchcase(f"{path}.", f"{each}.*") for each in patterns)
        ]
        if not found:
            raise InputError(
                f"freeze: the model has no part {name!r}; give embeddings, encoder, decoder, "
                "or a path such as decoder.layers.0"
            )
        for parameter in found:
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in paths.values()):
        raise InputError("freeze leaves nothing to train")
