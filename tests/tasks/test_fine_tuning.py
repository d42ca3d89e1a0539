"""Fine-tuning imported models, and Whisper at work."""

import json

import numpy as np
import pytest
import torch
from audio_helpers import RATE, sentences, spoken, write_audio, write_speech
from helpers import DATA, assert_same_run, write_pairs
from pretrained import PAIRS, SOURCES, published, save_random

import dragoman
from dragoman.decoding.attention_times import attended_spans
from dragoman.metrics.wer import word_errors

SONNET = DATA / "long-audio/sonnet1"
QUICK = {"precision": "fp32", "validation.max_examples": 4, "search.max_length": 8, "batch.tokens": 300}


@pytest.fixture
def tune(tmp_path):
    pairs = write_pairs(tmp_path / "pairs.tsv", PAIRS)

    def run(kind, name="run", settings=None, **options):
        if not (tmp_path / kind).exists():
            save_random(kind, tmp_path / kind)
        options = {"source_lang": "en", "target_lang": "de", "steps": 12, "lr": 0.02} | options
        settings = QUICK | (settings or {})
        return dragoman.train(
            pairs=pairs, init=tmp_path / kind, out=tmp_path / name, settings=settings, **options
        )

    return run


def changed(run, initial):
    before, after = (dict(dragoman.load(each)._model.network.named_parameters()) for each in (initial, run))
    return {name for name in before if not torch.equal(before[name], after[name][: len(before[name])])}


@pytest.mark.parametrize("kind", ["marian with tags", "nllb", "bart", "flan"])
def test_fine_tuning_reports_a_gain_and_fixes_the_languages(tune, kind):
    run = tune(kind)
    assert run.dev["loss"] < run.dev_before["loss"] - 0.1
    model = dragoman.load(run)
    assert model.directions == (("en", "de"),) and model.translate(SOURCES[0])[0].score < 0


def test_the_command_reports_before_and_after(cli, trained, pairs_file, tmp_path):
    command = ["train", "--pairs", pairs_file, "--init", trained.path, "--out", tmp_path, "--steps", 2]
    first, again = cli(*command), cli(*command)
    assert first.out.startswith("Before training: dev BLEU") and again.out == first.out


def test_frozen_parts_stay_as_they_are(tune, tmp_path):
    moved = changed(tune("t5"), tmp_path / "t5")
    assert "encoder.norm.weight" in moved and not any(
        "embedding" in name or "positions" in name for name in moved
    )
    moved = changed(
        tune("t5", "some", {"freeze": ["encoder", "decoder.layers.*.feed_forward"]}), tmp_path / "t5"
    )
    assert {"target_embedding.weight", "decoder.layers.0.feed_forward_norm.weight"} < moved
    assert not any(name.startswith("encoder") or ".feed_forward." in name for name in moved)
    for names, cause in [("encodr", "no part 'encodr'"), ("*", "nothing to train")]:
        with pytest.raises(dragoman.InputError, match=cause):
            tune("t5", "bad", {"freeze": names})


def test_fine_tuning_resumes_exactly(tune, interrupt_at):
    unbroken = tune("m2m100", "unbroken", steps=6)
    interrupt_at(3)
    with pytest.raises(KeyboardInterrupt):
        tune("m2m100", steps=6)
    assert_same_run(resumed := tune("m2m100", steps=6), unbroken)
    assert resumed.dev_before == unbroken.dev_before


def test_t5_is_told_a_new_language_by_name(tune, tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS), "utf-8")
    taught = dragoman.load(tune("t5", source_lang="nl", target_lang="de", steps=1))._model.with_languages(
        None, None
    )
    assert taught.tokenizers.source.decode(taught.network.source_prompt).startswith("translate Dutch to")


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_an_imported_model_can_be_tuned_for_streaming(tune, kind):
    model = dragoman.load(tune(kind, streaming=True, steps=4))
    stream = model.stream(2, max_length=30)
    streamed = stream.push(SOURCES[0]).committed + stream.finish().committed
    assert streamed == model.translate(SOURCES[0], wait_k=2, max_length=30)[0].text


@pytest.fixture(scope="module")
def tuned_whisper(tmp_path_factory, manifest):
    folder = tmp_path_factory.mktemp("whisper")
    save_random("whisper", folder / "saved")
    settings = {"freeze": "none", "precision": "fp32", "validation.every_steps": 1000, "batch.seconds": 20}
    settings |= {f"augment.{key}": 0 for key in ("frequency_masks", "time_masks", "time_warp")}
    options = {"audio": manifest, "init": folder / "saved", "source_lang": "en", "settings": settings}
    return dragoman.train(out=folder / "run", steps=300, lr=0.01, **options)


def test_a_tuned_whisper_drops_its_window_and_may_write_what_was_suppressed(tuned_whisper):
    model, texts = dragoman.load(tuned_whisper), sentences(10, seed=1)
    assert tuned_whisper.dev["loss"] < tuned_whisper.dev_before["loss"] / 4
    assert not model._model.config.features.fill_window and not model._model.config.whisper.suppressed
    recordings = [spoken(text, seed)[0] for seed, text in enumerate(texts)]
    together, alone = (model.transcribe(recordings, batch_size=size) for size in (10, 1))
    assert [each.text for each in together] == [each.text for each in alone]
    assert all([word.word for word in each.words] == each.text.split() != [] for each in together)


def test_whisper_streams_whatever_the_size_of_the_pushes(tuned_whisper):
    model, samples = dragoman.load(tuned_whisper), spoken("cad ab dc", 1)[0]
    stream = model.stream(320)
    updates = [*map(stream.push, np.array_split(samples, 17)), stream.finish()]
    assert (
        "".join(each.committed for each in updates) == model.transcribe(samples, chunk_ms=320)[0].text != ""
    )
    assert model.transcribe(np.zeros(3 * RATE, np.float32), chunk_ms=320)[0].text == ""


def test_what_whisper_cannot_do_is_refused(cli, tmp_path, caplog):
    save_random("whisper", saved := tmp_path / "saved")
    audio = write_audio(tmp_path / "a.wav", spoken("ab")[0])
    assert "no CTC" in cli("transcribe", saved, audio, "--ctc-weight", 0.5).err
    assert (
        "only into English"
        in cli("transcribe", saved, audio, "--source-lang", "en", "--target-lang", "de").err
    )
    manifest = write_speech(tmp_path / "train.tsv", ["cad " * 12, *sentences(20, seed=0)])
    train = ["train", "--audio", manifest, "--init", saved, "--steps", 1, "--out"]
    assert "--streaming" in cli(*train, tmp_path / "live", "--streaming").err
    done = cli(*train, tmp_path / "run")
    assert done.status == 0 and "longer than the model's window" in done.err
    assert dragoman.load(tmp_path / "run")._model.config.features.fill_window


def test_token_times_follow_attention_and_leave_out_pauses():
    logits, is_loud = torch.zeros(2, 4, 60), np.ones(60, bool)
    for row, (start, stop) in enumerate([(0, 20), (20, 30), (30, 45), (45, 60)]):
        logits[:, row, start:stop] = 5
    is_loud[:8] = is_loud[20:33] = False
    spans = attended_spans(logits, [0.5, 0.6, 0.7], is_loud, False)
    assert spans == [(8, 20, 0.5), (20, 20, 0.6), (33, 45, 0.7)]
    assert attended_spans(logits[..., :3], [1, 1, 1], is_loud[:3], False) is None


@pytest.mark.skipif(not SONNET.parent.is_dir(), reason="needs the long recording")
def test_real_whisper_transcribes_long_audio_with_word_times(cli):
    published("openai/whisper-tiny")
    found = json.loads(cli("transcribe", "openai/whisper-tiny", f"{SONNET}.mp3", "--format", "jsonl").out)
    plain = [
        "".join(letter for letter in text.lower() if letter.isalpha() or letter.isspace())
        for text in (found["text"], SONNET.with_suffix(".txt").read_text())
    ]
    assert word_errors(*([" ".join(each.split())] for each in plain)).rate < 35
    starts = [word["start"] for word in found["words"]]
    assert starts == sorted(starts) and starts[-1] > 45
