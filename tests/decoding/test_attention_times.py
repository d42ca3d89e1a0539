import torch

from dragoman.decoding.attention_times import _running_median


def test_the_running_median_is_torchs():
    x = torch.randn(5, 200, generator=torch.Generator().manual_seed(0)).round(decimals=1)
    assert torch.equal(_running_median(x), x.unfold(-1, 7, 1).median(-1).values)
