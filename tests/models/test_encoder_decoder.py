import dataclasses

import pytest
import torch
import torch.nn.functional as F
from helpers import SCHEMES, batch_of, random_network, random_pairs
from torch.utils._python_dispatch import TorchDispatchMode

from dragoman import InputError
from dragoman.models.output import OutputLayer, smoothing_floor

VARIANTS = [{"positions": scheme} for scheme in SCHEMES] + [
    {"norm": "post", "qk_norm": False, "bias": True, "activation": "gelu"},
    {"positions": "tupe", "decoder_positions": "sinusoidal", "attention": "plain"},
    {"positions": "tupe-r", "cross_positions": True, "tie_embeddings": "none"},
]
PAIRS = random_pairs([(3, 7), (9, 2), (1, 4)])


def gradients(network, batches):
    network.zero_grad()
    sum(network(batch, 0.1).total for batch in batches).backward()
    return {name: parameter.grad.clone() for name, parameter in network.named_parameters()}


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
class TestEveryVariant:
    def test_cached_steps_equal_the_training_pass(self, settings):
        network, batch = random_network(**settings), batch_of(PAIRS)
        state = network.start(network.encode(batch.source, batch.source_lengths))
        pieces = batch.target[:, :-1].split([1, 3, 1, 1, 2], dim=1)
        logits = torch.cat([network.advance(piece, state) for piece in pieces], dim=1)
        losses = F.cross_entropy(logits.mT, batch.target[:, 1:], reduction="none")
        real = torch.arange(losses.shape[1]) < batch.target_lengths[:, None]
        torch.testing.assert_close(losses[real].sum(), network(batch).nll)

    def test_a_batch_gives_the_gradient_of_its_examples_alone(self, settings):
        network = random_network(**settings).train()
        alone = gradients(network, [batch_of([pair]) for pair in PAIRS])
        torch.testing.assert_close(gradients(network, [batch_of(PAIRS)]), alone, atol=1e-4, rtol=1e-4)

    def test_both_stacks_see_word_order(self, settings):
        # With one layer, only positions can tell the order of the tokens before the last.
        network = random_network(**settings, decoder_layers=1)

        def last_logits(source, target):
            batch = batch_of([(source, target)])
            return network.advance(
                batch.target[:, :-1], network.start(network.encode(batch.source, batch.source_lengths))
            )[0, -1]

        usual = last_logits([2, 3, 4], [5, 6, 7])
        assert (usual - last_logits([3, 2, 4], [5, 6, 7])).abs().max() > 1e-3
        assert (usual - last_logits([2, 3, 4], [6, 5, 7])).abs().max() > 1e-3


def test_the_gradient_matches_finite_differences():
    network, batch = random_network(positions="tupe-r").train(), batch_of(PAIRS)
    found = gradients(network, [batch])
    length = sum(gradient.square().sum() for gradient in found.values()).sqrt()
    losses = []
    with torch.no_grad():
        for step in (1e-3, -2e-3):
            for name, parameter in network.named_parameters():
                parameter += step * found[name] / length
            losses.append(network(batch, 0.1).total)
    assert ((losses[0] - losses[1]) / 2e-3).item() == pytest.approx(length.item(), rel=0.01)


def test_padding_never_matters():
    network, batch = random_network(), batch_of(PAIRS)
    padding = torch.arange(batch.source.shape[1]) >= batch.source_lengths[:, None]
    noisy = dataclasses.replace(batch, source=batch.source.masked_fill(padding, 9))
    assert network(noisy).total == network(batch).total


@pytest.mark.parametrize("scheme", ["rotary", "tupe-r"])
def test_fused_attention_equals_plain(scheme):
    batch = batch_of(random_pairs([(70, 80), (5, 3)]))
    fused, plain = (random_network(positions=scheme, attention=kind).train() for kind in ("fused", "plain"))
    torch.testing.assert_close(gradients(fused, [batch]), gradients(plain, [batch]), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("key", ["dropout", "attention_dropout", "activation_dropout", "token_dropout"])
def test_each_dropout_acts_in_training_only(key):
    network, batch = random_network(**{key: 0.3}), batch_of(PAIRS)
    assert network(batch).total == random_network()(batch).total
    assert network.train()(batch).total != network(batch).total


@pytest.mark.parametrize(("tying", "tables"), [("all", 1), ("output", 2), ("none", 3)])
def test_embeddings_are_tied_as_asked(tying, tables):
    assert sum(len(weight) == 20 for weight in random_network(tie_embeddings=tying).parameters()) == tables


@pytest.mark.parametrize("settings", [{"heads": 5}, {"dim": 30}])
def test_impossible_shapes_are_explained(settings):
    with pytest.raises(InputError, match=r"model\.heads"):
        random_network(**settings)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_chunked_loss_equals_torchs_without_forming_all_logits(smoothing):
    class LargestTensor(TorchDispatchMode):
        values = 0

        def __torch_dispatch__(self, function, types, arguments=(), named=None):
            result = function(*arguments, **(named or {}))
            self.values = max(self.values, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    torch.manual_seed(0)
    layer, real = OutputLayer(8, 9000, None), 650
    hidden, targets = torch.randn(672, 8, requires_grad=True), torch.randint(9000, (672,))
    with LargestTensor() as largest:
        loss = layer(hidden, targets, real, smoothing)
        found = torch.autograd.grad(3 * loss.total, [hidden, layer.weight])
    logits = hidden[:real] @ layer.weight.T
    wanted = F.cross_entropy(logits, targets[:real], label_smoothing=smoothing, reduction="sum")
    torch.testing.assert_close(loss.total, wanted)
    torch.testing.assert_close(
        found, torch.autograd.grad(3 * wanted, [hidden, layer.weight]), atol=1e-4, rtol=1e-4
    )
    assert largest.values < logits.numel() / 4
    with torch.no_grad():
        assert layer(hidden, F.pad(logits.argmax(-1), (0, 22)), real, smoothing).correct == real


def test_the_floor_is_the_loss_of_the_smoothed_target_itself():
    target = torch.full((1, 50), 0.1 / 50).index_fill(1, torch.tensor(0), 0.9 + 0.1 / 50)
    assert smoothing_floor(0.1, 50) == pytest.approx(F.cross_entropy(target.log(), target).item())
    assert smoothing_floor(0.0, 50) == 0
