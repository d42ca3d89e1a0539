import math

import pytest
import torch
from helpers import SCHEMES, SHAPE

from dragoman.config.schema import ModelConfig
from dragoman.nn.dropout import Dropout
from dragoman.nn.packing import Packing
from dragoman.nn.positions import build_positions, content_scale, distance_buckets, rotate, sinusoids

CPU = torch.device("cpu")


def terms(scheme, width, start=0, causal=False):
    torch.manual_seed(0)
    module = build_positions(scheme, ModelConfig(**SHAPE), causal)
    return module, module(Packing.dense(1, width, start, CPU))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_positions_are_computed_in_fp32_under_bf16(scheme):
    _, exact = terms(scheme, 260)
    with torch.autocast("cpu", torch.bfloat16):
        _, low = terms(scheme, 260)
    for name, value in vars(exact).items():
        if value is not None:
            assert torch.equal(getattr(low, name), value)
            rows = value[0] if name == "bias" else value
            assert not torch.equal(rows[256], rows[257])


def test_sinusoids_follow_the_paper():
    table = sinusoids(Packing.dense(1, 10, 0, CPU), 8)
    assert table[7, 2].item() == pytest.approx(math.sin(7 / 10_000 ** (2 / 8)), abs=1e-6)
    assert table[7, 3].item() == pytest.approx(math.cos(7 / 10_000 ** (2 / 8)), abs=1e-6)


def test_rotary_products_depend_on_the_signed_distance_only():
    rotation = terms("rotary", 12)[1].rotation
    query, key = (rotate(torch.randn(1, 1, 16).repeat(12, 1, 1), rotation)[:, 0] for _ in range(2))
    products = query @ key.T
    torch.testing.assert_close(products[0, 3], products[8, 11])
    assert abs(products[0, 3] - products[3, 0]) > 1e-3


def test_buckets_are_those_of_t5():
    offsets = torch.tensor([0, -1, 1, -7, -8, -12, -16, 20, -127, -500, 500])
    assert distance_buckets(offsets, causal=False).tolist() == [0, 1, 17, 7, 8, 9, 10, 26, 15, 15, 31]
    assert distance_buckets(offsets, causal=True).tolist() == [0, 1, 0, 7, 8, 12, 16, 0, 31, 31, 0]


def test_tupe_r_follows_the_formula():
    module, found = terms("tupe-r", 6)
    head, i, j, width = 1, 2, 5, 16
    query, key = (
        (projection.weight @ module.norm(module.table.weight[position]))[head * width :]
        for projection, position in ((module.query, i), (module.key, j))
    )
    relative = module.relative.table.weight[16 + j - i, head]
    torch.testing.assert_close(found.bias[head, i, j], query @ key / math.sqrt(2 * width) + relative)
    assert found.added is None
    assert content_scale("tupe-r", ModelConfig(head_dim=width)) == pytest.approx(1 / math.sqrt(2 * width))


@pytest.mark.parametrize("rows", [200, 5000])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed(rows):
    dropout, ones = Dropout(0.3), torch.ones(rows, 500)
    torch.manual_seed(1)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.09, abs=0.01)
    torch.manual_seed(1)
    assert torch.equal(dropout(ones), first)
    assert torch.equal(dropout.eval()(ones), ones)
