"""The counts against plain loops, and what a primed model knows before its first update."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import SHAPE

import dragoman
from dragoman.tasks import translation
from dragoman.tasks.priming import neighbours, translations

SOURCES, TARGETS = [[3, 4], [4, 5, 5], [], [3]], [[7, 6], [6], [8], [7, 8, 8]]


def cells(table):
    return dict(zip(zip(table.rows.tolist(), table.columns.tolist(), strict=True), table.values, strict=True))


def test_translations_are_model_one_with_a_diagonal():
    probabilities = {}
    for _ in range(4):
        counts, totals = Counter(), Counter()
        for source, target in zip(SOURCES, TARGETS, strict=True):
            for j, word in enumerate(target):
                distances = (
                    abs((i + 0.5) / len(source) - (j + 0.5) / len(target)) for i in range(len(source))
                )
                shares = [
                    probabilities.get((each, word), 1) * math.exp(-4 * distance)
                    for each, distance in zip(source, distances, strict=True)
                ]
                for each, share in zip(source, shares, strict=True):
                    counts[each, word] += share / sum(shares)
                    totals[each] += share / sum(shares)
        probabilities = {cell: count / (totals[cell[0]] + 5) for cell, count in counts.items()}
    assert cells(translations(SOURCES, TARGETS)) == pytest.approx(dict(counts), rel=1e-5)


def test_neighbours_tell_before_from_after():
    found = cells(neighbours([np.array([3, 4], np.uint16)], 1, 2, 40_000))
    assert set(found) == {(1, 3), (3, 4), (4, 2), (3, 40_001), (4, 40_003), (2, 40_004)}


@pytest.fixture
def primed(monkeypatch):
    """Each primed model, with its embeddings as they were before training."""
    found, prime = [], translation.prime

    def noted(model, store):
        prime(model, store)
        tables = (model.network.source_embedding, model.network.target_embedding)
        found.append((model.tokenizers, *(table.weight.detach().clone() for table in tables)))

    monkeypatch.setattr(translation, "prime", noted)
    return found


@pytest.mark.parametrize("settings", [{}, {"tokenizer.shared": False}, {"model.tie_embeddings": "none"}])
def test_a_source_word_starts_nearest_to_its_translation(tmp_path, primed, settings):
    random = np.random.default_rng(0)
    lines = [random.choice(30, random.integers(2, 7), replace=False) for _ in range(400)]
    for name, letter in (("a.en", "s"), ("a.de", "t")):
        (tmp_path / name).write_text("".join(" ".join(f"{letter}{n}" for n in line) + "\n" for line in lines))
    settings = (
        {f"model.{key}": value for key, value in SHAPE.items()} | {"tokenizer.type": "words"} | settings
    )
    dragoman.train(
        source=tmp_path / "a.en", target=tmp_path / "a.de", out=tmp_path / "run", steps=1, settings=settings
    )
    ((tokenizers, source, target),) = primed
    words = source[[tokenizers.source.ids[f"s{n}"] for n in range(30)]]
    translated = target[[tokenizers.target.ids[f"t{n}"] for n in range(30)]]
    assert (words @ translated.T).argmax(1).tolist() == list(range(30))
    for table in (source, target):
        torch.testing.assert_close(table.norm(dim=1), torch.full([len(table)], 0.5), atol=0.05, rtol=0)


def test_a_corpus_of_fewer_words_than_the_width_is_primed(tmp_path, primed):
    (tmp_path / "a.tsv").write_text("yes\tja\nno\tnein\n" * 3)
    files = {"pairs": tmp_path / "a.tsv", "dev_pairs": tmp_path / "a.tsv", "out": tmp_path / "run"}
    run = dragoman.train(**files, steps=1, settings={"tokenizer.type": "words"})
    assert primed[0][1].isfinite().all() and math.isfinite(run.dev["loss"])


def test_priming_lowers_the_early_loss_and_is_only_for_new_models(train, primed):
    run = train("primed")
    assert run.dev["loss"] < train("plain", {"prime": False}).dev["loss"]
    train("tuned", {"tokenizer.size": None}, init=run, steps=1)
    assert len(primed) == 1
    with pytest.raises(dragoman.InputError, match="cannot go with --init"):
        train("refused", {"tokenizer.size": None, "prime": True}, init=run)
