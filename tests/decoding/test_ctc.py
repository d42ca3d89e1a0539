import itertools
import math
from collections import defaultdict

import pytest
import torch
import torch.nn.functional as F

from dragoman.decoding.beam import BeamSearch
from dragoman.decoding.ctc import CtcPrefixScorer, align, best_path

BOS, EOS, BLANK = 0, 1, 4
LABELS = (2, 3)


def posteriors(frames, seed=0, sharpness=2.0, vocabulary=BLANK):
    logits = sharpness * torch.randn(frames, vocabulary + 1, generator=torch.Generator().manual_seed(seed))
    logits[:, [BOS, EOS]] = -torch.inf
    return logits.log_softmax(-1)


def paths(log_probabilities):
    for path in itertools.product([*LABELS, BLANK], repeat=len(log_probabilities)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != BLANK)
        yield path, labels, log_probabilities[range(len(path)), path].sum().item()


def outputs(log_probabilities):
    """Every output's probability, by enumeration."""
    found = defaultdict(float)
    for _, labels, score in paths(log_probabilities):
        found[labels] += math.exp(score)
    return found


def forced(log_probabilities, tokens, padding=0, shortlist=False):
    """The scores of these tokens, one after the other."""
    scorer, scores = CtcPrefixScorer(EOS), []
    padded = torch.cat([log_probabilities, torch.randn(padding, log_probabilities.shape[1])])
    state = scorer.start(padded[None], torch.tensor([len(log_probabilities)]))
    for last, token in itertools.pairwise([BOS, *tokens]):
        candidates = torch.tensor([[EOS, token]]) if shortlist else None
        scores.append(
            scorer.score(state, torch.tensor([last]), candidates)[0, 1 if shortlist else token].item()
        )
    return scores


@pytest.mark.parametrize("shortlist", [False, True])
@pytest.mark.parametrize("padding", [0, 3])
def test_prefix_scores_equal_enumeration(padding, shortlist):
    frames = posteriors(5)
    exact = outputs(frames)
    for length in range(1, 5):
        for prefix in itertools.product(LABELS, repeat=length):
            *scores, end = forced(frames, [*prefix, EOS], padding, shortlist)
            starting = sum(share for labels, share in exact.items() if labels[:length] == prefix)
            assert math.exp(sum(scores)) == pytest.approx(starting, rel=1e-4)
            assert math.exp(sum(scores) + end) == pytest.approx(exact[prefix], rel=1e-4)


def test_a_long_utterance_keeps_its_precision():
    frames = posteriors(875, sharpness=3, vocabulary=30)
    tokens = torch.randint(2, 30, (120,), generator=torch.Generator().manual_seed(1))
    exact = -F.ctc_loss(frames.double(), tokens, (875,), (120,), blank=30, reduction="sum").item()
    assert math.fsum(forced(frames, [*tokens.tolist(), EOS])) == pytest.approx(exact, abs=5e-4)


def test_a_wide_search_ranks_each_input_as_enumeration_does():
    lengths, scorer = [3, 6, 4], CtcPrefixScorer(EOS)
    batch = torch.stack([posteriors(6, seed) for seed in range(3)])
    search = BeamSearch([scorer], BOS, EOS, beam=80, n_best=6, length_penalty=0, banned_ids=[BOS])
    found = search([scorer.start(batch, torch.tensor(lengths))], [length + 1 for length in lengths])
    for frames, length, hypotheses in zip(batch, lengths, found, strict=True):
        ranked = sorted(outputs(frames[:length]).items(), key=lambda item: -item[1])[:6]
        assert [tuple(each.tokens) for each in hypotheses] == [labels for labels, _ in ranked]
        assert [math.exp(each.score) for each in hypotheses] == pytest.approx(
            [p for _, p in ranked], rel=1e-4
        )


@pytest.mark.parametrize("seed", range(3))
def test_the_best_path_and_alignments_equal_enumeration(seed):
    frames = posteriors(6, seed)
    best = {labels: path for path, labels, _ in sorted(paths(frames), key=lambda each: each[2])}
    (greedy,) = best_path(F.pad(frames, (0, 0, 0, 2))[None], torch.tensor([6]))
    assert tuple(greedy.tokens) == max(paths(frames), key=lambda each: each[2])[1]
    for labels, path in best.items():
        aligned = [BLANK] * 6
        for label, span in zip(labels, align(frames, labels), strict=True):
            aligned[span.start : span.stop] = [label] * (span.stop - span.start)
            assert span.probability == pytest.approx(frames[span.start : span.stop, label].max().exp().item())
        assert tuple(aligned) == path


def test_a_a_b_needs_four_frames():
    assert align(posteriors(3), [2, 2, 3]) is None
    assert [span[:2] for span in align(posteriors(4), [2, 2, 3])] == [(0, 1), (2, 3), (3, 4)]
