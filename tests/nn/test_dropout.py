import pytest
import torch

from dragoman.nn.dropout import dropped


@pytest.mark.parametrize("shape", [(300, 200), (3001, 1001)], ids=["one cut", "several cuts"])
def test_the_gradient_has_the_mask_of_the_output(shape):
    x = (torch.rand(shape) + 1).T.requires_grad_()
    output, weights = dropped(x, 0.25), torch.randn(x.shape)
    output.backward(weights)
    kept = output != 0
    assert kept.float().mean() == pytest.approx(0.75, abs=0.01)
    torch.testing.assert_close(output, x * kept / 0.75)
    torch.testing.assert_close(x.grad, weights * kept / 0.75)
