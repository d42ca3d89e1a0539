import json
import math

import pytest
import torch
from helpers import BOS, EOS, SMALL_RUN, assert_same_run, read_log

import dragoman
from dragoman.batches.batch import Batch, no_source, pad

SETTINGS = {
    key: value for key, value in SMALL_RUN.items() if key not in ("tokenizer.size", "model.encoder_layers")
}


@pytest.fixture(scope="module")
def texts(tmp_path_factory, toy):
    folder = tmp_path_factory.mktemp("texts")
    for name, pairs in (("train.de", toy[:2000]), ("dev.de", toy[2000:2008])):
        (folder / name).write_text("\n\n".join(target for _, target in pairs), "utf-8")
    return {"text": folder / "train.de", "dev_text": folder / "dev.de"}


@pytest.fixture(scope="module")
def language_model(tmp_path_factory, texts, trained):
    rarely = {"validation.every_steps": 150, "checkpoint.every_steps": 150, "tokenizer.from": trained.path}
    return dragoman.train(**texts, out=tmp_path_factory.mktemp("lm"), steps=150, settings=SETTINGS | rarely)


def test_perplexity_is_that_of_validation_and_far_under_guessing(cli, language_model, texts):
    scores = json.loads(cli("evaluate", language_model.path, "--text", texts["dev_text"], "--json").out)
    assert scores == {"perplexity": pytest.approx(language_model.dev["perplexity"], rel=1e-4)}
    assert scores["perplexity"] < 30
    assert read_log(language_model, "incidents") == []


@torch.no_grad()
def test_the_cached_model_gives_the_same_perplexity(language_model, toy):
    lm = dragoman.load(language_model)
    network, tokenizer = lm._model.network, lm._model.tokenizers.target
    tokens = [tokenizer.bos_id, *tokenizer.encode([toy[0][1]])[0], tokenizer.eos_id]
    state = network.start(None)
    scores = [network.advance(torch.tensor([[token]]), state)[0, 0].log_softmax(0) for token in tokens[:-1]]
    nll = -sum(score[token] for score, token in zip(scores, tokens[1:], strict=True)) / len(scores)
    assert lm.perplexity([toy[0][1], " "]) == pytest.approx(math.exp(nll), rel=1e-4)
    assert math.isfinite(lm.perplexity(toy[0][1] * 700))


def test_it_is_fused_into_translation(trained, language_model, toy):
    translator, lm, source = dragoman.load(trained), dragoman.load(language_model), toy[2001][0]
    plain, fused = (
        {
            each.text: each.score
            for each in translator.translate(source, n_best=5, length_penalty=1, **more)[0].alternatives
        }
        for more in ({}, {"lm": lm, "lm_weight": 0.1})
    )
    text = next(iter(plain))
    assert fused[text] == pytest.approx(plain[text] - 0.1 * math.log(lm.perplexity(text)), abs=1e-4)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, texts, interrupt_at):
    def train(name):
        return dragoman.train(text=texts["text"], out=tmp_path / name, steps=12, settings=SETTINGS)

    whole = train("whole")
    interrupt_at(7)
    with pytest.raises(KeyboardInterrupt):
        train("broken")
    assert_same_run(train("broken"), whole)


def test_check_counts_lines_and_unused_keys_are_named(cli, texts, tmp_path):
    done = cli("check", "--text", texts["text"], "--dev-text", texts["dev_text"], "--set", "batch.seconds=3")
    assert "Training:     2,000 lines" in done.out
    assert "Not used in a language model: batch.seconds" in done.err
    (tmp_path / "blank.txt").write_text("\n \n")
    assert "blank.txt: there is no text" in cli("check", "--text", tmp_path / "blank.txt").err


def test_with_no_source_the_guard_compares_text_with_its_reverse():
    batch = Batch(None, *no_source(2), *pad([[2, 3, 4], [5]], BOS, EOS))
    assert batch.mismatched().target.tolist() == [[BOS, 4, 3, 2, EOS], [BOS, 5, EOS, EOS, EOS]]
