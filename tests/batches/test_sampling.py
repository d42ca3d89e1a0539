import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_run, last_weights

from dragoman.batches.sampling import TokenSampler
from dragoman.models.output import OutputLayer

TEXTS = [np.random.default_rng(0).zipf(1.3, 20_000) % 3000]
SAMPLED = {"loss.sampled_tokens": 20, "tokenizer.size": 900, "batch.tokens": 150}


def test_a_sample_stands_for_the_whole_vocabulary():
    sampler, weights = TokenSampler(TEXTS, 3000, 200, seed=1), torch.rand(3000)
    samples = [sampler.sample(position, [[7, 2999], [1500]]) for position in range(300)]
    for ids, corrections in samples:
        assert len(ids) == 256
        assert corrections[np.isin(ids, [7, 1500, 2999])].tolist() == [0, 0, 0]
    estimate = np.mean([weights[ids] @ corrections.exp() for ids, corrections in samples])
    assert estimate == pytest.approx(weights.sum().item(), rel=0.02)
    assert torch.equal(sampler.sample(5, [[1500, 7, 2999]]).ids, samples[5].ids)
    assert TokenSampler(TEXTS, 3000, 2000, seed=1).sample(0, [[7]]) is None


def test_the_loss_is_that_of_the_corrected_logits():
    layer, hidden = OutputLayer(8, 3000, None), torch.randn(40, 8, requires_grad=True)
    targets = torch.randint(3000, (40,))
    ids, corrections = sampled = TokenSampler(TEXTS, 3000, 200, seed=1).sample(0, [targets.numpy()])
    logits, places = (
        (hidden @ layer.weight.T)[:, ids] + corrections,
        [ids.tolist().index(each) for each in targets],
    )
    wanted = F.cross_entropy(logits, torch.tensor(places), label_smoothing=0.1, reduction="sum")
    found = layer(hidden, targets, 40, 0.1, sampled).total
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, [hidden, layer.weight]) for each in (found, wanted))
    )


def test_training_does_not_depend_on_how_an_update_is_split(train):
    settings = SAMPLED | {"model.dropout": 0, "optimizer.name": "adamw", "optimizer.eps": 1e-4}
    changes = [{}, {"batch.micro_examples": 2}, {"loss.sampled_tokens": 0}]
    whole, split, exact = (
        last_weights(train(f"run{n}", settings | each, steps=4))["target_embedding.weight"]
        for n, each in enumerate(changes)
    )
    assert 100 * (whole - split).norm() < (whole - exact).norm()


def test_it_resumes_bit_for_bit(train, interrupt_at):
    unbroken = train("unbroken", SAMPLED, steps=6)
    interrupt_at(3)
    with pytest.raises(KeyboardInterrupt):
        train("broken", SAMPLED, steps=6)
    assert_same_run(unbroken, train("broken", SAMPLED, steps=6))
