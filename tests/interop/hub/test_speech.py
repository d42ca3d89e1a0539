"""Parakeet against `transformers`, and SpeechBrain's language model against its own class."""

import io
import json
import os
from pathlib import Path

import pytest
import sentencepiece
import torch
from audio_helpers import RATE, sentences, spoken, write_speech
from helpers import DATA, SMALL_RUN
from pretrained import published, save_random, transformers
from torch import nn

import dragoman
from dragoman.audio.decoding import Clip, read_audio

RECORDINGS = [spoken("cad ab dc b")[0], spoken("b", 1)[0][:-37], spoken("aab dc", 2)[0]]


@torch.no_grad()
def assert_same_posteriors(ours, theirs, processor, recordings):
    """Ours are of one batch, and theirs of each recording alone."""
    encoded = ours._model.network.encode_recordings(list(map(torch.from_numpy, recordings)))
    for samples, found, length in zip(recordings, encoded.posteriors, encoded.lengths, strict=True):
        inputs = processor(samples, sampling_rate=RATE, return_tensors="pt")
        expected = theirs(**inputs).logits[0].log_softmax(-1)
        assert len(expected) - length in (0, 1)
        without_end = torch.cat([found[:length, :-2], found[:length, -1:]], 1)
        torch.testing.assert_close(without_end, expected[:length], atol=2e-3, rtol=0)
        (text,) = processor.batch_decode(theirs.generate(**inputs), skip_special_tokens=True)
        assert ours.transcribe(samples, vad=False)[0].text.split() == text.split()


@pytest.mark.parametrize("kind", ["parakeet", "parakeet without biases"])
def test_a_small_random_parakeet(kind, tmp_path):
    theirs, processor = save_random(kind, tmp_path)
    assert_same_posteriors(dragoman.load(tmp_path), theirs, processor, RECORDINGS)


@pytest.mark.skipif(
    not os.environ.get("DRAGOMAN_TEST_LARGE"), reason="downloads 2.4 GB; set DRAGOMAN_TEST_LARGE=1"
)
def test_real_parakeet():
    folder, hf = published("nvidia/parakeet-ctc-0.6b"), transformers()
    theirs = hf.ParakeetForCTC.from_pretrained(folder, dtype=torch.float32)
    recordings = [read_audio(Clip(str(each))) for each in sorted(DATA.glob("librispeech/2033/*/*.flac"))[3:5]]
    assert_same_posteriors(
        dragoman.load(folder), theirs, hf.AutoProcessor.from_pretrained(folder), recordings
    )


def test_parakeet_learns_capitals_with_its_own_tokens_and_takes_a_language_model(tmp_path, cli):
    save_random("parakeet without biases", saved := tmp_path / "saved")
    manifest = write_speech(tmp_path / "train.tsv", sentences(60, seed=0))
    header, *rows = (line.rpartition("\t") for line in manifest.read_text().splitlines())
    manifest.write_text("\n".join(["".join(header), *(f"{row[0]}\t{row[2].upper()}" for row in rows)]))
    settings = {"freeze": "none", "precision": "fp32", "validation.every_steps": 1000, "batch.seconds": 10}
    settings |= {"augment.frequency_masks": 0, "augment.time_masks": 0, "augment.speeds": 1}
    run = dragoman.train(
        audio=manifest, init=saved, out=tmp_path / "run", steps=400, lr=0.01, settings=settings
    )
    assert run.dev["loss"] < run.dev_before["loss"] / 2
    before, after = (dragoman.load(each)._model.tokenizers.target for each in (saved, run))
    assert after.encode(["CAD AB"]) == before.encode(["cad ab"]) and after.size == before.size
    assert after.decode(after.encode(["CAD AB"])[0]) == "CAD AB"

    (text := tmp_path / "text.txt").write_text("DC DC\nDC\n" * 20)
    own = {"tokenizer.from": run.path, "tokenizer.size": None, "model.encoder_layers": None}
    lm = dragoman.train(text=text, dev_text=text, out=tmp_path / "lm", steps=30, settings=SMALL_RUN | own)
    model = dragoman.load(run)
    assert set(model.transcribe(RECORDINGS[0], lm=dragoman.load(lm), lm_weight=100)[0].text) == set("DC ")
    assert model.transcribe(RECORDINGS[0], chunk_ms=320)[0].text.isupper()
    assert "no ONNX" in cli("export", run.path, "--format", "onnx", "--out", tmp_path / "out").err
    assert (
        "--streaming"
        in cli("train", "--audio", manifest, "--init", saved, "--streaming", "--out", tmp_path / "live").err
    )


def test_a_tuned_whisper_follows_its_generation_config_unless_told_otherwise(tmp_path):
    save_random("whisper", tmp_path)
    stock, file = dragoman.load(tmp_path)._model, tmp_path / "generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"language": "german", "task": "translate"}))
    tuned = dragoman.load(tmp_path)._model
    assert tuned.with_languages(None, None).prompts == stock.with_languages("de", "en").prompts
    assert tuned.with_languages("en", None).prompts == stock.with_languages("en", None).prompts
    assert tuned.with_languages("de", "de").prompts == stock.with_languages("de", None).prompts


YAML = """
d_model: 16
heads: 4
seed: !apply:os.system ["touch sprung"]
lm_model: !new:speechbrain.lobes.models.transformer.TransformerLM.TransformerLM
    d_model: !ref <d_model>
    nhead: !ref <heads>
    activation: !name:torch.nn.GELU
    normalize_before: False
"""
# From torch's names to SpeechBrain's.
RENAMED = {
    "self_attn": "self_att.att",
    "linear1": "pos_ffn.ffn.0",
    "linear2": "pos_ffn.ffn.3",
    "norm1": "norm1.norm",
    "norm2": "norm2.norm",
    "encoder.norm": "encoder.norm.norm",
    "embedding": "custom_src_module.emb.Embedding",
    "head.0": "output_proj.layers.0.w",
    "head.1": "output_proj.layers.1.norm",
    "head.2": "output_proj.layers.2.w",
}


class StandIn(nn.Module):
    """SpeechBrain's `TransformerLM` in torch's own layers, for where SpeechBrain is not installed."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(12, 16)
        layer = nn.TransformerEncoderLayer(16, 4, 24, 0.0, "gelu", 1e-6, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(16, 1e-6), enable_nested_tensor=False)
        self.head = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16, 1e-6), nn.Linear(16, 12))

    def forward(self, tokens):
        angles = torch.arange(tokens.shape[1])[:, None] / 10_000 ** (torch.arange(8) / 8)
        x = 4 * self.embedding(tokens) + torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        return self.head(self.encoder(x, nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])))


def save_language_model(folder, real=False):
    torch.manual_seed(0)
    network = StandIn()
    if real:
        kind = pytest.importorskip("speechbrain.lobes.models.transformer.TransformerLM").TransformerLM
        network = kind(12, 16, 4, 2, 0, 24, 0.0, nn.GELU)
    for name, weight in network.named_parameters():
        weight.detach().normal_(float("norm" in name and "weight" in name), 0.3)
    weights = network.state_dict()
    for old, new in () if real else RENAMED.items():
        weights = {name.replace(old, new): weight for name, weight in weights.items()}
    torch.save(weights, folder / "lm.ckpt")
    sentencepiece.SentencePieceTrainer.Train(
        sentence_iterator=iter(sentences(50, seed=0)),
        model_writer=(pieces := io.BytesIO()),
        vocab_size=12,
        minloglevel=2,
    )
    (folder / "tokenizer.ckpt").write_bytes(pieces.getvalue())
    (folder / "hyperparams.yaml").write_text(YAML)
    return network.eval()


@pytest.mark.parametrize("real", [False, True])
@torch.no_grad()
def test_speechbrains_language_model_gives_its_logits_and_runs_no_code(tmp_path, monkeypatch, real):
    monkeypatch.chdir(tmp_path)
    theirs = save_language_model(tmp_path, real)
    ours = dragoman.load(tmp_path)._model
    tokens = torch.tensor([[1, *ours.tokenizers.target.encode(["cad ab dc b aab"])[0]]])
    state = ours.network.start(None)
    found = torch.cat([ours.network.advance(part, state) for part in tokens.split(2, 1)], 1)
    torch.testing.assert_close(found, theirs(tokens), atol=1e-4, rtol=0)
    assert not Path("sprung").exists()


def test_a_recogniser_shares_its_tokenizer_and_it_can_be_tuned(tmp_path, train_speech):
    (folder := tmp_path / "speechbrain").mkdir()
    save_language_model(folder)
    model, lm = (
        dragoman.load(train_speech(settings={"tokenizer.from": folder}, steps=2)),
        dragoman.load(folder),
    )
    plain, fused = (model.transcribe(RECORDINGS[1], lm=each)[0] for each in (None, lm))
    assert plain.score != fused.score
    (text := tmp_path / "text.txt").write_text("dc ab\n" * 20)
    run = dragoman.train(text=text, dev_text=text, init=folder, out=tmp_path / "tuned", steps=10, lr=0.01)
    assert dragoman.load(run).perplexity("dc ab") < lm.perplexity("dc ab")


def test_heads_are_not_guessed(tmp_path):
    save_language_model(tmp_path)
    (tmp_path / "hyperparams.yaml").unlink()
    with pytest.raises(dragoman.InputError, match=r"lm\.ckpt: its heads and activation are not known"):
        dragoman.load(tmp_path)
