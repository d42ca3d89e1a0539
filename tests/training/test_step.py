from types import SimpleNamespace

import pytest
import torch
from helpers import batch_of, random_network, random_pairs

from dragoman.config.schema import BudgetConfig, OptimizerConfig, ScheduleConfig
from dragoman.training.optimizer import Optimizer, orthogonalise
from dragoman.training.schedule import lr_factor, share_spent
from dragoman.training.state import Phase
from dragoman.training.step import MicroBatch, Step

BATCH = batch_of(random_pairs([(4, 2), (30, 50)]))


def run_step(network, batches, position=0, scale=1.0, dtype=torch.float32):
    task = SimpleNamespace(model=network.train(), loss=lambda batch: network(batch, 0.1))
    step = Step(task, torch.device("cpu"), dtype)
    metrics = step.run(MicroBatch.of_update(batches, 1, position), scale)
    return step, metrics, torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


def test_targets_of_2_and_50_tokens_give_one_gradient_however_they_are_split():
    network = random_network()
    _, whole_metrics, whole = run_step(network, [BATCH])
    _, split_metrics, split = run_step(network, BATCH.halves())
    assert (whole - split).norm() < 1e-5 * whole.norm()
    assert split_metrics.loss == pytest.approx(whole_metrics.loss)
    assert whole_metrics.tokens == 54
    assert whole_metrics.grad_norm == pytest.approx(whole.norm().item(), rel=1e-5)


@pytest.mark.parametrize(("dtype", "scale"), [(torch.bfloat16, 1.0), (torch.float16, 1024.0)])
def test_low_precision_gives_nearly_the_fp32_gradient(dtype, scale):
    network = random_network()
    exact, low = run_step(network, [BATCH])[2], run_step(network, [BATCH], scale=scale, dtype=dtype)[2]
    assert 0 < (exact - low).norm() < 0.1 * exact.norm()


def test_dropout_is_a_function_of_the_position():
    network = random_network(dropout=0.2, attention_dropout=0.2)
    first, other, again = (run_step(network, [BATCH], position)[2] for position in (5, 6, 5))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_clipping_bounds_the_norm():
    network = random_network()
    step, metrics, _ = run_step(network, [BATCH])
    step.clip(metrics, 0.01)
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in network.parameters()])
    assert norm.item() == pytest.approx(0.01)


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_the_optimisers_agree_with_torchs(name):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Linear(8, 24, bias=False) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    start = ours.weight.detach().clone()
    optimizer = Optimizer(torch.nn.Sequential(ours), OptimizerConfig(name=name, weight_decay=0.1))
    if name == "adamw":
        reference = torch.optim.AdamW(theirs.parameters(), 0.01, (0.9, 0.98), 1e-9, weight_decay=0.1)
    else:
        reference = torch.optim.Muon(theirs.parameters(), 0.01, weight_decay=0.1)
    for _ in range(5):
        ours.weight.grad = torch.randn(24, 8)
        theirs.weight.grad = ours.weight.grad.clone()
        optimizer.step(0.01)
        reference.step()
    # Torch's Muon iterates in bf16.
    assert (ours.weight - theirs.weight).norm() < (0.05 if name == "muon" else 1e-4) * (
        ours.weight - start
    ).norm()


def test_orthogonalising_brings_singular_values_near_one():
    values = torch.linalg.svdvals(orthogonalise(100 * torch.randn(3, 40, 16), torch.float32))
    assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(48, 16), (16, 16), (16, 48)])
def test_quick_orthogonalising_keeps_the_directions_and_evens_their_sizes(shape, dtype):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    spread = left * torch.logspace(0, -2, 16) @ right
    even, still = orthogonalise(torch.stack([1e-4 * spread, torch.zeros(shape)]), dtype, quick=True)
    sizes = left.T @ even @ right.T
    assert 0.55 < sizes.diag().min() < sizes.diag().max() < 1.45
    assert (sizes - sizes.diag().diag()).abs().max() < (1e-3 if dtype == torch.float32 else 0.35)
    assert not still.any()


def test_noam_is_the_published_formula():
    config, phase = ScheduleConfig(name="noam", warmup_steps=8000), Phase(budget=BudgetConfig(steps=10))
    for t in (1, 4000, 8000, 50_000):
        peak = 2 * 512**-0.5 * 8000**-0.5
        assert peak * lr_factor(config, phase, t - 1, 0.0) == pytest.approx(
            2 * 512**-0.5 * min(t**-0.5, t * 8000**-1.5)
        )


def test_linear_decay_warms_up_holds_and_falls_to_zero():
    config, phase = ScheduleConfig(warmup_steps=10, decay_share=0.5), Phase(budget=BudgetConfig(epochs=2))
    shares = [
        lr_factor(config, phase, step, share_spent(phase, 50, step, 0, 0)) for step in (0, 9, 50, 75, 100)
    ]
    assert shares == pytest.approx([0.1, 1, 1, 0.5, 0])


def test_a_time_budget_leaves_room_for_the_end():
    phase = Phase(budget=BudgetConfig(minutes=2), first_second=10)
    assert [share_spent(phase, 50, 0, seconds, reserve=10) for seconds in (10, 60, 110)] == [0, 0.5, 1]


def test_the_embeddings_share_slows_them_alone():
    def moves(share):
        network = random_network()
        before = {name: each.detach().clone() for name, each in network.named_parameters()}
        run_step(network, [BATCH])
        Optimizer(network, OptimizerConfig(embedding_lr_share=share)).step(0.01)
        return {name: (each - before[name]).norm().item() for name, each in network.named_parameters()}

    usual = moves(1.0)
    assert moves(0.25) == pytest.approx(
        {name: usual[name] / (4 if "embedding" in name else 1) for name in usual}, rel=1e-3
    )
