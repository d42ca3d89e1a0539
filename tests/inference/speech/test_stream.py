"""Streaming recognition, on the language of tones."""

import io
import itertools
import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
import torch
from audio_helpers import RATE, SMALL_SPEECH_RUN, sentences, spoken, write_audio, write_speech
from helpers import SCHEMES, SHAPE, assert_same_run

import dragoman
from dragoman.batches.batch import WHOLE, pad_frames
from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.decoding.ctc import CtcPrefixScorer
from dragoman.folder.model import ConformerModel
from dragoman.inference.speech.ctc import EncoderStream
from dragoman.metrics.wer import word_errors
from dragoman.models.speech import JointNetwork

TEXT = "cad ab dc"


@pytest.fixture(scope="module")
def model(listener):
    return dragoman.load(listener)


@pytest.fixture(params=["streaming", "offline"])
def either(request):
    return dragoman.load(
        request.getfixturevalue("listener" if request.param == "streaming" else "recogniser")
    )


def pushed(stream, samples, size):
    return [*(stream.push(samples[at : at + size]) for at in range(0, len(samples), size)), stream.finish()]


def text_of(updates):
    return "".join(each.committed for each in updates)


def pcm(samples):
    return (samples * 32767).astype("<i2")


def with_pauses(texts):
    quiet = np.random.default_rng(0).normal(0, 0.002, RATE).astype(np.float32)
    return np.concatenate(
        [part for seed, text in enumerate(texts) for part in (spoken(text, seed)[0], quiet)]
    )


@pytest.mark.parametrize("scheme", [*SCHEMES, "xl"])
@pytest.mark.parametrize("chunk_ms", [40, 120, 320])
def test_streamed_posteriors_equal_the_masked_training_pass(model, scheme, chunk_ms):
    stored, samples = model._model, torch.from_numpy(spoken(TEXT)[0][:-77])
    changes = {
        "model": stored.config.model.model_copy(update={"positions": scheme, "encoder_layers": 2}),
        "streaming": stored.config.streaming.model_copy(update={"context_ms": 280}),
    }
    torch.manual_seed(0)
    stored = ConformerModel.create(stored.config.model_copy(update=changes), stored.tokenizers)
    network, ear, size = stored.network.eval(), EncoderStream(stored), 16 * chunk_ms
    with torch.no_grad():
        for start in range(0, len(samples), size):
            ear.add(samples[: start + size], min(size, len(samples) - start))
        features = [network.filterbank(each).numpy() for each in (samples, samples.repeat(2))]
        heard = network.encode(*pad_frames(features), torch.tensor([chunk_ms, WHOLE]))
        expected = network.posteriors(heard)[0, : heard.lengths[0]]
    torch.testing.assert_close(ear.posteriors, expected, atol=2e-4, rtol=0)
    assert {layer.length for layer in ear._state.past} == {7}


def test_padding_beyond_the_left_context_gives_finite_gradients():
    network = JointNetwork(ModelConfig(**SHAPE), FeaturesConfig(mels=8), 5, context_ms=80)
    heard = network.encode(torch.randn(2, 200, 8), torch.tensor([200, 9]), torch.tensor([80, 80]))
    heard.frames[: heard.packing.real_tokens].square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.encoder.parameters())


def test_a_forced_prefix_scores_as_it_does_step_by_step():
    torch.manual_seed(0)
    scorer, posteriors, tokens = (
        CtcPrefixScorer(1),
        torch.randn(1, 12, 6).log_softmax(-1),
        torch.tensor([0, 2, 2, 4]),
    )
    stepped, forced = (scorer.start(posteriors, torch.tensor([12])) for _ in range(2))
    total = sum(scorer.score(stepped, tokens[i : i + 1])[0, tokens[i + 1]] for i in range(3))
    assert scorer.force(forced, tokens) == pytest.approx(total.item(), abs=1e-4)
    torch.testing.assert_close(scorer.score(forced, tokens[3:]), scorer.score(stepped, tokens[3:]))


@pytest.mark.parametrize("chunk_ms", [80, 320, 1000])
def test_one_model_serves_every_chunk_size(model, chunk_ms):
    texts = sentences(20, seed=1)
    found = model.transcribe([spoken(text, seed)[0] for seed, text in enumerate(texts)], chunk_ms=chunk_ms)
    assert word_errors([each.text for each in found], texts).total <= 2


def test_push_sizes_types_and_rates_change_nothing(either):
    samples = spoken(TEXT, 1)[0]
    (whole,) = either.transcribe(samples, chunk_ms=160)
    assert whole.text == TEXT == " ".join(word.word for word in whole.words)
    for size in (37, 2560, 10**6):
        updates = pushed(either.stream(160), samples, size)
        assert (text_of(updates), tuple(word for each in updates for word in each.words)) == (
            TEXT,
            whole.words,
        )
    assert text_of(pushed(either.stream(160), pcm(samples), 1000)) == TEXT
    assert text_of(pushed(either.stream(160, 44_100), soxr.resample(samples, RATE, 44_100), 1000)) == TEXT


def test_words_are_guessed_and_committed_before_the_end(either):
    samples = spoken(TEXT, 1)[0]
    updates = pushed(either.stream(160), samples, 2560)
    assert text_of(updates[:-1]).startswith("cad") and any(each.tentative for each in updates)
    delays = [min(160 * (n + 1), len(samples) / 16) for n, each in enumerate(updates) for _ in each.words]
    assert either.transcribe(samples, chunk_ms=160)[0].delays == pytest.approx(delays)


def test_later_audio_cannot_change_what_was_committed_nor_one_stream_another(model):
    one, other = spoken("cad ab dc", 1)[0], spoken("cad ab aab", 1)[0]
    other[: int(1.4 * RATE)] = one[: int(1.4 * RATE)]
    streams, together = [model.stream(80), model.stream(80)], [[], []]
    for start in range(0, len(other), 1280):
        for stream, samples, updates in zip(streams, (one, other), together, strict=True):
            updates.append(stream.push(samples[start : start + 1280]))
    assert together[0][:17] == together[1][:17] and text_of(together[0][:17])
    for samples, updates in zip((one, other), together, strict=True):
        alone = pushed(model.stream(80), samples, 1280)[:-1]
        assert alone == updates[: len(alone)]


def test_a_pause_ends_an_utterance_and_commits_all_of_it(model):
    texts, lines = ["cad ab", "dc", "b aab"], [""]
    *updates, last = pushed(model.stream(160), with_pauses(texts), 2560)
    for update in updates:
        lines[-1] += update.committed
        lines += [""] * update.ended
    assert (lines, last.committed) == (["cad ab", " dc", " b aab", ""], "")


def test_unsure_words_wait_for_the_decoder(model, monkeypatch):
    monkeypatch.setattr("dragoman.inference.speech.ctc._SURE", 2)
    *early, last = pushed(model.stream(160), spoken(TEXT, 1, pause=0.1)[0], 2560)
    assert (text_of(early), last.committed) == ("", TEXT)
    monkeypatch.setattr("dragoman.inference.speech.ctc._LONGEST_WAIT_SECONDS", 0.2)
    *early, last = pushed(model.stream(160), spoken(TEXT, 1, pause=0.1)[0], 2560)
    assert text_of(early).startswith("cad") and text_of([*early, last]) == TEXT


def test_speech_with_no_pause_is_followed_in_bounded_memory(model):
    text = " ".join(sentences(60, seed=5))
    samples, times = spoken(text)
    # The toy decoder has never seen more than three words.
    stream, updates = model.stream(ctc_weight=1), []
    for start in range(0, len(samples), RATE):
        updates.append(stream.push(samples[start : start + RATE]))
        assert len(stream._utterance.samples) <= model._model.config.whole_seconds * RATE
    updates.append(stream.finish())
    assert word_errors([text_of(updates)], [text]).rate < 10
    words = [word for each in updates for word in each.words]
    assert [word.word for word in words] == text_of(updates).split()
    assert words[-1].end == pytest.approx(times[-1][1], abs=0.5)


@pytest.mark.parametrize("seconds", [0, 0.001, 0.04, 5])
def test_silence_gives_no_words(either, seconds):
    assert text_of(pushed(either.stream(), np.zeros(int(seconds * RATE), np.int16), 4000)) == ""


def test_a_stream_says_when_the_length_limit_has_cut_it(model):
    cut, whole = (
        model.transcribe(spoken("cad", 1)[0], chunk_ms=320, max_length=most)[0] for most in (2, None)
    )
    assert (cut.truncated, whole.truncated) == (True, False)


def test_bad_use_of_a_stream_is_refused(model):
    for options in ({"chunk_ms": 0}, {"chunk_ms": None}, {"sample_rate": 0}, {"pause_ms": -1}):
        with pytest.raises(dragoman.InputError):
            model.stream(**options)
    stream, samples = model.stream(), spoken(TEXT, 1)[0]
    for bad in (np.array([np.nan]), "text", None, np.zeros(4, np.uint8)):
        with pytest.raises(dragoman.InputError):
            stream.push(bad)
    assert text_of(pushed(stream, samples, 999)) == TEXT
    with pytest.raises(dragoman.InputError, match="finished"):
        stream.push(samples)


def test_a_recogniser_feeds_a_translator(model, listener, interpreter, cli, tmp_path):
    translator, texts = dragoman.load(interpreter), ["cad ab dc", "b aab"]
    expected = [each.text for each in translator.translate(texts, wait_k=1)]
    updates = pushed(model.stream(160).into(translator.stream(1)), with_pauses(texts), 4000)
    assert (text_of(updates), text_of(each.heard for each in updates)) == (
        " ".join(expected),
        " ".join(texts),
    )
    flags = ["--chunk-ms", 160, "--translator", interpreter.path, "--wait-k", 1]
    assert (
        cli(
            "transcribe", listener.path, "-", *flags, stdin=pcm(with_pauses(texts)).tobytes()
        ).out.splitlines()
        == expected
    )
    audio = write_audio(tmp_path / "a.wav", with_pauses(texts))
    found = json.loads(cli("transcribe", listener.path, audio, *flags, "--format", "jsonl").out)
    assert (found["text"], found["transcript"]) == (" ".join(expected), " ".join(texts))


@pytest.mark.parametrize("form", ["raw", "raw 8000", "PCM_16", "FLOAT"])
def test_standard_input_takes_raw_samples_or_wav(cli, listener, recogniser, form):
    samples, flags = spoken(TEXT, 1)[0], []
    data = pcm(samples).tobytes() + b"\0"
    if form == "raw 8000":
        data, flags = pcm(soxr.resample(samples, RATE, 8000)).tobytes(), ["--sample-rate", 8000]
    elif form != "raw":
        stereo = soxr.resample(np.stack([samples, samples], 1), RATE, 22_050)
        soundfile.write(file := io.BytesIO(), stereo, 22_050, form, format="WAV")
        data = file.getvalue()
    for run in (listener, recogniser):
        done = cli("transcribe", run.path, "-", *flags, stdin=data)
        assert (done.status, done.out) == (0, TEXT + "\n")


def test_live_json_lines_and_subtitles(cli, listener):
    data = pcm(with_pauses(["cad ab", "dc"])).tobytes()
    rows = list(
        map(
            json.loads,
            cli("transcribe", listener.path, "-", "--format", "jsonl", stdin=data).out.splitlines(),
        )
    )
    ends = [row for row in rows if row["ended"]]
    assert [(row["text"], len(row["words"])) for row in ends] == [("cad ab", 2), ("dc", 1)]
    assert any(row["tentative"] for row in rows)
    assert "cad ab\n\n2\n" in cli("transcribe", listener.path, "-", "--format", "srt", stdin=data).out
    assert cli("transcribe", listener.path, "-").out == "\n"
    for bad, cause in [
        (b"OggS" + bytes(40), "convert"),
        (b"\xff\xf3\x88\xc4" + bytes(40), "convert"),
        (b"RIFF\0\0\0\0WAVEfmt ", "header"),
    ]:
        done = cli("transcribe", listener.path, "-", stdin=bad)
        assert done.status == 2 and cause in done.err


def test_words_come_out_of_a_pipe_while_it_is_open(listener):
    command = [sys.executable, "-m", "dragoman", "transcribe", listener.path, "-", "--chunk-ms", "160"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(pcm(with_pauses([TEXT])).tobytes())
        process.stdin.flush()
        assert process.stdout.readline().decode() == TEXT + "\n"
        process.stdin.write(pcm(spoken("b dc", 1, pause=0.1)[0]).tobytes())
        process.stdin.flush()
        # As at a terminal, where Ctrl-C ends the recorder too.
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        assert (process.stdout.read(), process.wait()) == (b"b dc\n", 0)


def test_evaluate_reports_latency_in_milliseconds(cli, listener, tmp_path):
    manifest = write_speech(tmp_path / "a.tsv", ["cad ab dc", "b dc ab"], "gone\tgone.wav\tab\n")
    done = cli("evaluate", listener.path, "--audio", manifest, "--chunk-ms", "80,1280", "--json")
    small, large = json.loads(done.out)
    assert (done.status, small["chunk_ms"], small["words"]["deletions"]) == (4, 80, 1)
    assert 0 < small["dal"] < large["dal"]


def test_a_streaming_run_resumes_exactly_and_can_start_from_an_offline_model(
    recogniser, manifest, tmp_path, interrupt_at
):
    def train(name, **options):
        return dragoman.train(audio=manifest, out=tmp_path / name, steps=8, streaming=True, **options)

    unbroken = train("unbroken", settings=SMALL_SPEECH_RUN)
    interrupt_at(3)
    with pytest.raises(KeyboardInterrupt):
        train("run", settings=SMALL_SPEECH_RUN)
    assert_same_run(train("run", settings=SMALL_SPEECH_RUN), unbroken)

    before, after = (
        dragoman.load(run)._model.network for run in (recogniser, train("from", init=recogniser, lr=1e-9))
    )
    centred, causal = (each.encoder.layers[0].convolution.depthwise.weight for each in (before, after))
    torch.testing.assert_close(causal[..., 3:], centred[..., :4])


@pytest.mark.parametrize("keep_up", [True, False])
def test_a_stream_that_falls_behind_takes_larger_chunks_and_says_so_once(
    recogniser, monkeypatch, caplog, keep_up
):
    clock = itertools.count(step=0.4)
    monkeypatch.setattr("dragoman.inference.speech.stream.time", SimpleNamespace(monotonic=clock.__next__))
    text = " ".join(["cad ab"] * 10)
    samples, stream = spoken(text)[0], dragoman.load(recogniser).stream(160, keep_up=keep_up)
    updates = [*stream.updates(samples), *stream.updates(None)]
    assert (0.42 * len(updates) < stream.seconds + 3) == keep_up
    assert caplog.text.count("cannot keep up") == keep_up
    assert "".join(each.committed for each in updates).count("cad") >= 8
