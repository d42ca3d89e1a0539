"""SpeechBrain's classes, put together as its Conformer recipe does: training, and the joint search.

Its front end goes without the recipe's norms and dropout, as Dragoman's has none.
"""

import math
import random
import time

import soundfile
import torch
from driving import answer, equal_clips, manifest_rows
from speechbrain.augment.freq_domain import SpectrogramDrop, Warping
from speechbrain.augment.time_domain import SpeedPerturb
from speechbrain.decoders import CTCScorer, S2STransformerBeamSearcher, ScorerBuilder, TransformerLMScorer
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.convolution import ConvolutionFrontEnd
from speechbrain.lobes.models.transformer.TransformerASR import TransformerASR
from speechbrain.lobes.models.transformer.TransformerLM import TransformerLM
from speechbrain.nnet.linear import Linear
from speechbrain.nnet.losses import ctc_loss, kldiv_loss
from speechbrain.processing.features import InputNormalization
from torch import nn
from torch.nn.utils.rnn import pad_sequence

BLANK, START, END = range(3)
RATE = 16_000
_WARM_UP_UPDATES = 5


class Recogniser(nn.Module):
    def __init__(self, shape):
        super().__init__()
        dim, vocabulary = shape["dim"], shape["vocabulary"]
        self.filterbank = Fbank(sample_rate=RATE, n_fft=400, n_mels=80)
        self.normalise = InputNormalization(norm_type="global")
        self.front_end = ConvolutionFrontEnd(
            (8, 10, 80), num_blocks=2, num_layers_per_block=1, out_channels=(64, 32), kernel_sizes=(3, 3),
            strides=(2, 2), residuals=(False, False), activation=nn.ReLU, norm=None, dropout=0.0,
        )  # fmt: skip
        self.transformer = TransformerASR(
            vocabulary, 640, dim, shape["heads"], shape["encoder_layers"], shape["decoder_layers"],
            shape["ffn_dim"], dropout=0.1, activation=nn.GELU, normalize_before=True, kernel_size=31,
            encoder_module="conformer", attention_type="RelPosMHAXL", causal=False,
        )  # fmt: skip
        self.ctc, self.output = Linear(vocabulary, input_size=dim), Linear(vocabulary, input_size=dim)

    def features(self, samples, shares):
        return self.normalise(self.filterbank(samples), shares)


def batches_of(manifest, seconds):
    """Sorted by length, which leaves the least padding, and then shuffled."""
    rows = sorted((soundfile.info(path).duration, path, text) for path, text in manifest_rows(manifest))
    batches, filled = [], seconds
    for duration, path, text in rows:
        if filled >= seconds:
            batches.append([])
            filled = 0
        batches[-1].append((path, text))
        filled += duration
    random.Random(1).shuffle(batches)
    return batches


def padded(sequences):
    """With each length as a share of the longest, which is how SpeechBrain takes lengths."""
    grid = pad_sequence(list(map(torch.as_tensor, sequences)), batch_first=True)
    return grid, torch.tensor(list(map(len, sequences))) / grid.shape[1]


def training(shape, manifest, seconds, steps, precision, passes):
    alphabet = sorted({character for _, text in manifest_rows(manifest) for character in text})
    model = Recogniser(shape | {"vocabulary": END + 1 + len(alphabet)})
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), 1e-9, fused=True)
    perturb = SpeedPerturb(RATE, speeds=[95, 100, 105])
    augment = nn.Sequential(
        Warping(warp_window=5),
        SpectrogramDrop(1, 30, 2, 2, replace="mean", dim=2),
        SpectrogramDrop(1, 40, 2, 2, replace="mean", dim=1),
    )

    def add_gradient(rows):
        """Returns the seconds heard."""
        paths, texts = zip(*rows, strict=True)
        samples, shares = padded([soundfile.read(path, dtype="float32")[0] for path in paths])
        labels = [[END + 1 + alphabet.index(character) for character in text] for text in texts]
        (fed, _), (spoken, spoken_shares) = padded([[START, *each] for each in labels]), padded(labels)
        ended, ended_shares = padded([[*each, END] for each in labels])
        samples = perturb(samples)
        features = augment(model.features(samples, shares))
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            frames, decoded = model.transformer(model.front_end(features), fed, shares, pad_idx=BLANK)
        frames, decoded = frames.float(), decoded.float()
        loss = 0.3 * ctc_loss(model.ctc(frames).log_softmax(-1), spoken, shares, spoken_shares, BLANK)
        loss += 0.7 * kldiv_loss(model.output(decoded).log_softmax(-1), ended, ended_shares)
        (loss / passes).backward()
        return float(shares.sum()) * samples.shape[1] / RATE

    batches, heard = batches_of(manifest, seconds), 0.0
    for step in range(steps):
        if step == _WARM_UP_UPDATES:
            start, heard = time.perf_counter(), 0.0
        rows = batches[step % len(batches)]
        size = math.ceil(len(rows) / passes)
        optimizer.zero_grad()
        heard += sum(add_gradient(rows[first : first + size]) for first in range(0, len(rows), size))
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
    return {"rate": heard / (time.perf_counter() - start)}


@torch.no_grad()
def searching(shape, lm_shape, manifest, clips, seconds, beam, steps, shortlist):
    model, samples = Recogniser(shape), torch.from_numpy(equal_clips(manifest, clips, seconds))
    shares = torch.ones(clips)
    model.features(samples, shares)  # learns the normalisation
    model.eval()
    weights, full, ctc = {"ctc": 0.4}, [], [CTCScorer(model.ctc, BLANK, END)]
    if lm_shape:
        lm = TransformerLM(
            shape["vocabulary"], lm_shape["dim"], lm_shape["heads"], lm_shape["decoder_layers"], 0,
            lm_shape["ffn_dim"], dropout=0.0, activation=nn.GELU,
        )  # fmt: skip
        weights["transformerlm"], full = 0.6, [TransformerLMScorer(lm, 1.15)]
    scorer = ScorerBuilder(weights, full, ctc, 1.5) if shortlist else ScorerBuilder(weights, full + ctc)

    def run(steps):
        start = time.perf_counter()
        frames = model.transformer.encode(model.front_end(model.features(samples, shares)), shares)
        encoded, ratio = time.perf_counter(), (steps + 0.5) / frames.shape[1]
        search = S2STransformerBeamSearcher(
            [model.transformer, model.output], 1.15, bos_index=START, eos_index=END, beam_size=beam,
            min_decode_ratio=ratio, max_decode_ratio=ratio, scorer=scorer, using_eos_threshold=False,
        )  # fmt: skip
        search(frames, shares)
        end = time.perf_counter()
        assert search.min_decode_steps == search.max_decode_steps == steps
        return {"rate": clips * seconds / (end - start), "step": (end - encoded) / steps}

    run(2)
    return run(steps)


if __name__ == "__main__":
    answer(training, searching)
