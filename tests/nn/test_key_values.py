from copy import copy

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman.nn.attention import KeyValues

ACTIONS = st.tuples(st.sampled_from(["step", "step", "two", "select", "undo", "copy"]), st.integers(0, 9))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(ACTIONS, max_size=30))
def test_caches_and_their_copies_hold_what_plain_joining_would(actions):
    first = torch.randn(3, 2, 1, 4)
    caches, expected = [KeyValues(first, -first)], [first]
    for action, number in actions:
        index = number % len(caches)
        cache, held = caches[index], expected[index]
        if action == "copy":
            caches.append(copy(cache))
            expected.append(held)
        elif action == "select":
            rows = torch.tensor([number % 3, 0, 2])
            cache.select(rows)
            expected[index] = held[rows]
        elif action == "undo":
            cache.keep(0, -1)
            expected[index] = held[:, :, :-1]
        else:
            more = torch.randn(3, 2, 1 + (action == "two"), 4)
            cache.extend(more, -more)
            expected[index] = torch.cat([held, more], 2)
    for cache, held in zip(caches, expected, strict=True):
        assert torch.equal(cache.keys, held) and torch.equal(cache.values, -held)
