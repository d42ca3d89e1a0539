import pytest

import dragoman
from dragoman.config.settings import read_recipe
from dragoman.tasks.defaults import Machine, Statistics, defaults, resolved

CPU, GPU = Machine(False, 4e10, "fp32", 1), Machine(True, 2e13, "bf16", 15)


def for_pairs(pairs, given, machine=CPU):
    data = Statistics(96 * pairs, 80, tokens=25 * pairs, vocabulary=8000, longest=25)
    return resolved({"data.pairs": ["pairs.tsv"]} | given, machine, None, data)


def for_speech(hours, machine):
    sound = {"seconds": 3600 * hours, "median_seconds": 10, "frame_seconds": 0.01}
    data = Statistics(54_000 * hours, 30, **sound, tokens=15_000 * hours, vocabulary=1000, longest=250)
    return resolved({"data.audio": ["train.tsv"]}, machine, None, data)


def test_text_defaults_follow_the_data_the_budget_and_the_device():
    assert for_pairs(20_000, {}).preset == for_pairs(4_500_000, {"budget.minutes": 10}).preset == "tiny"
    assert for_pairs(200_000, {"budget.minutes": 60}, GPU).preset == "small"
    base, big = for_pairs(4_500_000, {}, GPU), for_pairs(4_500_000, {"budget.epochs": 40}, GPU)
    assert (base.preset, big.preset, big.optimizer.name) == ("base", "big", "adamw")
    short, long = (for_pairs(20_000, {"budget.epochs": epochs}) for epochs in (1, 30))
    assert short.model.dropout == 0 < long.model.dropout
    assert short.batch.tokens < long.batch.tokens
    wmt = for_pairs(4_500_000, read_recipe("wmt-big")).model
    assert (wmt.dim, wmt.ffn_dim, wmt.heads, wmt.encoder_layers, wmt.decoder_layers) == (1024, 4096, 16, 6, 6)


def test_speech_defaults_follow_the_data_and_the_device():
    assert [for_speech(hours, GPU).preset for hours in (1, 10, 100, 960)] == ["tiny", "small", "base", "big"]
    assert for_speech(100, CPU).preset == "tiny"
    assert for_speech(1, GPU).batch.seconds < for_speech(960, GPU).batch.seconds
    assert (for_speech(1, GPU).tokenizer.type, for_speech(960, GPU).tokenizer.size) == ("characters", 5000)


@pytest.mark.parametrize("budget", [{}, {"budget.minutes": 1}, {"budget.steps": 50}])
def test_more_knowledge_of_the_data_revises_no_choice(budget):
    given, raw = {"data.pairs": ["pairs.tsv"]} | budget, {"characters": 2e6, "alphabet": 80}
    stages = [None, Statistics(**raw), Statistics(**raw, tokens=400_000, vocabulary=5000, longest=50)]
    first, second, third = (defaults(given, CPU, None, data).items() for data in stages)
    assert first < second < third
    assert given == {"data.pairs": ["pairs.tsv"]} | budget


@pytest.fixture
def chosen(pairs_file, tmp_path):
    def train(settings=None, **options):
        settings = {"validation.max_examples": 4} | (settings or {})
        run = dragoman.train(pairs=pairs_file, out=tmp_path / "run", settings=settings, **options)
        frozen = read_recipe(run.path / "recipe.yaml")
        return [frozen[key] for key in ("model.encoder_layers", "optimizer.quick_muon", "tokenizer.shared")]

    return train


def test_a_brief_run_has_cheaper_updates(chosen):
    assert chosen(steps=2) == [2, True, False]


def test_a_run_that_sees_its_data_again_and_again_is_not_brief(chosen):
    assert chosen({"batch.tokens": 100_000}, epochs=3) == [4, False, True]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"preset": "tiny"}, [4, False, True]),
        ({"model.dropout": 0.1}, [4, False, True]),
        ({"streaming.wait_k": 3}, [3, False, True]),
        ({"tokenizer.size": 400}, [2, True, True]),
        ({"optimizer.quick_muon": False}, [2, False, False]),
    ],
    ids=str,
)
def test_a_brief_run_leaves_alone_what_the_user_chose(chosen, settings, expected):
    assert chosen(settings, steps=2) == expected


@pytest.mark.parametrize(
    ("given", "is_sampled"),
    [
        ({}, True),
        ({"prime": False}, False),
        ({"optimizer.name": "adamw"}, False),
        ({"budget.minutes": 15}, False),
    ],
    ids=str,
)
def test_only_a_brief_and_primed_run_samples_its_softmax_and_slows_its_embeddings(given, is_sampled):
    data = Statistics(characters=2e6, alphabet=80, tokens=400_000, vocabulary=5000, longest=50)
    chosen = defaults({"data.pairs": ["pairs.tsv"], "budget.minutes": 1} | given, CPU, None, data)
    assert [key in chosen for key in ("loss.sampled_tokens", "optimizer.embedding_lr_share")] == [
        is_sampled
    ] * 2
