import math
import multiprocessing
import shutil
import signal

import numpy as np
import pytest
import torch
from audio_helpers import RATE, SMALL_SPEECH_RUN, chirp, sentences, spoken, write_audio, write_speech
from helpers import as_flags, assert_same_run, checkpoints, last_weights, needs_gpu, read_log
from safetensors.torch import load_file

import dragoman
from dragoman.config.settings import combine, read_recipe, to_recipe
from dragoman.models.decoder import LanguageNetwork
from dragoman.models.speech import JointNetwork
from dragoman.tasks.defaults import PRESETS
from dragoman.tasks.speech_task import SpeechTask


def test_no_setting_is_needed_and_a_small_corpus_gets_characters(cli, manifest, tmp_path):
    done = cli("train", "--audio", manifest, "--out", tmp_path, "--steps", 2)
    assert (done.status, "WER" in done.out, "held out" in done.err) == (0, True, True)
    frozen = read_recipe(tmp_path / "recipe.yaml")
    assert (frozen["tokenizer.type"], frozen["preset"], "batch.tokens" in frozen) == (
        "characters",
        "tiny",
        False,
    )
    assert read_log(tmp_path)[-1]["audio_seconds_per_second"] > 0
    weights = load_file(tmp_path / "model/model.safetensors")
    assert weights["filterbank.mean"].max() < -1


def test_a_recogniser_can_do_without_a_decoder(train_speech, unseen, cli, tmp_path):
    settings = {"model.decoder_layers": 0, "model.dropout": 0, "augment.speeds": 1, "optimizer.lr": 0.02}
    settings |= {"validation.every_steps": 500, "checkpoint.every_steps": 500, "log.every_steps": 100}
    run = train_speech(settings=settings, steps=250)
    assert "accuracy" not in run.dev
    assert not any("decoder" in name for name in load_file(run.model / "model.safetensors"))
    assert dragoman.evaluate(run, audio=unseen)["cer"] < 10
    assert dragoman.evaluate(run, audio=unseen, chunk_ms=960)["cer"] < 20
    assert "has no decoder" in cli("transcribe", run.path, unseen, "--ctc-weight", 0.5).err
    assert cli("report", run.path).status == 0
    with pytest.raises(dragoman.InputError, match="no decoder"):
        train_speech("other", settings | {"validation.metric": "accuracy"})


def test_only_a_recogniser_can_do_without_a_decoder(train):
    with pytest.raises(dragoman.InputError, match="decoder_layers can be 0 only"):
        train(settings={"model.decoder_layers": 0})


@pytest.mark.parametrize(("workers", "number"), [(0, signal.SIGINT), (2, signal.SIGTERM)])
def test_a_resumed_run_equals_an_unbroken_one_with_or_without_workers(
    train_speech, interrupt_at, workers, number
):
    whole = train_speech("whole", steps=24)
    assert read_log(whole)[-1]["epoch"] > 1
    interrupt_at(8, number)
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        train_speech("broken", {"data.workers": workers}, steps=24)
    assert_same_run(train_speech("broken", steps=24), whole)
    assert not multiprocessing.active_children()


def test_some_updates_join_two_utterances_and_their_transcripts(train_speech, monkeypatch):
    joined, loss = [], SpeechTask.loss

    def recording(task, batch):
        tokenizer, own = task._stored.tokenizers.target, [task._examples[index] for index in batch.ids]
        for example, length, labels in zip(own, batch.source_lengths, batch.target.tolist(), strict=True):
            if task.model.training:
                text, first = (
                    tokenizer.decode(labels[1 : labels.index(tokenizer.eos_id, 1)]),
                    tokenizer.decode(example.labels),
                )
                joined.append(text != first)
                assert f"{text} ".startswith(f"{first} ")
                assert joined[-1] == (length > task._features.frames(example) + 1)
        return loss(task, batch)

    monkeypatch.setattr(SpeechTask, "loss", recording)
    train_speech(settings={"augment.concatenation": 0.5, "augment.speeds": 1}, steps=12)
    assert 0 < sum(joined) < len(joined)


def test_augmentation_differs_by_epoch_but_not_by_how_the_update_is_split(train_speech, monkeypatch):
    seen, loss = {}, SpeechTask.loss

    def recording(task, batch):
        if task.model.training:
            assert len(batch) <= task._recipe.batch.micro_examples
            assert batch.padded_size <= 1.15 * 100 * task._recipe.batch.micro_seconds or len(batch) == 1
            for index, row, length in zip(batch.ids, batch.source, batch.source_lengths, strict=True):
                seen.setdefault(index, []).append((int(length), float(row[:length].sum())))
        return loss(task, batch)

    monkeypatch.setattr(SpeechTask, "loss", recording)
    settings = {"model.dropout": 0, "optimizer.name": "adamw", "batch.seconds": 80}
    whole = train_speech("whole", settings | {"batch.micro_examples": 999}, steps=None, epochs=2)
    first = {index: seen.pop(index) for index in list(seen)}
    split = train_speech(
        "split", settings | {"batch.micro_examples": 7, "batch.micro_seconds": 10}, steps=None, epochs=2
    )
    assert seen == first
    assert all(one != other for one, other in seen.values())
    assert {one[0] == other[0] for one, other in seen.values()} == {True, False}
    torch.testing.assert_close(last_weights(split), last_weights(whole), atol=2e-4, rtol=0)


def test_check_and_train_name_every_bad_recording(cli, tmp_path):
    frames = {"short.wav": 4, "tight.wav": 5}
    for name, count in frames.items():
        write_audio(tmp_path / name, chirp()[: 640 * (count - 1) + 100])
    write_audio(tmp_path / "silent.wav", np.zeros(RATE))
    write_audio(tmp_path / "long.wav", spoken("cad " * 90)[0])
    write_audio(tmp_path / "nan.wav", np.full(RATE, np.nan), subtype="FLOAT")
    faults = {
        "short.wav": "Dropped 1 example: more labels than the audio has frames for",
        "tight.wav": "Found 1 doubtful example, still used: too many labels to be sped up",
        "silent.wav": "silent",
        "long.wav": "data.max_seconds",
        "nan.wav": "NaN",
        "gone.wav": "no such file",
    }
    # With its leading space mark, "aab" takes five frames.
    listed = write_speech(tmp_path / "list.tsv", sentences(9, 0), "".join(f"{n}\t{n}\taab\n" for n in faults))
    data = ["--audio", listed, "--dev-audio", write_speech(tmp_path / "dev.tsv", ["ab dc"])]
    checked = cli("check", *data)
    trained = cli("train", *data, "--out", tmp_path / "run", "--epochs", 9, *as_flags(SMALL_SPEECH_RUN))
    assert (checked.status, trained.status) == (0, 0)
    assert "Dropped:      5" in checked.out
    for text in (checked.out, trained.err):
        for line, (name, cause) in enumerate(faults.items(), start=11):
            assert any(
                f"list.tsv:{line}, {tmp_path / name}" in each and cause in each for each in text.split("\n")
            )
    assert read_log(tmp_path / "run", "incidents") == []
    assert all(0 < entry["loss"] < math.inf for entry in read_log(tmp_path / "run"))


def test_mostly_unusable_or_mixed_data_is_refused(cli, tmp_path, manifest, pairs_file):
    listed = write_speech(tmp_path / "list.tsv", ["ab"], "x\tx.wav\tab\ny\ty.wav\tab\n")
    for flags, cause in [
        (["--audio", listed], "only 1 of 3 training utterances can be used"),
        (["--audio", write_speech(tmp_path / "one.tsv", ["ab"])], "too few"),
        (["--audio", manifest, "--dev-pairs", pairs_file], "different tasks"),
        (["--audio", manifest, "--set", "validation.metric=bleu"], "choose from wer"),
        (["--audio", manifest, "--set", "model.conv_kernel=8"], "odd"),
    ]:
        done = cli("train", *flags, "--out", tmp_path / "run")
        assert (done.status, cause in done.err) == (2, True), done.err


def test_a_run_knows_its_audio_by_content(train_speech, manifest, tmp_path, pairs_file):
    train_speech(steps=2)
    moved = shutil.copytree(manifest.parent, tmp_path / "moved") / manifest.name
    assert read_log(train_speech(audio=moved, steps=3))[-1]["step"] == 3
    write_audio(moved.parent / "train/5.wav", spoken("dc")[0])
    with pytest.raises(dragoman.InputError, match="the training data was 120 utterances"):
        train_speech(audio=moved, steps=4)
    with pytest.raises(dragoman.InputError, match="it is for speech recognition"):
        dragoman.train(pairs=pairs_file, out=tmp_path / "run")


def test_whole_speakers_are_held_out(tmp_path, manifest, train_speech, monkeypatch):
    header, *rows = manifest.read_text().splitlines()
    listed = manifest.with_name("speakers.tsv")
    listed.write_text("\n".join([f"{header}\tspeaker", *(f"{row}\t{n // 5}" for n, row in enumerate(rows))]))
    held, validate = [], SpeechTask.validate
    monkeypatch.setattr(
        SpeechTask, "validate", lambda task, *more: held.append(task._dev) or validate(task, *more)
    )
    train_speech(audio=listed, steps=1)
    speakers = [int(each.clip.path.rpartition("/")[2].removesuffix(".wav")) // 5 for each in held[0]]
    assert speakers == speakers[:1] * 5


def test_the_guard_serves_speech_too(train_speech):
    run = train_speech(lr=1e10, steps=20)
    assert "divergence" in {incident["kind"] for incident in read_log(run, "incidents")}
    assert run.dev["loss"] < math.log(266)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_follows_fp32(train_speech, device, precision):
    settings = {"batch.seconds": 3, "model.positions": "xl"}
    runs = [
        train_speech(each, settings | {"precision": each}, steps=4, device=device)
        for each in (precision, "fp32")
    ]
    low, exact = ([entry["loss"] for entry in read_log(run)] for run in runs)
    assert low == pytest.approx(exact, rel=0.02)
    assert len(dragoman.load(runs[0], device=device).transcribe(spoken("ab")[0])) == 1


def test_the_librispeech_recipes_have_the_published_sizes():
    speech = to_recipe(combine(PRESETS["speech"]["big"].settings, read_recipe("librispeech")))
    text = to_recipe(combine(PRESETS["language"]["big"].settings, read_recipe("librispeech-lm")))
    with torch.device("meta"):
        networks = JointNetwork(speech.model, speech.features, 5000), LanguageNetwork(text.model, 5000)
    assert [round(sum(each.numel() for each in network.parameters()) / 1e6) for network in networks] == [
        109,
        93,
    ]
    assert networks[0].front_end.projection.in_features == 640
    assert (speech.features.window, speech.features.hop) == (400, 160)


def test_the_librispeech_recipe_schedules_validates_and_averages_as_published(manifest, tmp_path, caplog):
    small = {f"model.{key}": 32 for key in ("dim", "ffn_dim")} | {"model.front_channels": [2, 2]}
    small |= {
        "model.encoder_layers": 1,
        "model.decoder_layers": 1,
        "checkpoint.average": 3,
        "checkpoint.keep": 20,
    }
    settings = small | {
        "batch.seconds": 9,
        "log.every_steps": 1,
        "validation.beam_every": 4,
        "precision": "fp32",
    }
    data = write_speech(tmp_path / "few.tsv", sentences(10, seed=0))
    run = dragoman.train(
        "librispeech", audio=data, dev_audio=data, out=tmp_path / "run", epochs=9, settings=settings
    )
    log = read_log(run)
    assert [entry["lr"] for entry in log] == pytest.approx([5e-4 * step / 25_000 for step in range(1, 19)])
    assert [entry["epoch"] for entry in log if "dev_accuracy" in entry] == list(range(1, 10))
    assert [entry["epoch"] for entry in log if "dev_beam_wer" in entry] == [4, 8]
    assert "dev_averaged_accuracy" in log[-1]
    assert len(checkpoints(run)) >= 9
    search = dragoman.load(run)._model.config.search
    assert (search.beam, search.ctc_weight, search.lm_weight, search.temperature) == (66, 0.4, 0.6, 1.15)


def test_the_an4_recipe_trains(manifest, tmp_path):
    assert dragoman.train("an4", audio=manifest, out=tmp_path, steps=1).step == 1


def test_the_prior_fades_and_masks_come_in(train_speech, monkeypatch):
    seen, loss = [], SpeechTask.loss

    def recording(task, batch):
        rows = zip(batch.source, batch.source_lengths, strict=True)
        seen.append((batch.prior_weight, any((row[:length] == 0).any() for row, length in rows)))
        return loss(task, batch)

    monkeypatch.setattr(SpeechTask, "loss", recording)
    settings = {"loss.prior_steps": 4, "augment.warmup_steps": 6, "guard.enabled": False}
    train_speech(settings=settings, steps=8)
    assert [weight for weight, _ in seen[:6]] == [0.5, 0.5, 0.5, 0.25, 0, 0]
    assert [is_masked for _, is_masked in seen[:4] + seen[6:8]] == [False] * 4 + [True] * 2
