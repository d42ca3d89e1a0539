"""wav2vec2 and its kin against `transformers`."""

import json

import pytest
import torch
from audio_helpers import RATE, sentences, spoken, write_speech
from helpers import DATA, read_log
from pretrained import published, save_random, transformers
from safetensors.torch import load_file, save_file

import dragoman
from dragoman.audio.decoding import Clip, read_audio

RECORDINGS = [spoken("cad ab dc b")[0], spoken("b", 1)[0][:-37], spoken("aab dc", 2)[0]]
QUICK = {"precision": "fp32", "validation.every_steps": 1000, "batch.seconds": 6, "augment.speeds": 1}


@torch.no_grad()
def assert_same(ours, theirs, processor, recordings):
    """Ours are of one batch, and theirs of each recording alone. Returns our texts."""
    encoded = ours._model.network.encode_recordings(list(map(torch.from_numpy, recordings)))
    tokenizer, texts = processor.tokenizer, []
    for samples, found, length in zip(recordings, encoded.posteriors, encoded.lengths, strict=True):
        logits = theirs.eval()(**processor(samples, sampling_rate=RATE, return_tensors="pt")).logits[0]
        found[:, tokenizer.pad_token_id] = found[:, -1]
        torch.testing.assert_close(found[:length, :-1], logits.log_softmax(-1), atol=2e-3, rtol=2e-4)
        logits[:, ours._model.banned_ids] = -torch.inf
        texts.append(ours.transcribe(samples, vad=False)[0].text)
        assert (
            texts[-1].split() == tokenizer.decode(logits.argmax(-1)).replace(tokenizer.unk_token, "").split()
        )
    return texts


@pytest.mark.parametrize("kind", ["wav2vec2", "xls-r", "mms"])
def test_a_small_random_model(kind, tmp_path):
    theirs, processor = save_random(kind, tmp_path)
    assert_same(ours := dragoman.load(tmp_path), theirs, processor, RECORDINGS)
    text = "acda dc" if kind == "xls-r" else "ACDA DC"
    assert ours._model.tokenizers.target.encode([text]) == [processor.tokenizer(text).input_ids]


def test_the_real_model_transcribes_and_aligns():
    folder, hf = published("facebook/wav2vec2-base-960h"), transformers()
    files = sorted(DATA.glob("librispeech/2033/*/*.flac"))[3:5]
    if not files:
        pytest.skip("the LibriSpeech sample is not here")
    ours, recordings = dragoman.load(folder), [read_audio(Clip(str(each))) for each in files]
    theirs, processor = hf.Wav2Vec2ForCTC.from_pretrained(folder), hf.AutoProcessor.from_pretrained(folder)
    text, _ = assert_same(ours, theirs, processor, recordings)
    unspoken, said = ours.align(
        recordings[0], ["Nobody ever mentioned purple giraffes.", text.capitalize() + "."]
    )
    assert unspoken.start is None and said.confidence > 0.95
    heard = ours.transcribe(recordings[0])[0].words
    assert [each.start for each in said.words] == pytest.approx([each.start for each in heard], abs=0.1)


def test_mms_takes_the_adapters_and_alphabet_of_the_language(tmp_path, cli):
    _, processor = save_random("mms", saved := tmp_path / "saved")
    english = json.loads((saved / "vocab.json").read_text())
    french = {piece.lower(): index for piece, index in english.items()} | {"é": len(english)}
    tables = {"eng": english, "fra": french, "srp-script_latin": english, "srp-script_cyrillic": english}
    (saved / "vocab.json").write_text(json.dumps(tables))
    file = saved / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"target_lang": "eng"}))
    own = {
        key: each.flip(0) for key, each in load_file(saved / "model.safetensors").items() if "adapter" in key
    }
    head = {"lm_head.weight": torch.randn(len(french), 16), "lm_head.bias": torch.zeros(len(french))}
    save_file(own | head, saved / "adapter.fra.safetensors")

    assert cli("import", saved, "--source-lang", "fr", "--out", tmp_path / "fr").status == 0
    theirs = transformers().Wav2Vec2ForCTC.from_pretrained(
        saved, target_lang="fra", ignore_mismatched_sizes=True
    )
    processor.tokenizer = type(processor.tokenizer).from_pretrained(saved, target_lang="fra")
    assert_same(ours := dragoman.load(tmp_path / "fr"), theirs, processor, RECORDINGS)
    assert (ours.source_lang, dragoman.load(saved).source_lang) == ("fr", "en")
    assert (
        "srp-script_latin, srp-script_cyrillic"
        in cli("import", saved, "--source-lang", "sr", "--out", tmp_path / "sr").err
    )
    assert (
        "4 names in its vocab.json"
        in cli("import", saved, "--source-lang", "de", "--out", tmp_path / "de").err
    )


@pytest.mark.parametrize("kind", ["wav2vec2", "xls-r without a head"])
def test_it_learns_a_new_alphabet(kind, tmp_path, cli):
    save_random(kind, saved := tmp_path / "saved")
    manifest = write_speech(tmp_path / "train.tsv", sentences(40, seed=0))
    header, *rows = (line.rpartition("\t") for line in manifest.read_text().splitlines())
    manifest.write_text(
        "\n".join(["".join(header), *(f"{row[0]}\t{row[2].replace('c', 'ɛ')}" for row in rows)])
    )
    run = dragoman.train(audio=manifest, init=saved, out=tmp_path / "run", steps=60, lr=0.003, settings=QUICK)
    assert read_log(run)[-1]["loss"] < read_log(run)[0]["loss"] / 2
    tuned = dragoman.load(run)._model
    assert tuned.text_of(tuned.tokenizers.target.encode(["ɛad ab"])[0]) == "ɛad ab"
    if kind == "wav2vec2":
        before = dragoman.load(saved)._model
        assert tuned.tokenizers.target.encode(["ab"]) == before.tokenizers.target.encode(["AB"])
        assert tuned.tokenizers.target.size == before.tokenizers.target.size + 1
        assert all(map(torch.equal, *(each.network.filterbank.parameters() for each in (before, tuned))))
    else:
        assert "without a CTC layer" in cli("transcribe", saved, manifest).err
    assert dragoman.load(run).transcribe(RECORDINGS[0][:3000], chunk_ms=10)[0].error is None
    assert "no ONNX" in cli("export", run.path, "--format", "onnx", "--out", tmp_path / "out").err
