import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman.batches.plan import Plan, group_by_size
from dragoman.config.schema import BatchConfig

LENGTHS = st.lists(st.integers(1, 3000), min_size=1, max_size=60).map(np.array)
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def epoch(plan, number):
    return [plan.update(number * plan.updates_per_epoch + index) for index in range(plan.updates_per_epoch)]


@QUICK
@given(
    LENGTHS,
    st.integers(1, 20_000),
    st.sampled_from(["global", "pool", "longest", "none"]),
    st.integers(1, 30),
)
def test_each_epoch_holds_every_example_once_and_needs_no_state(lengths, tokens, sort, pool_size):
    config = BatchConfig(tokens=tokens, sort=sort, pool_size=pool_size)
    plan = Plan(lengths, lengths, config, seed=1)
    for number in (0, 1):
        updates = epoch(plan, number)
        assert sorted(np.concatenate(updates)) == list(range(len(lengths)))
        assert all(len(update) for update in updates)
    assert list(Plan(lengths, lengths, config, seed=1).update(2 * plan.updates_per_epoch - 1)) == list(
        updates[-1]
    )


@QUICK
@given(LENGTHS, st.integers(1, 8000))
def test_groups_stay_within_the_limit_and_lose_nothing(sizes, limit):
    groups = group_by_size(np.arange(len(sizes)), sizes, limit)
    assert sorted(np.concatenate(groups)) == list(range(len(sizes)))
    assert all(len(group) == 1 or len(group) * sizes[group].max() <= limit for group in groups)


def test_updates_hold_the_tokens_asked_for_and_sorting_saves_padding():
    lengths = np.random.default_rng(0).integers(3, 50, 20_000)
    padding = {}
    for sort in ("global", "pool", "longest", "none"):
        plan = Plan(lengths, lengths, BatchConfig(tokens=1000, sort=sort, pool_size=500), seed=1)
        updates = epoch(plan, 0)
        assert [lengths[update].sum() for update in updates] == pytest.approx([1000] * len(updates), abs=52)
        padding[sort] = sum(len(update) * lengths[update].max() for update in updates) / lengths.sum() - 1
    assert padding["global"] < 0.01 < padding["pool"] < 0.1 < 0.5 < padding["longest"] < 0.8 * padding["none"]


def test_the_order_changes_with_the_epoch_and_the_seed():
    lengths = np.random.default_rng(0).integers(3, 50, 2000)
    one, other = (Plan(lengths, lengths, BatchConfig(tokens=500), seed) for seed in (1, 2))
    assert len({tuple(update) for update in (epoch(one, 0)[0], epoch(one, 1)[0], epoch(other, 0)[0])}) == 3
