"""A new language for a trained model."""

import pytest
import torch
from audio_helpers import sentences, spoken, write_speech
from helpers import assert_same_run
from pretrained import PAIRS, save_random

import dragoman
from dragoman.inference.speech.whisper import WhisperBackend

# Letters that the models lack, a combining mark, and some that normalising would change.
RESPELLING = str.maketrans({"n": "ñ", "h": "ʰ", "u": "ɛ\u0331", "r": "r²", "b": "𐐨", "k": "k\u202fk"})
NEW_PAIRS = [(source, target.translate(RESPELLING)) for source, target in PAIRS[:60]]
QUICK = {"precision": "fp32", "validation.max_examples": 4, "search.max_length": 6, "batch.tokens": 300}


@pytest.fixture
def tune(tmp_path):
    def run(init, name="run", headers=("en\tbzd",), **options):
        if isinstance(init, str) and not (tmp_path / init).exists():
            save_random(init, tmp_path / init)
        files = [tmp_path / f"{index}.tsv" for index in range(len(headers))]
        for file, header in zip(files, headers, strict=True):
            file.write_text("\n".join([header, *map("\t".join, NEW_PAIRS)]), "utf-8")
        options = {"steps": 4, "settings": QUICK} | options
        return dragoman.train(pairs=files, init=tmp_path / init, out=tmp_path / name, **options)

    return run


def stored(model):
    return dragoman.load(model)._model


def assert_nothing_is_lost(tokenizer, texts):
    assert list(map(tokenizer.decode, tokenizer.encode(texts))) == texts


@pytest.mark.parametrize("kind", ["marian with tags", "marian with two tables", "m2m100", "nllb", "flan"])
def test_an_imported_model_gains_rows_and_trains_only_those(tune, tmp_path, kind):
    run, untrained = tune(kind), tune(kind, "untrained", steps=1, lr=1e-12)
    before, after, start = stored(tmp_path / kind), stored(run), stored(untrained)
    assert dragoman.load(run).directions == (("en", "bzd"),)
    assert_nothing_is_lost(after.tokenizers.target, [target for _, target in NEW_PAIRS])
    known = [source for source, _ in PAIRS[:20]]
    assert after.tokenizers.source.encode(known) == before.tokenizers.source.encode(known)
    size, pieces = before.tokenizers.target.size, after.tokenizers.target.pieces
    assert ("<lang:bzd>" in pieces) == (kind in ("marian with tags", "m2m100", "nllb"))
    for name in ("target_embedding.weight", "output.weight"):
        old, new, first = (each.network.get_parameter(name) for each in (before, after, start))
        assert torch.equal(new[:size], old) and (new - first)[pieces.index("ñ")].norm() > 0.01 * old.std()
        assert torch.cosine_similarity(first[pieces.index("ñ")], old[pieces.index("n")], 0) > 0.9


@pytest.mark.parametrize("kind", ["marian", "nllb", "t5"])
def test_several_new_languages_resume_and_export(tune, cli, tmp_path, interrupt_at, kind):
    pytest.importorskip("ctranslate2")
    options = {"headers": ["en\tbzd", "en\tshp"], "both_directions": True}
    unbroken = tune(kind, "unbroken", **options)
    interrupt_at(2)
    with pytest.raises(KeyboardInterrupt):
        tune(kind, **options)
    assert_same_run(tune(kind, **options), unbroken)
    assert len({each.prompts for each in stored(unbroken).in_each_direction()}) >= 3
    assert cli("export", unbroken.path, "--format", "ctranslate2", "--out", tmp_path / "out").status == 0
    models = [dragoman.load(each, threads=1) for each in (unbroken, tmp_path / "out")]
    ours, theirs = (each.translate(NEW_PAIRS[0][1], source_lang="shp", beam=1)[0] for each in models)
    assert ours.text == theirs.text


def test_our_own_model_gains_tags_and_characters(tune, trained):
    run = tune(trained.path, headers=["en\tbzd", "en\tde"], settings=QUICK | {"freeze": "embeddings"})
    before, after = stored(trained), stored(run)
    size, tokenizer = before.tokenizers.target.size, after.tokenizers.target
    assert {"<lang:bzd>", "<lang:de>", *"ñʰɛ\u0331²𐐨"} <= set(tokenizer.pieces[size:])
    assert_nothing_is_lost(tokenizer, [NEW_PAIRS[0][1], "<lang:de> 猫"])
    table = after.network.target_embedding.weight
    assert torch.equal(table[:size], before.network.target_embedding.weight)
    assert not torch.equal(table[size], table[size + 1])


def test_a_list_of_words_gains_words(tune, train):
    first = train("first", {"tokenizer.type": "words", "tokenizer.size": None}, steps=1)
    assert_nothing_is_lost(stored(tune(first.path)).tokenizers.target, [target for _, target in NEW_PAIRS])


def respelled_speech(folder):
    manifest = write_speech(folder / "train.tsv", sentences(20, seed=0))
    header, *rows = (line.split("\t") for line in manifest.read_text().splitlines())
    for row in rows:
        row[header.index("text")] = row[header.index("text")].replace("a", "ώ")
    manifest.write_text("\n".join(map("\t".join, [header, *rows])), "utf-8")
    return manifest


def test_our_own_recogniser_keeps_its_blank_last(recogniser, tmp_path):
    audio = respelled_speech(tmp_path)
    run = dragoman.train(audio=audio, init=recogniser, out=tmp_path / "run", steps=1, lr=1e-12)
    before, after = stored(recogniser), stored(run)
    assert after.tokenizers.target.pieces[before.tokenizers.target.size :] == ["ώ"]
    assert torch.allclose(after.network.ctc.weight[-1], before.network.ctc.weight[-1])
    old, new = (
        dragoman.load(each).transcribe(spoken("dc bd")[0], beam=1, ctc_weight=1) for each in (recogniser, run)
    )
    assert old[0].text == new[0].text != ""


@pytest.mark.parametrize(
    ("given", "share", "language", "tag"),
    [("mdw", 0.9, "mdw", "<lang:mdw>"), (None, 0.4, None, "<lang:und>"), (None, 0.9, "de", "<|de|>")],
)
def test_whisper_files_speech_only_under_a_language_that_it_is_sure_of(
    tmp_path, monkeypatch, given, share, language, tag
):
    monkeypatch.setattr(WhisperBackend, "detect_language", lambda self, recordings: ("de", share))
    save_random("whisper", saved := tmp_path / "saved")
    options = {"source_lang": given, "steps": 1, "lr": 1e-12, "settings": {"search.max_length": 4}}
    run = dragoman.train(audio=respelled_speech(tmp_path), init=saved, out=tmp_path / "run", **options)
    model = stored(run).with_languages(language or "mdw", None)
    pieces, table = model.tokenizers.target.pieces, model.network.target_embedding.weight
    assert dragoman.load(run).source_lang == language
    assert [pieces[token] for token in model.prompts[1]] == [tag, "<|transcribe|>", "<|notimestamps|>"]
    assert torch.allclose(table[pieces.index(tag)], table[pieces.index("<|de|>")], atol=1e-6)
