import pytest
import torch

from dragoman.decoding.beam import best_of_rows


@pytest.mark.parametrize("size", [3, 640, 1001, 8015])
@pytest.mark.parametrize("count", [1, 10])
def test_the_best_of_each_row_are_those_of_a_full_sort(size, count):
    torch.manual_seed(size)
    scores = torch.randn(5, size)
    scores[0, -3:] += 9  # past the last whole group
    scores[1, :: max(1, size // 16)] += 9  # all in one group
    scores[2, 2:] = -torch.inf
    scores[3] = 0
    best, columns = best_of_rows(scores, count)
    assert torch.equal(best.sort(descending=True).values, scores.sort(descending=True).values[:, :count])
    assert torch.equal(scores.gather(1, columns), best)
    assert all(len(set(row)) == len(row) for row in columns.tolist())
