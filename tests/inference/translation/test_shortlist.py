import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import write_pairs

import dragoman
from dragoman import InputError
from dragoman.batches.store import Example, TokenStore
from dragoman.folder.files import SHORTLIST
from dragoman.folder.shortlist import Shortlist, shortlist_bytes
from dragoman.inference.backend import model_of
from dragoman.inference.translation.transformer import TransformerBackend
from dragoman.storage import TOKEN_STORE
from dragoman.tasks import shortlisting
from dragoman.tasks.priming import Counts


@pytest.fixture(scope="module")
def translator(trained, toy, tmp_path_factory):
    """With a list from more development pairs than its run had."""
    folder = shutil.copytree(trained.model, tmp_path_factory.mktemp("listed") / "model")
    model = model_of(dragoman.load(folder))
    sources, targets = zip(*toy[2024:], strict=True)
    pairs = zip(
        model.tokenizers.encode_sources(sources), model.tokenizers.target.encode(targets), strict=True
    )
    (counts,) = Counts.of(TokenStore(trained.path / TOKEN_STORE))
    found = shortlisting.shortlist(model, counts, [Example(*pair, "", 0) for pair in pairs])
    (folder / SHORTLIST).write_bytes(shortlist_bytes([found], model))
    return dragoman.load(folder)


@pytest.fixture
def texts(toy):
    return [source for source, _ in toy[2000:2024]]


def narrowed(model, common):
    """The toy's own list needs little but its common tokens. Here each source token brings three others."""
    target, random = model.tokenizers.target, np.random.default_rng(0)
    others = np.setdiff1d(np.arange(target.size), [*model.shortlist.common[:common], *model.banned_ids])
    return Shortlist(
        model.shortlist.common[:common], random.choice(others, (model.tokenizers.source.size, 3))
    )


def test_it_keeps_the_translations(translator, texts):
    model = model_of(translator)
    assert len(model.shortlist.common) < model.tokenizers.target.size / 2
    full, short = (translator.translate(texts, shortlist=each) for each in (False, True))
    assert np.mean([one.text == other.text for one, other in zip(full, short, strict=True)]) > 0.8
    assert np.mean([each.score for each in short]) > np.mean([each.score for each in full])
    (found,) = translator.translate("The man sees 4711 hats.", shortlist=True, glossary={"hats": "Qzxy"})
    assert "4711" in found.text
    assert "Qzxy" in found.text


@pytest.mark.parametrize(
    "settings", [{"beam": 1}, {"beam": 4, "no_repeat_ngram": 2, "min_length": 9}], ids=str
)
def test_each_sentence_has_its_own_list_whatever_the_batch(translator, texts, settings):
    model = model_of(translator)
    shortlist, sources = narrowed(model, 60), model.tokenizers.encode_sources(texts)
    backend = replace(TransformerBackend.of(model).with_settings(**settings), shortlist=shortlist)
    together, used = backend.search(sources), set()
    for source, (best,) in zip(sources, together, strict=True):
        ((alone,),) = backend.search([source])
        assert (best.tokens, best.score) == (alone.tokens, pytest.approx(alone.score, abs=1e-4))
        assert set(best.tokens) <= {*shortlist.common, *shortlist.translations[source].ravel()}
        assert len(best.tokens) >= settings.get("min_length", 1)
        used |= set(best.tokens)
    assert used - set(shortlist.common)


def test_a_list_of_every_token_finds_what_the_full_search_does(translator, texts):
    model = model_of(translator)
    target, backend = model.tokenizers.target, TransformerBackend.of(model).greedy()
    rest = np.setdiff1d(np.arange(target.size), [target.eos_id, *model.banned_ids])
    whole = Shortlist(
        np.append(target.eos_id, rest[::2]), np.tile(rest[1::2], (model.tokenizers.source.size, 1))
    )
    sources = model.tokenizers.encode_sources(texts)
    full, short = (each.search(sources) for each in (backend, replace(backend, shortlist=whole)))
    assert [best.tokens for (best,) in full] == [best.tokens for (best,) in short]


def test_each_direction_has_one(train):
    model = dragoman.load(train(both_directions=True, steps=2))
    there, back = (each.shortlist for each in model_of(model).in_each_direction())
    assert there.common.tolist() != back.common.tolist()
    assert model.translate("Der Mann.", source_lang="de", target_lang="en", shortlist=True, max_length=3)[
        0
    ].text


def test_where_it_cannot_be_used_it_is_refused(trained, translator, train, cli, tmp_path):
    with pytest.raises(InputError, match="live translation"):
        translator.translate("A hat.", shortlist=True, wait_k=2)
    with pytest.raises(InputError, match="live translation"):
        translator.stream(2, shortlist=True)
    folder = shutil.copytree(trained.model, tmp_path / "model")
    assert cli("translate", folder, "--shortlist", stdin="A hat.\n").status == 0
    model = model_of(translator)
    own, other = model.shortlist, model_of(dragoman.load(train(steps=1)))
    for content, cause in [
        (b"x", "damaged"),
        (shortlist_bytes([own], other), "made for another model"),
        (
            shortlist_bytes([replace(own, translations=own.translations + 900)], model),
            "made for another model",
        ),
    ]:
        (folder / SHORTLIST).write_bytes(content)
        plain, short = (cli("translate", folder, *flags, stdin="A hat.\n") for flags in ([], ["--shortlist"]))
        assert (plain.status, short.status) == (0, 2)
        assert f"{SHORTLIST}: {cause}" in short.err
    (folder / SHORTLIST).unlink()
    assert "has no shortlist" in cli("translate", folder, "--shortlist", stdin="A hat.\n").err
    tuned = dragoman.train(
        pairs=trained.path.parent / "pairs.tsv", init=folder, out=tmp_path / "tuned", steps=1
    )
    assert not (tuned.model / SHORTLIST).exists()


def test_too_few_development_pairs_leave_no_token_out(train, toy, tmp_path):
    translator = dragoman.load(train(dev_pairs=write_pairs(tmp_path / "dev.tsv", toy[2000:2002]), steps=2))
    model = model_of(translator)
    assert {*model.shortlist.common, *model.banned_ids} == set(range(model.tokenizers.target.size))
    full, short = (
        translator.translate("A hat.", beam=1, max_length=4, shortlist=each) for each in (False, True)
    )
    assert full[0].text == short[0].text
