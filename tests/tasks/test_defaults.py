import pytest

import dragoman
from dragoman.config.settings import read_recipe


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
