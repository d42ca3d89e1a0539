"""Wait-k: training, batched decoding and streams all show a word the same source."""

import json
import random
import subprocess
import sys
from itertools import accumulate

import numpy as np
import pytest
import torch
from helpers import SCHEMES, SMALL_RUN, assert_same_run, last_weights, write_pairs

import dragoman
from dragoman.batches.batch import WHOLE, Batch, pad
from dragoman.decoding.policies import WaitKPolicy, units_with_peeks
from dragoman.decoding.wait_k import WaitKScorer
from dragoman.folder.model import TranslationModel
from dragoman.inference.wrapping import wrap
from dragoman.metrics.bleu import bleu
from dragoman.models.output import OutputLayer
from dragoman.tasks.translation import TranslationTask, translation_loss
from dragoman.text.units import UnitTable, split_units


@pytest.fixture(scope="module")
def model(interpreter):
    return dragoman.load(interpreter)


@pytest.fixture(params=["streaming", "offline"])
def either(request):
    return dragoman.load(
        request.getfixturevalue("interpreter" if request.param == "streaming" else "trained")
    )


@pytest.fixture
def sources(toy):
    return [source for source, _ in toy[2000:2020]]


def fragments(text, seed):
    rng = random.Random(seed)
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(0, len(text))))
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def streamed(stream, pieces):
    return "".join([*(stream.push(piece).committed for piece in pieces), stream.finish().committed])


def untrained_like(model, **settings):
    stored = model._model
    torch.manual_seed(0)
    shape = stored.config.model.model_copy(update={"encoder_layers": 2, "decoder_layers": 2, **settings})
    other = TranslationModel.create(stored.config.model_copy(update={"model": shape}), stored.tokenizers)
    other.network.eval()
    return other


@pytest.mark.parametrize("settings", [*({"positions": each} for each in SCHEMES), {"cross_positions": True}])
@pytest.mark.parametrize("k", [1, 2, 5, 50])
def test_streamed_logits_equal_the_masked_training_pass(model, toy, monkeypatch, settings, k):
    """The stream is made to write the reference, and the last scores at each position are kept."""
    stored, (text, reference) = untrained_like(model, **settings), toy[2001]
    tokenizer, look, seen = stored.tokenizers.target, WaitKScorer.look, {}
    source, target = tokenizer.encode([text, reference])

    def steered(scorer, state, tokens, views):
        scores = look(scorer, state, tokens, views)
        position = state.decoders[0].state.length - 1
        seen[position] = scores[0, 0].clone()
        scores[0, 0, [*target, tokenizer.eos_id][position]] = 100
        return scores

    monkeypatch.setattr(WaitKScorer, "look", steered)
    stream = wrap(stored).stream(k, beam=1, tentative=False)
    assert streamed(stream, fragments(text, k)) == reference

    hidden, forward = [], OutputLayer.forward
    monkeypatch.setattr(OutputLayer, "forward", lambda *given: hidden.append(given[1]) or forward(*given))
    padded = (
        *pad([source, source * 2], None, tokenizer.eos_id),
        *pad([target] * 2, tokenizer.bos_id, tokenizer.eos_id),
    )
    with torch.no_grad():
        translation_loss(stored, Batch(np.arange(2), *padded, torch.tensor([k, WHOLE])), 0.0)
        expected = stored.network.output.logits(hidden[0][: len(target)]).log_softmax(-1)
    expected[:, list(tokenizer.banned_ids)] = -torch.inf
    torch.testing.assert_close(
        torch.stack([seen[i] for i in range(len(target))]), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("k", "beam"), [(1, 1), (2, 4), (4, 1)])
def test_a_stream_equals_batched_decoding_for_any_fragments(either, sources, k, beam):
    texts = [*sources[:8], " ".join(sources[:3]), "我们 🙂 x", "one"]
    for seed, (text, found) in enumerate(
        zip(texts, either.translate(texts, wait_k=k, beam=beam), strict=True)
    ):
        assert streamed(either.stream(k, beam=beam, tentative=seed == 0), fragments(text, seed)) == found.text


def test_delays_are_when_a_stream_commits_and_never_below_the_policy(either, sources):
    for text in [*sources[:8], " ".join(sources[:2])]:
        stream, words, delays = either.stream(2, tentative=False), text.split(), []
        for read, word in enumerate(words, 1):
            delays += [read] * len(stream.push(word + " ").committed.split())
        delays += [len(words)] * len(stream.finish().committed.split())
        assert either.translate(text, wait_k=2)[0].delays == tuple(delays)
        if text in sources:
            assert all(delay >= min(2 + index, len(words)) for index, delay in enumerate(delays))
            assert delays[0] == 2


def test_a_large_k_is_whole_sentence_search(either, sources):
    waiting, whole = either.translate(sources, wait_k=99, n_best=3), either.translate(sources, n_best=3)
    for one, other in zip(waiting, whole, strict=True):
        assert [each.text for each in one.alternatives] == [each.text for each in other.alternatives]
        assert one.score == pytest.approx(other.score, abs=1e-4)


def test_unread_source_cannot_change_what_was_committed(either, sources):
    for one, other in zip(sources[:10], sources[10:], strict=True):
        start = " ".join(one.split()[:4])
        both = either.translate([f"{start} {rest.lower()}" for rest in (one, other)], wait_k=2)
        early = [[w for w, d in zip(each.text.split(), each.delays, strict=True) if d <= 4] for each in both]
        assert early[0] == early[1] != []


def test_interleaved_streams_equal_separate_ones(model, sources):
    pieces = [[word + " " for word in text.split()[:5]] for text in sources[:2]]
    streams = [model.stream(1), model.stream(3)]
    together = [
        [stream.push(piece) for stream, piece in zip(streams, pair, strict=True)]
        for pair in zip(*pieces, strict=True)
    ]
    for index, k in enumerate((1, 3)):
        alone = model.stream(k)
        assert [alone.push(piece) for piece in pieces[index]] == [pair[index] for pair in together]
        assert alone.finish() == streams[index].finish()


def test_only_whole_words_are_committed_and_the_guess_is_the_rest(model, sources):
    for text in sources[:2]:
        stream = model.stream(2, beam=1)
        updates = [stream.push(character) for character in text]
        last = stream.finish()
        assert (last.committed, last.tentative, last.ended) == (updates[-1].tentative, "", True)
        written = list(filter(None, (each.committed for each in [*updates, last])))
        assert all(piece.startswith(" ") for piece in written[1:]) and len(written) > 1


def test_each_word_is_encoded_once_and_long_text_is_cut_into_sentences(model, sources, monkeypatch):
    network, starts = model._model.network, []
    encode = network.encode_unit
    monkeypatch.setattr(
        network, "encode_unit", lambda tokens, past: starts.append(past[0].length) or encode(tokens, past)
    )
    separate = " ".join(each.text for each in model.translate(sources, wait_k=3, beam=1))
    assert streamed(model.stream(3, beam=1, tentative=False), [" ".join(sources)]) == separate
    assert len(starts) == sum(len(text.split()) + 1 for text in sources)
    assert streamed(model.stream(3, beam=1, tentative=False), ["dog " * 150, "🙂" * 100])
    assert max(starts) <= model._model.config.max_sentence_tokens


def test_one_model_serves_every_k_and_beats_an_offline_one_at_a_small_k(model, trained, toy):
    texts, references = zip(*toy[2000:], strict=True)

    def score(translator, k):
        return bleu([each.text for each in translator.translate(texts, wait_k=k, beam=1)], references, "13a")[
            0
        ]

    assert score(dragoman.load(trained), 1) < score(model, 1) < score(model, 4)
    assert score(model, None) > 0.8 * score(dragoman.load(trained), None)


def test_an_ensemble_and_a_language_model_join_in(model, interpreter, pairs_file, toy, sources, tmp_path):
    (tmp_path / "de.txt").write_text("".join(f"{target}\n" for _, target in toy[:100]))
    settings = SMALL_RUN | {
        "tokenizer.from": interpreter.path,
        "tokenizer.size": None,
        "model.encoder_layers": None,
    }
    lm = dragoman.load(
        dragoman.train(text=tmp_path / "de.txt", out=tmp_path / "lm", steps=5, settings=settings)
    )
    search = {"ensemble": [model], "lm": lm, "lm_weight": 0.3, "beam": 2}
    (found,) = model.translate(sources[0], wait_k=2, **search)
    assert streamed(model.stream(2, **search), sources[0]) == found.text
    assert found.score < model.translate(sources[0], wait_k=2, beam=2)[0].score


def test_a_length_limit_holds_in_a_stream(model, sources):
    (found,) = model.translate(sources[0], wait_k=1, max_length=3)
    assert found.truncated and streamed(model.stream(1, max_length=3), sources[0]) == found.text


def test_bad_use_of_a_stream_is_refused(model):
    for k in (0, -1, 2.5, "3"):
        with pytest.raises(dragoman.InputError, match="wait-k"):
            model.stream(k)
    stream = model.stream()
    with pytest.raises(dragoman.InputError, match="not a string"):
        stream.push(b"A dog")
    assert stream.finish() == stream.finish() == dragoman.Update("", "", ended=True)
    with pytest.raises(dragoman.InputError, match="finished"):
        stream.push("A dog")


def test_a_streaming_run_resumes_exactly_and_any_split_gives_its_weights(train, interrupt_at):
    unbroken = train("unbroken", streaming=True)
    interrupt_at(7)
    with pytest.raises(KeyboardInterrupt):
        train(streaming=True)
    assert_same_run(train(streaming=True), unbroken)
    plain = {"model.dropout": 0, "optimizer.name": "adamw"}
    whole, split = (
        train(f"rows{rows}", plain | {"batch.micro_examples": rows}, streaming=True, steps=4)
        for rows in (99, 3)
    )
    torch.testing.assert_close(last_weights(split), last_weights(whole), atol=2e-4, rtol=0)
    with pytest.raises(dragoman.InputError, match=r"streaming\.enabled was False"):
        train("offline", steps=1) and train("offline", steps=2, streaming=True)


def test_a_recipe_can_fix_k_and_start_from_a_whole_sentence_model(trained, pairs_file, tmp_path, monkeypatch):
    drawn, loss = set(), TranslationTask._loss
    monkeypatch.setattr(
        TranslationTask, "_loss", lambda *given: drawn.update(given[1].latencies.tolist()) or loss(*given)
    )
    run = dragoman.train(
        pairs=pairs_file, init=trained, out=tmp_path, steps=10, settings={"streaming.wait_k": 5}
    )
    assert drawn == {5} and run.dev["loss"] < 1.5 * trained.dev["loss"] + 0.5
    assert dragoman.load(run).stream().push("A dog sees a ").committed == ""


def test_training_begins_on_whole_sentences_unless_the_model_has_been_trained(train, monkeypatch):
    drawn, loss = [], TranslationTask._loss

    def noted(task, batch, smoothing):
        if task.model.training:
            drawn.append(set(batch.latencies.tolist()))
        return loss(task, batch, smoothing)

    monkeypatch.setattr(TranslationTask, "_loss", noted)
    settings = {"streaming.wait_k": 2, "guard.enabled": False}
    run = train("first", settings, steps=16)
    assert drawn[:5] == [{WHOLE}] * 5 and drawn[6] == {2, WHOLE} and drawn[8:] == [{2}] * 8
    drawn.clear()
    train("first", settings, steps=20)
    train("second", {"tokenizer.size": None}, init=run, steps=4)
    assert drawn == [{2}] * 8


def test_the_command_translates_files_and_reports_latency(cli, interpreter, model, toy, tmp_path):
    done = cli("translate", interpreter.path, "--wait-k", 5, "--format", "jsonl", stdin="A dog\n\n")
    short, empty = map(json.loads, done.out.splitlines())
    assert (short["text"], set(short["delays"]), empty["text"]) == (model.translate("A dog")[0].text, {2}, "")
    data = ["evaluate", interpreter.path, "--pairs", write_pairs(tmp_path / "a.tsv", [("A dog", "Ein Hund")])]
    assert json.loads(cli(*data, "--wait-k", 5, "--json").out)["al"] == 2
    assert "AL 2.00, LAAL 2.00" in cli(*data, "--wait-k", 5).out

    write_pairs(tmp_path / "a.tsv", toy[2000:2020])
    rows = json.loads(cli(*data, "--wait-k", "1,3", "--json", "--plot", tmp_path / "a.png").out)
    assert [row["wait_k"] for row in rows] == [1, 3] and rows[0]["al"] < rows[1]["al"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    header, first, *_ = cli(*data, "--wait-k", "1,3").out.splitlines()
    assert header.split() == ["k", "BLEU", "chrF", "AL", "LAAL", "DAL", "AP"]
    assert first.split()[:2] == ["1", f"{rows[0]['bleu']:.2f}"]
    for flags in (["--wait-k", "0"], ["--wait-k", "1,x"], ["--plot", "a.png"], ["--chunk-ms", "320"]):
        assert cli(*data, *flags).status == 2


@pytest.mark.parametrize("step", ["word", "character"])
def test_stream_files_get_a_line_for_each_line(cli, interpreter, model, sources, step):
    texts = [sources[0], "我们在北京。", sources[1]]
    sentences = [
        list(accumulate(text.replace(" ", "\0 ").split("\0") if step == "word" and " " in text else text))
        for text in texts
    ]
    lines = [*sentences[0], *sentences[1], "", *sentences[2]]
    written = cli("translate", interpreter.path, "--stream", "--wait-k", 2, stdin="\n".join(lines)).out
    written = iter(written.removesuffix("\n").split("\n"))
    for text, sentence in zip(texts, sentences, strict=True):
        if text == texts[2]:
            assert next(written) == ""
        added = [next(written) for _ in sentence]
        assert "".join(added) == model.translate(text, wait_k=2)[0].text
        assert added[0] == "" and (text == texts[1] or any(added[:-1]))
    assert list(written) == []


def test_a_stream_file_works_in_a_pipe(interpreter):
    command = [sys.executable, "-m", "dragoman", "translate", interpreter.path, "--stream", "--wait-k", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"The\nThe dog\nThe dog sees\n")
        assert process.stdout.readline() == b"\n"
        assert process.stdout.readline().strip()
        process.stdin.close()
        assert process.stdout.read().count(b"\n") == 1


def test_in_training_a_view_does_not_give_away_where_a_word_ends():
    table = UnitTable([" a", "b", "", " "], eos_id=2)
    going_on, ending = (np.tile([0, second, 2], (500, 1)) for second in (1, 0))
    one, other = (units_with_peeks(each, table, 257 * np.arange(500)) for each in (going_on, ending))
    assert (one[:, 1] == other[:, 1]).all() and set(one[:, 1]) == {1, 2} and set(one[:, 0]) == {1}
    after_a_space = units_with_peeks(np.tile([3, 1], (500, 1)), table, np.arange(500))
    assert set(after_a_space.flat) == {1}


def test_a_word_ends_if_the_words_that_may_follow_are_likelier_together():
    pace = WaitKPolicy.start(1, UnitTable([" a", " b", ",", ""], eos_id=3))
    pace.offer(0, would_end=False)
    assert pace.best(torch.tensor([0.25, 0.35, 0.4, 0]).log()) == 1
    assert pace.best(torch.tensor([0.15, 0.25, 0.6, 0]).log()) == 2


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("2. The woman buys {{ an item }} for %s.", ["2. ", "{{ an item }}", "%s"]),
        (
            "He sells <a href='x y'>the old car</a> at www.example.org. 🙂",
            ["<a href='x y'>", "</a>", "www.example.org", "🙂"],
        ),
        ("*** 42 ***", ["*** 42 ***"]),
        ("We need 東京.\n- She buys a red lamp.", ["東京", "- "]),
    ],
)
def test_a_stream_keeps_spans_in_order_and_equals_batched_decoding(either, text, kept):
    glossary = {"red lamp": "Rotlicht"}
    (whole,) = either.translate(text, wait_k=2, glossary=glossary)
    stream = either.stream(2, glossary=glossary)
    assert streamed(stream, fragments(text, 0)) == whole.text
    assert stream.warnings == whole.warnings
    assert [whole.text.count(span) for span in kept] == [1] * len(kept)
    assert "</a>" not in whole.text.partition("<a ")[0]
    assert len(whole.delays) == len(split_units(whole.text))
    assert "red lamp" not in text or "Rotlicht" in whole.text or whole.warnings
