"""The end of a translator's run: the search that it keeps, and what it says of a poor result."""

import json
import shutil
from dataclasses import replace

import pytest
from helpers import read_log, write_pairs

import dragoman
from dragoman.folder.model import load_model
from dragoman.tasks.tuning import Scores, Tuning
from dragoman.tokenizers.lexicon import Lexicon

TUNED = {"validation.max_examples": 120, "validation.tuning_tokens": 10_000, "validation.every_steps": 100}


def stored(run):
    return json.loads((run.model / "config.json").read_text())


def with_config(run, folder, **changes):
    shutil.copytree(run.model, folder)
    (folder / "config.json").write_text(json.dumps(stored(run) | changes))
    return folder


def tuned(model, toy, monkeypatch, **scores):
    """The settings that are kept, where each changes the scores by so much."""

    def scored(_, settings):
        changes = [scores.get(key, (0, 0, 0)) for key in settings]
        return Scores(*map(sum, zip((10, 30, 0.7), *changes, strict=True)))

    monkeypatch.setattr(Tuning, "_scored", scored)
    tuning = Tuning(model, *zip(*toy[:100], strict=True))
    tuning.run()
    return set(tuning.settings)


@pytest.mark.parametrize(
    ("scores", "kept"),
    [
        ({"length_penalty": (0, 2, 0.1), "copy_unknown": (0, 1, 0)}, {"length_penalty", "copy_unknown"}),
        ({"length_penalty": (0.1, 0.2, 0.1)}, set()),  # noise
        ({"length_penalty": (-2, 2, 0.1)}, set()),  # at BLEU's cost
        ({"length_penalty": (0, 5, 0.5)}, set()),  # by padding
        ({"min_length_ratio": (0, 3, 0.2)}, {"min_length_ratio", "no_repeat_ngram"}),
        ({"length_penalty": (0, 2, 0.25), "min_length_ratio": (0, 3, 0.02)}, {"length_penalty"}),
    ],
)
def test_only_a_real_gain_is_kept(trained, toy, monkeypatch, scores, kept):
    assert tuned(load_model(trained.model), toy, monkeypatch, **scores) == kept


def test_a_search_that_stops_early_is_mended(trained, toy):
    model = load_model(trained.model)
    hasty = replace(model, config=model.config.with_searches([{"length_penalty": -10}]))
    tuning = Tuning(hasty, *zip(*toy[2000:], strict=True))
    tuning.run()
    assert tuning.settings["length_penalty"] > 1
    assert tuning.before.length < tuning.scores.length <= 1.02
    assert tuning.scores.chrf > tuning.before.chrf + 1


@pytest.fixture
def choose(monkeypatch):
    """Tuning chooses a least length, by the target language."""

    def run(tuning):
        tuning.settings = {"min_length_ratio": {"de": 0.5, "en": 1.9}[tuning._model.config.target_lang]}

    monkeypatch.setattr(Tuning, "run", run)


def test_the_model_keeps_its_tuned_search_unless_the_user_has_set_one(train, pairs_file, choose):
    run = train(settings=TUNED, dev_pairs=pairs_file)
    assert stored(run)["search"]["min_length_ratio"] == 0.5
    assert {"dev_bleu", "dev_chrf", "dev_length"} <= read_log(run)[-1].keys()
    own = TUNED | {"search.length_penalty": 2}
    search = stored(train(settings=own, dev_pairs=pairs_file, steps=40))["search"]
    assert (search["min_length_ratio"], search["length_penalty"]) == (0, 2)


def test_too_few_development_pairs_are_not_tuned_on(train, choose):
    assert stored(train(settings=TUNED))["search"]["min_length_ratio"] == 0


def test_each_direction_has_its_own_search(train, pairs_file, toy, choose, tmp_path):
    run = train(settings=TUNED, dev_pairs=pairs_file, both_directions=True)
    assert stored(run)["searches"] == [{"min_length_ratio": 0.5}, {"min_length_ratio": 1.9}]
    plain = with_config(run, tmp_path / "plain", searches=[{"min_length": 12}] * 2)
    texts = [target for _, target in toy[:5]]
    limited = with_config(run, tmp_path / "limited", searches=[{"min_length": 12}, {"max_length": 2}])
    usual, cut, other = (
        dragoman.load(folder).translate(texts, target_lang=language)
        for folder, language in ((plain, "en"), (limited, "en"), (limited, "de"))
    )
    assert max(len(each.text) for each in cut) < min(len(each.text) for each in (*usual, *other))

    # They were chosen for other weights and other directions.
    settings = {"validation.max_examples": 8}
    assert "searches" not in stored(
        dragoman.train(init=run.path, pairs=pairs_file, out=tmp_path / "next", steps=2, settings=settings)
    )
    for name, searches in {"few": [{}], "unknown": [{}, {"width": 2}], "wild": [{}, {"beam": 0}]}.items():
        with pytest.raises(dragoman.InputError, match=r"config\.json"):
            dragoman.load(with_config(run, tmp_path / name, searches=searches))


def test_unknown_words_are_copied_with_a_warning(trained, toy, tmp_path):
    search = stored(trained)["search"] | {"copy_unknown": True}
    copier = dragoman.load(with_config(trained, tmp_path / "copier", search=search))
    known = toy[2000][0]
    texts = [known, known.replace(known.split()[1], "wombat", 1), "wombat"]
    first, *others = copier.translate(texts)
    assert (first.text, first.warnings) == (dragoman.load(trained).translate(known)[0].text, [])
    for result in (*others, *copier.translate(texts[1], wait_k=3)):
        assert "wombat" in result.text
        assert [each.text for each in result.warnings if each.kind == "untranslated"] == ["wombat"]
    assert "wombat" not in copier.translate(texts[1], protect=False)[0].text


def test_a_stream_is_not_kept_from_stopping_where_it_could_loop(trained, toy, tmp_path):
    search = stored(trained)["search"] | {"min_length_ratio": 1.9, "no_repeat_ngram": 3}
    padder, plain = map(dragoman.load, (with_config(trained, tmp_path / "padder", search=search), trained))
    text = toy[2000][0]
    assert len(padder.translate(text)[0].text) > len(plain.translate(text)[0].text)
    assert padder.translate(text, wait_k=3)[0].text == plain.translate(text, wait_k=3)[0].text


def test_a_word_that_training_had_in_another_case_is_known():
    lexicon = Lexicon(frozenset({"Montag", "house"}), ())
    words = ["montag", "houses", "wombat", "Wombat", "emu"]
    assert list(filter(lexicon.lacks, words)) == ["wombat"]


def test_a_streaming_model_is_tuned_as_it_streams(interpreter, toy):
    sources, targets = zip(*toy[2000:2050], strict=True)
    outputs = [each.text for each in dragoman.load(interpreter).translate(sources, wait_k=3)]
    assert Tuning(load_model(interpreter.model), sources, targets).before == Scores.of(outputs, targets, "de")


def test_a_run_that_is_worse_than_its_source_or_too_short_says_so(train, toy, tmp_path, caplog):
    alike = write_pairs(
        tmp_path / "alike.tsv", [(source, source.replace("e", "ë")) for source, _ in toy[:200]]
    )
    train(pairs=alike, steps=5, settings={"search.max_length": 2})
    assert "where copying the source would score" in caplog.text
    assert "of the references' length" in caplog.text


def test_a_good_run_has_no_such_warning(trained, tmp_path, caplog):
    shutil.copytree(trained.path, tmp_path / "run")
    dragoman.train(pairs=trained.path.parent / "pairs.tsv", out=tmp_path / "run", steps=402)
    assert "The translations" not in caplog.text
