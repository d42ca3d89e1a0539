"""`train`, `load` and `evaluate`, as a program calls them."""

import inspect
import json
from contextlib import contextmanager

import pytest
import torch
from audio_helpers import spoken
from helpers import assert_same_run, write_pairs

import dragoman


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


HABITS = [torch.no_grad, torch.inference_mode, doubles, lambda: torch.autocast("cpu")]


def test_training_does_not_depend_on_the_callers_use_of_torch(train):
    expected = train("plain", steps=3)
    for number, habit in enumerate(HABITS):
        with habit():
            assert_same_run(train(f"run-{number}", steps=3), expected)


def test_nor_do_results(interpreter, listener, language_model):
    def results():
        translator, recognizer = dragoman.load(interpreter), dragoman.load(listener)
        text, samples = "He buys a red car.", spoken("ab cad")[0]
        stream = translator.stream(1)
        return [
            *(translator.translate(text, wait_k=k) for k in (None, 2)),
            (stream.push(text), stream.finish()),
            *(recognizer.transcribe(samples, chunk_ms=ms) for ms in (None, 320)),
            dragoman.load(language_model).perplexity("dc dc"),
        ]

    expected = results()
    for habit in HABITS:
        with habit():
            assert results() == expected


def test_none_leaves_any_option_out_and_a_misspelt_one_is_a_type_error(trained):
    model = dragoman.load(trained)
    nothing = dict.fromkeys(list(inspect.signature(model.translate).parameters)[1:])
    assert "ensemble" in nothing
    assert model.translate("He buys a car.", **nothing) == model.translate("He buys a car.")
    for wrong in ({"beams": 1}, {"ctc_weight": 1}):
        with pytest.raises(TypeError, match="unexpected keyword argument"):
            model.translate("A dog.", **wrong)
    with pytest.raises(TypeError, match="n_best"):
        model.stream(n_best=2)


def test_load_refuses_a_model_for_another_task(trained):
    assert isinstance(dragoman.load(trained, task="translation"), dragoman.Translator)
    with pytest.raises(dragoman.InputError, match="this is a translation model"):
        dragoman.load(trained, task="speech")
    with pytest.raises(dragoman.InputError, match="task is one of"):
        dragoman.load(trained, task="asr")


def test_evaluate_returns_what_the_command_prints(interpreter, toy, tmp_path, cli):
    pairs = write_pairs(tmp_path / "test.tsv", toy[2000:2010])
    printed = cli("evaluate", interpreter.path, "--pairs", pairs, "--beam", 2, "--wait-k", "1,3", "--json")
    for model in (interpreter, dragoman.load(interpreter)):
        assert dragoman.evaluate(model, pairs=pairs, beam=2, wait_k=[1, 3]) == json.loads(printed.out)
    scores = dragoman.evaluate(interpreter, pairs=pairs, metric="chrf")
    assert scores.keys() == {"chrf", "length_ratio", "copy_chrf", "signature", "signatures"}
    with pytest.raises(dragoman.InputError, match="takes this kind of data"):
        dragoman.evaluate(dragoman.load(interpreter), text=pairs)


def test_evaluate_counts_what_it_could_not_read(recogniser, tmp_path):
    (manifest := tmp_path / "test.tsv").write_text("audio\ttext\nbroken.wav\tab cad\n")
    (tmp_path / "broken.wav").write_text("not audio")
    scores = dragoman.evaluate(recogniser, audio=manifest)
    assert (scores["unread"], scores["words"]["deletions"]) == (1, 2)


def test_every_file_of_hypotheses_is_scored(tmp_path, cli):
    for name, text in {"ref": "a b c d", "good": "a b c d", "bad": "a x y d"}.items():
        (tmp_path / name).write_text(text + "\n")
    systems = [str(tmp_path / "good"), str(tmp_path / "bad")]
    rows = dragoman.evaluate(hypotheses=systems, references=tmp_path / "ref", metric="wer")
    assert [(row["hypotheses"], row["wer"]) for row in rows] == list(zip(systems, [0, 50], strict=True))
    flags = ["--hypotheses", systems[0], "--hypotheses", systems[1], "--references", tmp_path / "ref"]
    _, *lines = cli("evaluate", *flags, "--metric", "wer").out.splitlines()
    assert [line.split()[:2] for line in lines] == [[systems[0], "0.00"], [systems[1], "50.00"]]


def test_a_speech_run_ends_with_the_figure_that_evaluate_gives(train_speech, unseen, caplog):
    with caplog.at_level("INFO", "dragoman"):
        run = train_speech(dev_audio=unseen)
    scores = dragoman.evaluate(run, audio=unseen)
    assert (run.dev["search_wer"], run.dev["search_cer"]) == (scores["wer"], scores["cer"])
    assert "CTC greedy" in caplog.text


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (None, ("es", "shp")),
        ("es\tshp", ("es", "shp")),
        ("en\tshp", ("en", "shp")),
        ("de\ten", ("en", "de")),
        ("source\ttarget", ("en", "de")),
        ("fr\tde\ten", ("en", "de")),
    ],
)
def test_fine_tuning_takes_its_languages_from_the_files_first(
    trained, train, toy, tmp_path, header, expected
):
    if header:
        rows = ["\t".join((pair * 2)[: header.count("\t") + 1]) for pair in toy[:40]]
        (tmp_path / "pairs.tsv").write_text("\n".join([header, *rows]))
        data = {"pairs": tmp_path / "pairs.tsv"}
    else:
        data = {"source": tmp_path / "train.es", "target": tmp_path / "train.shp"}
        for file, side in zip(data.values(), zip(*toy[:40], strict=True), strict=True):
            file.write_text("\n".join(side))
    model = dragoman.load(dragoman.train(init=trained, out=tmp_path / "run", steps=1, **data))
    assert (model.source_lang, model.target_lang) == expected
