import itertools

import pytest
import torch
from helpers import BOS, EOS, batch_of, random_network, random_pairs

from dragoman.batches.batch import pad
from dragoman.decoding.beam import BeamSearch, best_of_rows
from dragoman.decoding.scorers import DecoderScorer

SOURCE = [2, 4, 3]


def search(networks, sources, limits, **settings):
    scorers = [DecoderScorer(network, 1 / len(networks)) for network in networks]
    states = [network.start(network.encode(*pad(sources, None, EOS))) for network in networks]
    return BeamSearch(scorers, BOS, EOS, banned_ids=[BOS], **settings)(states, limits)


@torch.no_grad()
def forced(network, tokens):
    """The log-probability of exactly these tokens, from one full pass."""
    state = network.start(network.encode(*pad([SOURCE], None, EOS)))
    log_probabilities = network.advance(torch.tensor([[BOS, *tokens[:-1]]]), state)[0].log_softmax(-1)
    return log_probabilities[range(len(tokens)), tokens].sum().item()


@pytest.mark.parametrize("penalty", [0, 0.6, 1])
@pytest.mark.parametrize("members", [1, 2])
def test_a_wide_beam_is_brute_force(penalty, members):
    networks = [random_network(vocabulary=5, seed=seed) for seed in range(members)]
    ended = [[*words, EOS] for length in range(4) for words in itertools.product([2, 3, 4], repeat=length)]
    cut = [list(words) for words in itertools.product([2, 3, 4], repeat=4)]
    scored = [
        (sum(forced(network, tokens) for network in networks) / members / len(tokens) ** penalty, tokens)
        for tokens in ended + cut
    ]
    scored.sort(reverse=True)
    for n_best in (1, 7, len(scored)):
        (found,) = search(networks, [SOURCE], [4], beam=200, n_best=n_best, length_penalty=penalty)
        assert [each.tokens + [EOS] * (not each.truncated) for each in found] == [
            each for _, each in scored[:n_best]
        ]
        assert [each.score for each in found] == pytest.approx(
            [score for score, _ in scored[:n_best]], abs=1e-4
        )


@pytest.mark.parametrize("seed", range(4))
def test_a_beam_of_one_is_greedy(seed):
    network, tokens = random_network(vocabulary=6, seed=seed, tie_embeddings="none"), []
    while len(tokens) < 9 and EOS not in tokens:
        tokens.append(max(range(1, 6), key=lambda token: forced(network, [*tokens, token])))
    ((best,),) = search([network], [SOURCE], [9], beam=1)
    assert best.tokens + [EOS] * (not best.truncated) == tokens


def test_scores_equal_the_training_loss():
    network = random_network(vocabulary=5, tie_embeddings="none")
    (found,) = search([network], [SOURCE], [12], beam=4, n_best=4, length_penalty=0)
    ended = [each for each in found if not each.truncated]
    assert ended
    for each in ended:
        assert each.score == pytest.approx(-network(batch_of([(SOURCE, each.tokens)])).nll.item(), abs=1e-4)


@pytest.mark.parametrize("beam", [1, 4])
def test_inputs_get_the_same_result_in_a_batch_as_alone(beam):
    network = random_network(vocabulary=8, tie_embeddings="none")
    sources = [
        source for source, _ in random_pairs([(length, 1) for length in (1, 30, 4, 9, 2)], vocabulary=8)
    ]
    limits = [3, 25, 8, 14, 5]
    together = search([network], sources, limits, beam=beam, n_best=beam)
    for source, limit, found in zip(sources, limits, together, strict=True):
        (alone,) = search([network], [source], [limit], beam=beam, n_best=beam)
        assert [each.tokens for each in found] == [each.tokens for each in alone]
        assert all(len(each.tokens) <= limit for each in found)


def test_finished_inputs_are_dropped_and_source_keys_are_stored_once():
    shapes = []

    class Recording(DecoderScorer):
        def score(self, state, tokens, candidates):
            shapes.append((len(tokens), len(state.source.layers[0].keys)))
            return super().score(state, tokens)

    network = random_network()
    state = network.start(network.encode(*pad([SOURCE, SOURCE], None, EOS)))
    BeamSearch([Recording(network)], BOS, EOS, beam=3)([state], [2, 4], shortest=[9, 9])
    assert shapes == [(2, 2), (6, 2), (3, 1), (3, 1)]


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
