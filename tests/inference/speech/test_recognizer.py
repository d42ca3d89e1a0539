import json
import re

import numpy as np
import pytest
import soxr
import torch
import torch.nn.functional as F
from audio_helpers import (
    RATE,
    chirp,
    encode_audio,
    encode_tracks,
    sentences,
    spoken,
    write_audio,
    write_speech,
)
from helpers import DATA

import dragoman
from dragoman.inference.speech.backend import SpeechBackend
from dragoman.metrics.wer import word_errors

TEXT = "cad b aab"
SHARED = DATA
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the real corpora are not beside the checkout")


@pytest.fixture(scope="module")
def model(recogniser):
    return dragoman.load(recogniser)


def records(done):
    return [json.loads(line) for line in done.out.splitlines()]


@pytest.mark.parametrize(
    "flags",
    [[], ["--beam", 1], ["--ctc-weight", 1, "--beam", 1], ["--ctc-weight", 1], ["--temperature", 1.15]],
)
def test_every_search_reads_unseen_speech(cli, recogniser, unseen, flags):
    done = cli("transcribe", recogniser.path, unseen, *flags)
    assert done.status == 0
    assert word_errors(done.out.splitlines(), sentences(20, seed=1)).total <= 1


def test_every_command_takes_the_columns(cli, recogniser, tmp_path):
    manifest = write_speech(tmp_path / "a.tsv", sentences(12, seed=1))
    manifest.write_text(manifest.read_text().replace("audio\ttext", "Ton\tSatz"))
    flags = ["--column", "audio=Ton", "--column", "text=Satz"]
    for *command, sign in [
        ("transcribe", recogniser.path, sentences(12, seed=1)[0]),
        ("evaluate", recogniser.path, "--audio", "WER"),
        ("check", "--audio", "utterances"),
    ]:
        assert cli(*command, manifest).status == 2
        done = cli(*command, manifest, *flags)
        assert done.status == 0 and sign in done.out


def test_the_track_is_chosen(cli, recogniser, model, tmp_path):
    tracks = [{"parts": [(0, spoken(text)[0].astype(np.float32))]} for text in ("dc ab", TEXT)]
    path = encode_tracks(tmp_path / "a.mkv", tracks, "flac")
    assert cli("transcribe", recogniser.path, path).out == "dc ab\n"
    assert cli("transcribe", recogniser.path, path, "--track", 2).out == f"{TEXT}\n"
    assert model.transcribe(path, track=2)[0].text == TEXT


def test_a_tensor_may_have_gradients(model):
    assert model.transcribe(torch.tensor(spoken(TEXT)[0], requires_grad=True))[0].text == TEXT


def test_audio_past_a_limit_is_named_and_the_rest_goes_on(cli, recogniser, tmp_path):
    slow, good = (
        write_audio(tmp_path / "slow.wav", rate=999),
        write_audio(tmp_path / "a.wav", spoken(TEXT)[0]),
    )
    done = cli("transcribe", recogniser.path, slow, good)
    assert (done.status, done.out) == (4, f"\n{TEXT}\n") and "slow.wav: the sample rate must be" in done.err
    assert cli("transcribe", recogniser.path, "-", stdin=(tmp_path / "slow.wav").read_bytes()).status == 2


def test_results_do_not_depend_on_the_batch(model, unseen):
    noisy = [spoken(text)[0] + np.random.default_rng(0).normal(0, 0.1) for text in sentences(16, seed=2)]
    alone, together = (model.transcribe(noisy, batch_size=size, n_best=3) for size in (1, 16))
    for one, other in zip(alone, together, strict=True):
        assert [each.text for each in one.alternatives] == [each.text for each in other.alternatives]
        assert len({each.text for each in one.alternatives}) == 3
        assert [(word.start, word.end) for word in one.words] == [
            (word.start, word.end) for word in other.words
        ]
        assert one.score == pytest.approx(other.score, abs=1e-4)


@torch.no_grad()
def test_a_score_is_the_weighted_sum_of_forced_scores(model, language_model):
    lm, samples, network = dragoman.load(language_model), spoken("dc ab")[0], model._model.network
    (found,) = model.transcribe(samples, ctc_weight=0.4, lm=lm, lm_weight=0.06, temperature=1.15)
    tokenizer = model._model.tokenizers.target
    labels = tokenizer.encode([found.text])[0]
    features = network.filterbank(torch.from_numpy(samples))
    encoded = network.encode(features[None], torch.tensor([len(features)]))

    def forced(decoder, source):
        logits = decoder.advance(torch.tensor([[tokenizer.bos_id, *labels]]), decoder.start(source))[0]
        return -F.cross_entropy(logits / 1.15, torch.tensor([*labels, tokenizer.eos_id]), reduction="sum")

    posteriors = network.posteriors(encoded)[0]
    lengths = ((len(posteriors),), (len(labels),))
    ctc = -F.ctc_loss(posteriors, torch.tensor(labels), *lengths, network.vocabulary, reduction="sum")
    total = (
        0.6 * forced(network, encoded.source_for(network))
        + 0.4 * ctc
        + 0.06 * forced(lm._model.network, None)
    )
    assert found.score == pytest.approx(total.item() / (len(labels) + 1), abs=1e-4)


def test_an_ensemble_of_one_model_twice_is_that_model(model):
    (alone,), (twice,) = (model.transcribe(spoken(TEXT)[0], ensemble=more) for more in ([], [model]))
    assert (twice.text, twice.score) == (TEXT, pytest.approx(alone.score, abs=1e-5))


def test_a_language_model_pulls_the_result_its_way(cli, recogniser, language_model, tmp_path):
    audio = write_audio(tmp_path / "a.wav", spoken("ab ab")[0])
    fused = cli("transcribe", recogniser.path, audio, "--lm", language_model.path, "--lm-weight", 100)
    assert set(fused.out.split()) == {"dc"}


def test_length_limits_and_ratios_hold(model, recogniser, train_speech):
    (cut,) = model.transcribe(spoken(TEXT)[0], max_length=4)
    (greedy,) = model.transcribe(spoken(TEXT)[0], max_length=4, beam=1, ctc_weight=1)
    assert (cut.text, cut.truncated) == (greedy.text, greedy.truncated) == ("cad", True)
    settings = {"search.min_length_ratio": 0.5, "search.max_length_ratio": 0.5, "search.ctc_weight": 0}
    bounded = dragoman.load(train_speech(settings=settings, init=recogniser.model, steps=1))
    samples = spoken("b")[0]
    assert bounded.transcribe(samples)[0].text != "b" == model.transcribe(samples)[0].text


def test_words_have_their_times_also_in_a_segment(cli, recogniser, tmp_path):
    samples, times = spoken(TEXT)
    write_audio(tmp_path / "a.wav", np.concatenate([np.zeros(3 * RATE, np.float32), samples]))
    (tmp_path / "list.csv").write_text("id,audio,start\nfirst,a.wav,3\n")
    (found,) = records(cli("transcribe", recogniser.path, tmp_path / "list.csv", "--format", "jsonl"))
    assert (found["id"], found["text"], "error" in found) == ("first", TEXT, False)
    assert [word["word"] for word in found["words"]] == TEXT.split()
    for word, (start, end) in zip(found["words"], times, strict=True):
        # CTC is free to mark a sound a little early or late.
        assert 2.7 + start < word["start"] < word["end"] < 3.3 + end
        assert 0.3 < word["confidence"] <= 1


def test_any_rate_channels_and_codec_give_the_same_text(model, tmp_path):
    samples = spoken(TEXT)[0]
    high = soxr.resample(samples, RATE, 44_100)
    files = [
        write_audio(tmp_path / "stereo.wav", np.stack([high, high], 1), 44_100, subtype="PCM_24"),
        write_audio(tmp_path / "float.wav", samples, subtype="FLOAT"),
        write_audio(tmp_path / "sphere.sph", samples, format="NIST"),
        write_audio(tmp_path / "lossy.mp3", samples, bitrate_mode="CONSTANT", compression_level=0.1),
        encode_audio(tmp_path / "lossy.m4a", high, 44_100, "aac"),
    ]
    assert [each.text for each in model.transcribe(files)] == [TEXT] * 5
    assert model.transcribe((high * 2**15).astype(np.int16), sample_rate=44_100)[0].text == TEXT


def test_nothing_to_hear_gives_an_empty_transcript(cli, recogniser, tmp_path):
    sounds = {"none": np.zeros(0), "click": chirp(0.04), "silence": np.zeros(20 * RATE)}
    files = [write_audio(tmp_path / f"{name}.wav", samples) for name, samples in sounds.items()]
    done = cli("transcribe", recogniser.path, *files, "--format", "jsonl")
    assert done.status == 0
    assert [(each["text"], each["words"]) for each in records(done)] == [("", [])] * 3


def test_unreadable_files_are_named_and_the_others_go_on(cli, model, recogniser, tmp_path):
    bad = ["missing.wav", "empty.wav", "noise.wav", "nan.wav"]
    (tmp_path / "empty.wav").touch()
    (tmp_path / "noise.wav").write_bytes(b"not audio" * 99)
    write_audio(tmp_path / "nan.wav", np.append(spoken(TEXT)[0], np.nan), subtype="FLOAT")
    listed = write_speech(
        tmp_path / "list.tsv", [TEXT, TEXT], "".join(f"{name}\t{name}\tab\n" for name in bad)
    )

    done = cli("transcribe", recogniser.path, listed, "-o", tmp_path / "out.jsonl")
    found = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert (done.status, [each["text"] for each in found]) == (4, [TEXT, TEXT, "", "", "", ""])
    assert all(name in each["error"] and name in done.err for name, each in zip(bad, found[2:], strict=True))

    done = cli("evaluate", recogniser.path, "--audio", listed, "--json", "--errors", tmp_path / "errors.txt")
    scores = json.loads(done.out)
    assert (done.status, scores["wer"]) == (4, 40)
    assert scores["words"] == {"total": 10, "substitutions": 0, "deletions": 4, "insertions": 0}
    assert "missing.wav" in (tmp_path / "errors.txt").read_text()
    stored = cli("evaluate", "--hypotheses", tmp_path / "out.jsonl", "--references", listed, "--json")
    assert json.loads(stored.out)["wer"] == 40

    with pytest.raises(dragoman.InputError, match=r"missing\.wav"):
        model.transcribe(listed)
    assert [bool(each.error) for each in model.transcribe(listed, keep_going=True)] == [False] * 2 + [
        True
    ] * 4


def test_twenty_minutes_lose_and_double_no_word_in_bounded_memory(model, tmp_path, monkeypatch):
    texts, held = sentences(1300, seed=3), []
    # So small a model invents words in a pause that is longer than any it has encoded.
    samples = np.concatenate([spoken(text, seed, pause=0.1)[0] for seed, text in enumerate(texts)])
    assert len(samples) > 1200 * RATE
    search = SpeechBackend.recognise
    monkeypatch.setattr(
        SpeechBackend, "recognise", lambda *given: held.append(sum(map(len, given[1]))) or search(*given)
    )
    (found,) = model.transcribe(write_audio(tmp_path / "long.wav", samples), beam=2, ctc_weight=1)
    assert found.text.split() == [word.word for word in found.words]
    # There are about a thousand joins, and this small model mishears a few words anywhere.
    errors = word_errors([found.text], [" ".join(texts)])
    assert (errors.deletions + errors.insertions <= 4, errors.rate < 1) == (True, True)
    assert found.words[-1].end == pytest.approx(len(samples) / RATE, abs=0.5)
    assert max(held) < 610 * RATE


@pytest.mark.parametrize(("suffix", "time"), [("srt", r"00:00:00,\d{3} --> "), ("vtt", r"00:00\.\d{3} --> ")])
def test_subtitles_follow_the_suffix_and_are_for_one_recording(
    cli, recogniser, unseen, tmp_path, suffix, time
):
    audio, out = write_audio(tmp_path / "a.wav", spoken(TEXT)[0]), tmp_path / f"a.{suffix}"
    assert cli("transcribe", recogniser.path, audio, "-o", out).status == 0
    assert re.search(time + ".*\n" + TEXT, out.read_text())
    assert "one recording" in cli("transcribe", recogniser.path, unseen, "--format", suffix).err


def test_the_wrong_model_for_the_job_is_refused(cli, recogniser, trained, language_model, unseen):
    for arguments, advice in [
        (["translate", recogniser.path], "dragoman transcribe"),
        (["transcribe", trained.path, unseen], "dragoman translate"),
        (["evaluate", language_model.path, "--audio", unseen], "--lm"),
        (["transcribe", recogniser.path, unseen, "--lm-weight", 1], "needs a language model"),
        (["transcribe", recogniser.path, unseen, "--ctc-weight", 2], "ctc_weight"),
        (["transcribe", recogniser.path, unseen, "-o", unseen], "one of the inputs"),
        (["evaluate", recogniser.path, "--audio", unseen, "--errors", unseen], "one of the inputs"),
        (["translate", trained.path, "--lm", language_model.path], "another tokenizer"),
        (["evaluate", recogniser.path, "--audio", unseen, "--text", unseen], "one kind of data"),
    ]:
        done = cli(*arguments)
        assert (done.status, advice in done.err) == (2, True), done.err


def test_a_long_pause_in_room_noise_gets_no_words(model):
    noise = np.random.default_rng(0).normal(0, 0.002, 30 * RATE).astype(np.float32)
    (found,) = model.transcribe(np.concatenate([spoken(TEXT)[0], noise, spoken("dc ab")[0]]))
    assert found.text == f"{TEXT} dc ab"


def test_an_unusable_row_is_not_scored_silently(cli, recogniser, tmp_path):
    listed = write_speech(tmp_path / "list.tsv", [TEXT, TEXT], "odd\t\tab\n")
    done = cli("evaluate", recogniser.path, "--audio", listed)
    assert (done.status, "list.tsv:4" in done.err) == (4, True)


def test_lines_that_look_like_ids_can_be_paired_as_they_are(cli, tmp_path):
    (tmp_path / "out").write_text("Note\tone two three\nWarning\tfour five six\n")
    (tmp_path / "ref").write_text("Hint\tone two three\nDanger\tfour five six\n")
    files = ["evaluate", "--hypotheses", tmp_path / "out", "--references", tmp_path / "ref", "--json"]
    assert "--by-line" in cli(*files).err
    scores = json.loads(cli(*files, "--by-line", "--normalize").out)
    assert (scores["wer"], scores["signature"].endswith("normalized:yes")) == (25, True)


@needs_shared
def test_the_published_error_rate(cli):
    files = [SHARED / f"wer/test-clean.{side}.tsv.gz" for side in ("hyp", "ref")]
    assert (
        "WER 3.654%"
        in cli("evaluate", "--hypotheses", files[0], "--references", files[1], "--metric", "wer").out
    )
