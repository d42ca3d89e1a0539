"""One model for several directions."""

import re
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
import torch
from helpers import SMALL_RUN, assert_same_run, batch_of, random_network, random_pairs, read_log
from simuleval_standin import build, import_agents, simulate
from stored_outputs import FORMAT_1

import dragoman
from dragoman.config.schema import DataConfig
from dragoman.corpora.problems import Problems
from dragoman.corpora.text.corpus import Corpus

CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyzäöüß", "абцдефгхийклмнопщрстувшжызэёюч")


def table(path, header, pairs):
    path.write_text(
        "".join("\t".join(row) + "\n" for row in [*[header.split()] * bool(header), *pairs]), "utf-8"
    )
    return str(path)


def in_cyrillic(pairs):
    return [(source, target.lower().translate(CYRILLIC)) for source, target in pairs]


def three_way_data(folder, toy):
    return [
        table(folder / "de.tsv", "en de", toy[:800]),
        table(folder / "ru.tsv", "en ru", in_cyrillic(toy[:200])),
    ]


@pytest.fixture(scope="module")
def polyglot(shared_folder, toy):
    with shared_folder("polyglot") as folder:
        settings = SMALL_RUN | {"model.dropout": 0, "tokenizer.size": 700, "validation.max_examples": 24}
        settings |= {"validation.every_steps": 1000, "checkpoint.every_steps": 1000, "log.every_steps": 100}
        data = {"pairs": three_way_data(folder, toy), "both_directions": True}
        return dragoman.train(out=folder / "run", steps=200, settings=settings, **data)


@pytest.fixture
def read(tmp_path, toy):
    """Each of `names` is a table's header, or the suffixes of two aligned files: `.en .de`."""

    def files(names, prefix):
        found = {"source": [], "target": [], "pairs": []}
        for index, name in enumerate(names):
            pairs = toy[1000 * bool(prefix) + 30 * index :][:30]
            if not name.startswith("."):
                found["pairs"].append(table(tmp_path / f"{prefix}{index}.tsv", name, pairs))
                continue
            for side, suffix, lines in zip(found, name.split(), zip(*pairs, strict=True), strict=False):
                found[side].append(table(tmp_path / f"{prefix}{index}{suffix}", "", zip(lines)))
        return {prefix + key: value for key, value in found.items()}

    def corpus(*names, dev=(), **options):
        made = Corpus(DataConfig(**files(names, ""), **files(dev, "dev_"), **options), 100, None, Problems())
        made.pairs = list(made.training_pairs())
        made.close()
        return made

    return corpus


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (["en-US de", "en de-AT", ".en-GB .deu"], {}, "en-GB>de"),
        (["", "en de", ".txt .text", "de en"], {}, "en>de"),
        (["zh-Hans en", "zh-Hant en"], {}, "zh-Hans>en"),
        ([".en .de", ".en .mt"], {"target_lang": "de"}, "en>de"),
        (["en zh-Hans", "en zh-Hant"], {}, "en>zh-Hans en>zh-Hant"),
        ([".en .de", "en-US fr", "de en", "fr de"], {}, "en>de en>fr fr>de"),
        (["es shp", "bzd es"], {"source_lang": "es"}, "es>shp es>bzd"),
        (["source de", "source fr"], {"source_lang": "en"}, "en>de en>fr"),
        ([".en .de", ".txt .fr"], {}, "en>de en>fr"),
        ([".es .quy", ".es .quz"], {}, "es>quy es>quz"),
        ([".en .de", ".de .en"], {}, "en>de de>en"),
        ([".en .de", ""], {"both_directions": True}, "en>de de>en"),
        (["en de", "en fr"], {"both_directions": True}, "en>de en>fr de>en fr>en"),
    ],
)
def test_files_are_grouped_by_the_languages_that_they_name(read, names, options, expected):
    corpus = read(*names, **options)
    assert " ".join(map(">".join, corpus.directions)) == expected
    everything = set(range(len(corpus.directions)))
    assert {pair.direction for pair in corpus.pairs} == {pair.direction for pair in corpus.dev} == everything


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (["en de", "en fr", ""], {}, "2.tsv: the data has several directions, and this file's is unclear"),
        ([".txt .de", ".txt .fr"], {}, "unclear"),
        (["en de", "en fr"], {"dev": [""]}, "dev_0.tsv: .*unclear"),
        (["en de", "en fr"], {"dev": ["en es"]}, "this is en to es, but .* en to de, en to fr"),
        (["en de", "en fr"], {"target_lang": "de"}, "has no text in de"),
        ([".en .de", ".de .en"], {"source_lang": "en"}, "swapped"),
        ([".es .shp", ".wixarika .es"], {}, "unclear"),
        (["en de", "en fr", "en de fr"], {}, "has the languages en, de, fr; choose"),
        ([""], {"both_directions": True}, "needs two languages"),
    ],
)
def test_an_unclear_direction_is_refused(read, names, options, cause):
    with pytest.raises(dragoman.InputError, match=cause):
        read(*names, **options)


@pytest.mark.parametrize(
    ("suffixes", "doubted"),
    [("shp wixarika", 1), ("shipibo wixarika", 2), ("shp mix", 1), ("wixarika wixarika", 0), ("shp tgt", 0)],
)
def test_a_suffix_that_may_be_another_language_is_named(read, suffixes, doubted):
    messages = read(*(f".es .{suffix}" for suffix in suffixes.split())).problems.messages()
    counts = [re.match(r"Found (\d+)", each)[1] for each in messages if "no known language" in each]
    assert sum(map(int, counts)) == doubted


def test_cleaned_files_keep_languages_whose_codes_are_words(cli, tmp_path, toy):
    files = [
        (flag, table(tmp_path / f"{code}.{suffix}", "", zip(lines)))
        for code in ("ace", "min")
        for flag, suffix, lines in zip(
            ("--source", "--target"), ("es", code), zip(*toy[:60], strict=True), strict=True
        )
    ]
    assert cli("check", *chain(*files), "--out", tmp_path / "clean").status == 0
    assert "es to ace, es to min" in cli("check", "--pairs", tmp_path / "clean/kept.*.tsv").out
    assert (
        "kept.es-min.tsv is not from this check"
        in cli("check", *chain(*files[:2]), "--out", tmp_path / "clean").out
    )


def test_a_language_of_the_first_model_is_not_given_to_files_in_another(tmp_path, toy):
    source, target = (
        table(tmp_path / name, "", zip(lines))
        for name, lines in zip(("a.fr", "a.en"), zip(*toy[:60], strict=True), strict=True)
    )
    options = {"source": source, "target": target, "source_lang": "fr", "settings": {"search.max_length": 3}}
    run = dragoman.train(init=FORMAT_1 / "model", out=tmp_path / "run", steps=1, **options)
    assert dragoman.load(run).directions == (("fr", "en"),)


def test_no_development_pair_is_trained_on_either_way_round(read, caplog):
    corpus = read("en de", "en fr", dev=["fr en"], both_directions=True)
    assert "no development files for en to de" in caplog.text
    by_direction = [[pair[:2] for pair in corpus.dev if pair.direction == each] for each in range(4)]
    assert list(map(len, by_direction)) == [3, 25, 3, 25]
    assert by_direction[2] == [pair[::-1] for pair in by_direction[0]]
    assert not {pair[:2] for pair in corpus.dev} & {pair[:2] for pair in corpus.pairs}


@pytest.mark.parametrize("live", [False, True])
def test_prompts_of_any_length_share_a_batch(live):
    network, pairs = random_network(), random_pairs([(3, 4), (6, 2), (1, 5)])
    prompts = [((7,), (3,)), ((8, 9, 10), (4,)), ((), (5,))]

    def loss(model, batch):
        units = torch.arange(1, 1 + batch.source.shape[1]).repeat(len(batch), 1)
        views = torch.arange(1, batch.target.shape[1]).repeat(len(batch), 1)
        return model(batch, 0.0, *[units, views] * live).total.item()

    alone = sum(
        loss(network.prompted(*each), batch_of([pair])) for each, pair in zip(prompts, pairs, strict=True)
    )
    assert loss(network, replace(batch_of(pairs), prompts=prompts)) == pytest.approx(alone, rel=1e-5)


def test_it_writes_the_language_that_is_asked_for(polyglot, toy):
    model, sources = dragoman.load(polyglot), [source for source, _ in toy[2000:2010]]
    assert model.directions == (("en", "de"), ("en", "ru"), ("de", "en"), ("ru", "en"))
    outputs = (model.translate(sources, target_lang=code, beam=1, max_length=12) for code in ("German", "ru"))
    german, russian = (sum(bool(re.search("[а-я]", each.text)) for each in found) for found in outputs)
    assert german <= 1 and russian >= 5
    stream = model.stream(2, source_lang="en-US", target_lang="ru")
    streamed = stream.push(sources[0]).committed + stream.finish().committed
    assert streamed == model.translate(sources[0], wait_k=2, target_lang="ru")[0].text != ""


def test_it_refuses_a_direction_that_it_lacks_or_that_is_unclear(polyglot, cli):
    for flags, cause in [
        ("", "give --target-lang; this model has en to de, en to ru, de to en, ru to en"),
        ("--target-lang en", "give --source-lang"),
        ("--source-lang de --target-lang ru", "does not translate from de to ru"),
        ("--target-lang fr", "does not translate to fr"),
    ]:
        done = cli("translate", polyglot.path, *flags.split(), stdin="the dog\n")
        assert (done.status, done.out) == (2, "") and cause in done.err


def test_each_direction_has_its_score_and_its_lexicon(polyglot):
    for name in ("bleu", "loss"):
        each = [polyglot.dev[f"{name}/{direction}"] for direction in ("en-de", "en-ru", "de-en", "ru-en")]
        assert polyglot.dev[name] == pytest.approx(np.mean(each)) and len(set(each)) == 4
    assert "dev_bleu/ru-en" in read_log(polyglot)[-1]
    model = dragoman.load(polyglot)._model
    english, german = (
        model.with_languages(code, target).lexicon.words for code, target in (("en", "de"), ("de", "en"))
    )
    assert "the" in english - german and "Arzt" in german - english


def test_files_of_several_directions_are_scored_apart(polyglot, cli, tmp_path, toy):
    russian = [pair[::-1] for pair in in_cyrillic(toy[2000:2003])]
    files = [table(tmp_path / "a.tsv", "en de", toy[2000:2003]), table(tmp_path / "b.tsv", "ru en", russian)]
    alone = [dragoman.evaluate(polyglot, pairs=file, beam=1) for file in files]
    languages = [{"source_lang": "en", "target_lang": "de"}, {"source_lang": "ru", "target_lang": "en"}]
    assert dragoman.evaluate(polyglot, pairs=files, beam=1) == list(map(dict.__or__, alone, languages))
    printed = cli("evaluate", polyglot.path, "--pairs", tmp_path / "*.tsv", "--beam", 1).out
    assert [line.split()[:2] for line in printed.splitlines()[:3]] == [
        ["Source", "Target"],
        ["en", "de"],
        ["ru", "en"],
    ]


def test_each_direction_is_scored_with_its_own_glossary(polyglot, tmp_path):
    files = [
        table(tmp_path / f"{code}.tsv", f"en {code}", [("I see the ball.", "x")]) for code in ("de", "ru")
    ]
    terms = [
        table(tmp_path / f"terms-{code}.tsv", f"en {code}", [("ball", term)])
        for code, term in (("de", "Ball"), ("ru", "мяч"))
    ]
    rows = dragoman.evaluate(polyglot, pairs=files, glossary=terms, beam=1, max_length=12)
    assert rows == [
        dragoman.evaluate(polyglot, pairs=file, glossary=own, beam=1, max_length=12)
        | {"source_lang": "en", "target_lang": code}
        for file, own, code in zip(files, terms, ("de", "ru"), strict=True)
    ]
    with pytest.raises(dragoman.InputError, match="has no text in"):
        dragoman.evaluate(
            polyglot, pairs=files, glossary=[table(tmp_path / "fr.tsv", "en fr", [("ball", "balle")])]
        )


def test_it_runs_under_simuleval(polyglot, toy):
    agent = build(import_agents().TextAgent, "--model", polyglot.path, "--wait-k", 2, "--target-lang", "ru")
    (expected,) = dragoman.load(polyglot).translate(toy[2000][0], wait_k=2, target_lang="ru")
    assert simulate(agent, toy[2000][0].split())[0].split() == expected.text.split()


def test_it_exports(polyglot, cli, tmp_path, toy):
    pytest.importorskip("ctranslate2")
    assert cli("export", polyglot.path, "--format", "ctranslate2", "--out", tmp_path / "out").status == 0
    models = [dragoman.load(each, threads=1) for each in (polyglot, tmp_path / "out")]
    assert models[0].directions == models[1].directions
    for code in ("de", "ru"):
        ours, theirs = (each.translate(toy[2000][0], target_lang=code, beam=1)[0].text for each in models)
        assert ours == theirs


def test_small_directions_get_more_than_their_share(train, tmp_path, toy, monkeypatch):
    plans = []
    monkeypatch.setattr("dragoman.tasks.run._announce", lambda recipe, task, device: plans.append(task.plan))
    for temperature in (1, 2):
        settings = {"data.temperature": temperature, "tokenizer.type": "words", "tokenizer.size": None}
        train(f"{temperature}", settings, pairs=three_way_data(tmp_path, toy), steps=1)
    shares = [(plan.mix.epoch(1, 0) >= 796).mean() for plan in plans]
    assert shares == pytest.approx([1 / 5, 1 / 3], abs=0.02)


@pytest.mark.parametrize("streaming", [None, True])
def test_it_resumes_exactly(train, tmp_path, toy, interrupt_at, streaming):
    data = {"pairs": three_way_data(tmp_path, toy[:100]), "both_directions": True}
    options = {"steps": 6, "streaming": streaming, "settings": {"search.max_length": 5}} | data
    unbroken = train("unbroken", **options)
    interrupt_at(3)
    with pytest.raises(KeyboardInterrupt):
        train(**options)
    if streaming:
        (tmp_path / "de.tsv").touch()  # so that the files are read again
    assert_same_run(train(**options), unbroken)
    table(tmp_path / "ru.tsv", "en uk", in_cyrillic(toy[:100]))
    with pytest.raises(dragoman.InputError, match=r"cannot be resumed.* en to uk"):
        train(**options)


def test_it_can_be_tuned_on_one_of_its_directions(polyglot, tmp_path, toy):
    pairs = table(tmp_path / "pairs.tsv", "en ru", in_cyrillic(toy[:100]))
    run = dragoman.train(init=polyglot, pairs=pairs, out=tmp_path / "run", steps=1)
    assert dragoman.load(run).directions == (("en", "ru"),)
    assert run.dev_before["loss"] < polyglot.dev["loss/en-ru"] + 0.5
