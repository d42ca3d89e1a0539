"""Features, the Conformer and the loss, each against another way to compute it."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from audio_helpers import chirp
from helpers import BOS, EOS, SHAPE

from dragoman.batches.batch import Batch, pad, pad_frames
from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.models.speech import JointNetwork, frames_needed
from dragoman.nn.attention import SelfAttention
from dragoman.nn.filterbank import Filterbank
from dragoman.nn.packing import Packing
from dragoman.nn.positions import Distances
from dragoman.training.precision import run_in_fp32

MELS = 20


def network(**settings):
    torch.manual_seed(0)
    shape = SHAPE | {"encoder_layers": 2, "dropout": 0.0, "conv_kernel": 7, "front_channels": (4, 4)}
    built = JointNetwork(ModelConfig(**shape | settings), FeaturesConfig(mels=MELS), 9)
    for name, parameter in built.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.3)
    return built


def speech_batch(frames, labels):
    random = np.random.default_rng(0)
    features = [random.normal(size=(count, MELS)).astype(np.float32) for count in frames]
    return Batch(np.arange(len(frames)), *pad_frames(features), *pad(labels, BOS, EOS))


@pytest.mark.parametrize("settings", [{}, {"sample_rate": 8000, "mels": 40, "window_ms": 32, "hop_ms": 8}])
def test_the_filterbank_equals_kaldi(settings):
    kaldi, config = pytest.importorskip("kaldi_native_fbank"), FeaturesConfig(**settings)
    samples = chirp(1, config.sample_rate) + np.random.default_rng(0).normal(0.1, 0.05, config.sample_rate)
    options = kaldi.FbankOptions()
    options.mel_opts.num_bins, options.mel_opts.low_freq = config.mels, 0
    frames = options.frame_opts
    frames.samp_freq, frames.frame_length_ms = config.sample_rate, config.window_ms
    frames.frame_shift_ms, frames.window_type = config.hop_ms, "hanning"
    frames.dither, frames.preemph_coeff, frames.round_to_power_of_two = 0, 0, False
    theirs = kaldi.OnlineFbank(options)
    theirs.accept_waveform(config.sample_rate, [0.0] * (config.window - config.hop) + samples.tolist())
    expected = torch.tensor(np.array([theirs.get_frame(index) for index in range(theirs.num_frames_ready)]))
    ours = Filterbank(config).log_mels(torch.from_numpy(samples))
    torch.testing.assert_close(ours.exp(), expected.exp(), rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("samples", [0, 1, 640, 16_000])
def test_silence_of_any_length_has_finite_features(samples):
    features = Filterbank(FeaturesConfig())(torch.zeros(samples))
    assert features.shape == (max(1, math.ceil(samples / 160)), 80)
    assert features.isfinite().all()


def test_features_are_normalised_causal_and_always_fp32():
    filterbank, samples = Filterbank(FeaturesConfig()), torch.from_numpy(chirp(2))
    filterbank.fit(samples.split(16_000))
    whole = torch.cat([filterbank(half) for half in samples.split(16_000)])
    torch.testing.assert_close(whole.mean(0), torch.zeros(80), atol=1e-4, rtol=0)
    assert whole.std(0, correction=0).max() == pytest.approx(1, abs=1e-3)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(filterbank(samples[:8000]), whole[:50])


@pytest.mark.parametrize("chunk_values", [1, 2**20])
def test_the_front_end_is_made_of_ordinary_convolutions(monkeypatch, chunk_values):
    monkeypatch.setattr("dragoman.nn.conformer._CPU_CHUNK_VALUES", chunk_values)
    front, features, lengths = network().front_end, torch.randn(3, 11, MELS), [11, 5, 6]
    expected = []
    for row, length in zip(features, lengths, strict=True):
        x = row[None, :length]
        for each in (front.first, front.second):
            x = F.conv2d(x, each.weight, each.bias, stride=2, padding=1).relu()
        expected.append(front.projection(x.permute(1, 2, 0).flatten(1)))
    found, packing = front(features, torch.tensor(lengths))
    torch.testing.assert_close(found[: packing.real_tokens], torch.cat(expected))


def test_xl_attention_follows_its_formula():
    config = ModelConfig(**SHAPE, qk_norm=False)
    attention, x, packing = SelfAttention(config, "xl"), torch.randn(6, 32), Packing.dense(1, 6, 0, "cpu")
    own = attention.distance_scores
    u, v = (torch.nn.init.normal_(bias)[:, 0] for bias in (own.content_bias, own.position_bias))
    queries, keys, values = attention.query_key_value(x).view(6, 3, 2, 16).unbind(1)

    def score(i, j):
        angles = (i - j) * 10_000 ** (-torch.arange(0, 32, 2) / 32)
        distance = own.projection(torch.stack([angles.sin(), angles.cos()], -1).flatten()).view(2, 16)
        return (((queries[i] + u) * keys[j]).sum(-1) + ((queries[i] + v) * distance).sum(-1)) / 4

    weights = torch.stack([torch.stack([score(i, j) for j in range(6)]) for i in range(6)]).softmax(1)
    expected = attention.output(torch.einsum("ijh,jhd->ihd", weights, values).flatten(1))
    torch.testing.assert_close(attention(x, packing, Distances(32)(packing), None), expected)


@pytest.mark.parametrize("positions", ["rotary", "xl"])
def test_padding_reaches_no_real_frame_and_no_gradient(positions):
    model = network(positions=positions, bias=True, cross_positions=True)
    batch = speech_batch([61, 1, 18, 35, 40], [[2, 3, 3], [], [4], [5, 6, 7, 8], [2, 2]])
    for row, length in zip(batch.source, batch.source_lengths, strict=True):
        row[length:] = torch.nan

    def gradient(batches):
        model.zero_grad()
        total = sum(model(each, 0.1, 0.3).total for each in batches)
        total.backward()
        return total, [parameter.grad for parameter in model.parameters() if parameter.requires_grad]

    alone = gradient([batch.rows(row, row + 1) for row in range(5)])
    torch.testing.assert_close(gradient([batch]), alone, rtol=1e-4, atol=1e-4)


def test_the_loss_joins_ctc_and_the_decoder():
    model, batch = network(), speech_batch([40], [[2, 2, 3]])
    posteriors = model.posteriors(model.encode(batch.source, batch.source_lengths))[0]
    ctc = F.ctc_loss(posteriors, torch.tensor([2, 2, 3]), (10,), (3,), blank=9, reduction="sum")
    torch.testing.assert_close(model(batch, 0, 0.3).total, 0.3 * ctc + 0.7 * model(batch).nll)


def test_too_few_frames_are_never_a_silent_zero_loss():
    assert frames_needed([2, 2, 3]) == 4
    short, enough = (network()(speech_batch([frames], [[2, 2, 3]]), 0, 0.3).total for frames in (12, 13))
    assert short == math.inf > enough > 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_low_precision_gives_an_fp32_loss_and_any_module_can_leave_it(dtype):
    model, batch = network(positions="xl", encoder_layers=1), speech_batch([20, 13], [[2, 3], [4]])
    exact = model(batch, 0, 0.3).total.item()
    for path, _ in model.named_modules():
        run_in_fp32(model, [path], torch.device("cpu"))
        with torch.autocast("cpu", dtype):
            loss = model(batch, 0, 0.3).total
        assert loss.dtype == torch.float32
        assert loss.item() == pytest.approx(exact, rel=0.02), path


def test_a_masked_stretch_gives_a_new_model_no_huge_gradient():
    torch.manual_seed(0)
    shape = SHAPE | {"encoder_layers": 4, "front_channels": (4, 4), "dropout": 0.0}
    built, batch = (
        JointNetwork(ModelConfig(**shape), FeaturesConfig(mels=MELS), 9),
        speech_batch([60], [[3, 4]]),
    )
    built.start_as_identity()
    batch.source[:, 20:32] = 0
    built(batch, 0.1, 0.3).total.backward()
    assert max(each.grad.norm() for each in built.parameters() if each.grad is not None) < 1000


def test_the_label_prior_changes_the_gradient_alone_and_not_by_the_batch():
    built, whole = network(), speech_batch([60, 33], [[3, 4, 4], [5]])

    def result(weight, *batches):
        built.zero_grad()
        total = sum(built(replace(each, prior_weight=weight), 0.0, 0.5).total for each in batches)
        total.backward()
        return total.detach(), built.ctc.bias.grad.clone()

    plain, faint, strong = (result(weight, whole) for weight in (0, 1e-6, 0.5))
    torch.testing.assert_close(faint, plain, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(result(0.5, *whole.halves()), strong, atol=1e-4, rtol=1e-4)
    assert float(strong[0]) == pytest.approx(float(plain[0]), rel=1e-5) and not torch.allclose(
        strong[1], plain[1], atol=0.01
    )
