"""Inference in int8 and half precision, and batches that follow the memory."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from audio_helpers import sentences, spoken
from pretrained import SOURCES, save_random
from torch import nn

import dragoman
from dragoman import InputError
from dragoman.inference import batches
from dragoman.inference.batches import affordable, in_batches
from dragoman.nn.devices import is_out_of_memory
from dragoman.nn.linear import Linear
from dragoman.nn.low_precision import HalfDotProduct, HalfLinear, Int8Linear, has_int8

LOWER = [pytest.param("int8", marks=pytest.mark.skipif(not has_int8(), reason="needs x86")), "bf16", "fp16"]
SOUNDS = [spoken(text, seed)[0] for seed, text in enumerate(sentences(6, seed=5))]
WITHOUT_VNNI = """
import torch
from dragoman.nn.low_precision import Int8Linear
(layer := Int8Linear(None)).fill(torch.ones(32, 256))
assert torch.allclose(layer(torch.ones(20, 256)), torch.tensor(256.0))
"""


def first_scores(model):
    """The log-probabilities of the first token, or of CTC's frames."""
    stored = model._model
    stored = stored.with_languages(*model.directions[0]) if model.task == "translation" else stored
    network = stored.network
    if model.task == "translation":
        source = stored.encode(torch.tensor([[5, 6, 7, 8]]), torch.tensor([4]))
    else:
        encoded = network.encode_recordings([torch.from_numpy(SOUNDS[0])])
        if stored.config.has_ctc:
            return encoded.posteriors[0]
        source = encoded.source_for(network)
    start = torch.tensor([[stored.tokenizers.target.bos_id]])
    return network.advance(start, network.start(source))[0].log_softmax(-1)


@pytest.mark.parametrize("family", ["marian", "nllb", "flan", "whisper", "parakeet", "wav2vec2"])
@torch.no_grad()
def test_each_family_stays_close_to_fp32(family, tmp_path):
    save_random(family, tmp_path)
    exact = first_scores(dragoman.load(tmp_path))
    for precision, most in [("fp16", 0.01), ("bf16", 0.1), *[("int8", 0.2)] * has_int8()]:
        model = dragoman.load(tmp_path, precision=precision)
        assert 0 < (first_scores(model) - exact).abs().mean() < most
        left = [name for name, each in model._model.network.named_modules() if isinstance(each, Linear)]
        assert not left
    if model.task == "translation":
        source, target = model.directions[0]
        assert model.translate(SOURCES[0], source_lang=source, target_lang=target, max_length=5)[0].text
    else:
        assert model.transcribe(SOUNDS[0], vad=False, max_length=5)[0].seconds


@pytest.mark.parametrize("precision", LOWER)
def test_trained_models_keep_their_output_offline_and_live(interpreter, listener, toy, precision):
    texts = [source for source, _ in toy[2000:2020]]
    for run, call in [
        (interpreter, lambda model, **options: model.translate(texts, **options)),
        (listener, lambda model, **options: model.transcribe(SOUNDS, **options)),
    ]:
        exact, low = dragoman.load(run), dragoman.load(run, precision=precision)
        for options in ({}, {"wait_k": 2} if run is interpreter else {"chunk_ms": 320}):
            pairs = list(zip(call(exact, **options), call(low, **options), strict=True))
            assert np.mean([one.text == other.text for one, other in pairs]) >= 0.65
            assert any(one.score != other.score for one, other in pairs)


@pytest.mark.skipif(not has_int8(), reason="needs x86")
def test_int8_does_not_depend_on_the_batch_or_the_processor():
    torch.manual_seed(0)
    weight, bias, x = torch.randn(48, 64), nn.Parameter(torch.randn(48), False), torch.randn(7, 64)
    x[1], x[2], weight[3] = 0, 1e6 * x[2], 0
    (layer := Int8Linear(bias)).fill(weight)
    assert torch.equal(layer(x), torch.cat([layer(row[None]) for row in x]))
    errors = (layer(x) - (x @ weight.T + bias)).abs().amax(1)
    assert (errors <= 0.2 * x.abs().amax(1)).all()
    assert layer(x[:0]).shape == (0, 48)
    subprocess.run(
        [sys.executable, "-c", WITHOUT_VNNI], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True
    )


def test_a_scaled_layer_does_not_overflow_fp16():
    (layer := HalfLinear(None, torch.float16, torch.float32, is_scaled=True)).fill(torch.full((2, 8), 50.0))
    assert layer(torch.full((1, 8), 1e5)).tolist() == [[4e7, 4e7]]


def test_the_commands_take_a_precision(cli, trained, language_model, toy, tmp_path):
    (text := tmp_path / "a.txt").write_text("ab cad\ndc\n")
    assert cli("translate", trained.path, "--precision", "bf16", stdin=toy[0][0]).out.strip()
    assert "fp32, bf16, fp16, int8, not 'int4'" in cli("translate", trained.path, "--precision", "int4").err
    exact, low = (dragoman.evaluate(language_model, text=text, precision=each) for each in ("auto", "bf16"))
    assert exact != low


def test_batches_shrink_when_memory_runs_out(caplog):
    def run(group):
        tried.append(len(group))
        if len(group) > 3:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        return [-index for index in group]

    tried = []
    assert in_batches(run, [10] * 30, 120, None) == [-index for index in range(30)]
    assert tried == [12, 6, *[3] * 10]
    assert "batches are halved" in caplog.text


def test_what_cannot_fit_gets_a_message(cli, trained, monkeypatch):
    def too_much(*arguments, **options):
        return torch.empty(2**60, dtype=torch.int8)

    monkeypatch.setattr("dragoman.inference.search.Search.run", too_much)
    done = cli("translate", trained.path, stdin="A dog runs.\nA cat.\n")
    assert (done.status, "not enough memory for a single input" in done.err) == (2, True)
    monkeypatch.setattr("dragoman.folder.model.load_tensors", too_much)
    with pytest.raises(InputError, match="does not fit in the memory of cpu") as refusal:
        dragoman.load(trained, device="cpu")
    assert is_out_of_memory(refusal.value)
    with pytest.raises(RuntimeError, match="another fault"):
        in_batches(lambda group: (_ for _ in ()).throw(RuntimeError("another fault")), [1, 1], 2, None)


def test_batches_follow_the_model_and_the_free_memory(monkeypatch):
    monkeypatch.setattr(batches, "free_memory", lambda device: 10**9)
    limits = [affordable(8192, each, torch.device("cpu")) for each in (10**4, 10**5, 10**6, 10**12)]
    assert limits == [8192, 2048, 256, 1]


@pytest.mark.parametrize(("queries", "is_masked"), [(5, False), (5, True), (300, False), (300, True)])
def test_half_attention_on_a_cpu_is_close_to_fp32(queries, is_masked):
    parts = torch.randn(2, 3, queries, 16), *torch.randn(2, 2, 3, 310, 16)
    mask = torch.zeros(2, 1, 1, 310).index_fill(3, torch.arange(9, 310), -torch.inf) if is_masked else None
    exact = torch.nn.functional.scaled_dot_product_attention(*parts, mask, scale=0.3)
    with torch.no_grad():
        found = HalfDotProduct(0.3, torch.bfloat16)(*parts, mask)
    torch.testing.assert_close(found.float(), exact, atol=0.05, rtol=0.02)
