import pytest
import torch
import torch.nn.functional as F

from dragoman.nn import linear

pytestmark = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_onednn(monkeypatch):
    monkeypatch.setattr(linear, "_onednn_is_quicker", lambda: True)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("layout", ["rows", "grid", "strided", "transposed"])
def test_both_libraries_give_one_result(layout, bias):
    grid = torch.randn(6, 50, 128)
    x = {"rows": grid.flatten(0, 1), "grid": grid, "strided": grid[:, 7:], "transposed": grid.transpose(0, 1)}
    layer = linear.Linear(128, 300, bias)
    with torch.no_grad():
        torch.testing.assert_close(layer(x[layout]), F.linear(x[layout], layer.weight, layer.bias))


def test_gradients_and_autocast_are_as_torch_has_them():
    layer, x = linear.Linear(128, 300), torch.randn(300, 128)
    layer(x).sum().backward()
    torch.testing.assert_close(layer.weight.grad, x.sum(0).expand(300, -1), atol=1e-4, rtol=1e-4)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
