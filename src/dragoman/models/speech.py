"""What recognisers share, and ours: a Conformer with a CTC layer and, if wanted, a decoder."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dragoman.batches.batch import Batch, Tokens
from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.models.decoder import DecoderNetwork, Network
from dragoman.models.output import Loss
from dragoman.nn.conformer import (
    SUBSAMPLING,
    ConformerLayer,
    ConformerPast,
    Convolution,
    FrontEnd,
    subsampled,
    without_padding,
)
from dragoman.nn.filterbank import Features, Filterbank
from dragoman.nn.packing import Packing, sent
from dragoman.nn.transformer import Source, Stack

_LEAST_PRIOR = 1e-3  # frames


def frames_needed(labels: Tokens) -> int:
    """CTC spends a frame on each label, and a blank between two that are the same."""
    return len(labels) + sum(one == other for one, other in pairwise(labels))


def frames_in(milliseconds: Tensor, frame_seconds: float) -> Tensor:
    """The nearest whole number of frames, and at least one."""
    return (milliseconds / (1000 * frame_seconds)).round().long().clamp(min=1)


@dataclass(frozen=True)
class EncoderOutput:
    """For a batch."""

    frames: Tensor  # packed
    packing: Packing
    lengths: Tensor  # on the CPU
    # For a search, if there is a CTC layer: its `[rows, frames, vocabulary + 1]` log-probabilities.
    posteriors: Tensor = field(default_factory=lambda: torch.zeros(0))

    @classmethod
    def alone(cls, frames: Tensor, posteriors: Tensor | None = None) -> EncoderOutput:
        encoded = cls(frames, Packing.dense(1, len(frames), 0, frames.device), torch.tensor([len(frames)]))
        return encoded if posteriors is None else replace(encoded, posteriors=posteriors[None])

    def rows(self) -> Tensor:
        return self.packing.unpack(self.frames)

    def source_for(self, network: DecoderNetwork) -> Source:
        return network.decoder.read(self.frames, self.packing)


@dataclass
class EncoderState:
    """What a stream keeps between chunks. Its size is bounded by the model's left context."""

    past: list[ConformerPast]
    samples: Tensor  # the latest, for the filterbank
    features: Tensor  # and for the front end
    length: int = 0


class CtcLayer(nn.Module):
    """Log-probabilities of each token and, last, of the blank. Always fp32."""

    def __init__(self, dim: int, vocabulary: int):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(vocabulary + 1, dim) * 0.5 * dim**-0.5)
        self.bias = nn.Parameter(torch.zeros(vocabulary + 1))

    def forward(self, frames: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, enabled=False):
            return F.linear(frames.float(), self.weight, self.bias).log_softmax(-1)


def _ctc_losses(posteriors: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
    """An impossible alignment is left infinite, for the guard to name, rather than zeroed."""
    return F.ctc_loss(posteriors.transpose(0, 1), labels, frames, lengths, posteriors.shape[2] - 1, "none")


def _losses_under_prior(
    posteriors: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, weight: float
) -> Tensor:
    """CTC's own values, with the gradient of an alignment that divides each label by its mean probability.

    A new model can settle on blanks and a few frequent letters, in the wrong places, and stay there for
    thousands of updates. The prior keeps its alignment broad until it can hear (Zeyer et al. 2021).
    """
    with torch.no_grad():
        prior = without_padding(posteriors.exp(), frames).sum(1, keepdim=True).clamp(min=_LEAST_PRIOR)
        discounted = (posteriors - weight * prior.log()).log_softmax(-1)
        values = _ctc_losses(posteriors, labels, frames, lengths)
    with torch.enable_grad():
        total = _ctc_losses(discounted.requires_grad_(), labels, frames, lengths).sum()
        # torch gives the gradient for the logits: the probabilities, less the alignment.
        alignment = discounted.detach().exp() - torch.autograd.grad(total, discounted)[0]
    cross_entropy = -(without_padding(alignment, frames) * posteriors).sum((1, 2))
    return values + cross_entropy - cross_entropy.detach()


class SpeechNetwork(Network, ABC):
    frame_seconds: float  # of the encoder's output
    filterbank: Features
    encoder: Stack

    def forward(self, batch: Batch, smoothing: float = 0.0, ctc_weight: float = 0.0) -> Loss:
        """`batch.source` holds the filterbank's features."""
        encoded = self.encode(batch.source, batch.source_lengths, batch.latencies)
        return self.loss(batch, encoded, smoothing, ctc_weight)

    @abstractmethod
    def encode(self, features: Tensor, lengths: Tensor, chunk_ms: Tensor | None = None) -> EncoderOutput: ...

    @abstractmethod
    def loss(self, batch: Batch, encoded: EncoderOutput, smoothing: float, ctc_weight: float) -> Loss: ...

    def for_search(self, encoded: EncoderOutput) -> EncoderOutput:
        """With all that a search reads of it."""
        return encoded

    def encode_recordings(self, recordings: Sequence[Tensor]) -> EncoderOutput:
        """From samples, for a search."""
        features = [self.filterbank(each.to(self.device)) for each in recordings]
        lengths = torch.tensor(list(map(len, features)))
        return self.for_search(self.encode(pad_sequence(features, batch_first=True), lengths))


class CtcNetwork(SpeechNetwork):
    """An encoder and its CTC layer."""

    ctc: CtcLayer

    def loss(self, batch: Batch, encoded: EncoderOutput, smoothing: float, ctc_weight: float) -> Loss:
        """CTC's. It predicts no next token, so none counts as correct."""
        labels, lengths = batch.transcripts or (batch.target, batch.target_lengths)
        labels, posteriors = sent(labels[:, 1:], self.device), self.posteriors(encoded)
        if batch.prior_weight:
            losses = _losses_under_prior(posteriors, labels, encoded.lengths, lengths - 1, batch.prior_weight)
        else:
            losses = _ctc_losses(posteriors, labels, encoded.lengths, lengths - 1)
        # Speech that has only been translated is not silence.
        total = (losses * sent(lengths > 1, self.device) if batch.transcripts else losses).sum()
        return Loss(total, total.detach(), total.new_zeros(()))

    def for_search(self, encoded: EncoderOutput) -> EncoderOutput:
        return replace(encoded, posteriors=self.posteriors(encoded))

    def posteriors(self, encoded: EncoderOutput) -> Tensor:
        """CTC's `[rows, frames, vocabulary + 1]` log-probabilities."""
        return encoded.packing.unpack(self.ctc(encoded.frames))


class ConformerNetwork(CtcNetwork):
    """Ours, which can stream."""

    filterbank: Filterbank

    def __init__(
        self,
        config: ModelConfig,
        features: FeaturesConfig,
        vocabulary: int,
        context_ms: int | None = None,
        ctc_vocabulary: int | None = None,
    ):
        """With `context_ms` it can stream: a chunk sees itself, and so much of what came before it."""
        super().__init__(config, vocabulary)
        self.frame_seconds = SUBSAMPLING * features.frame_seconds
        self.context_frames = context_ms and int(frames_in(torch.tensor(context_ms), self.frame_seconds))
        self.filterbank = Filterbank(features)
        self.front_end = FrontEnd(config, features.mels)
        layer = partial(ConformerLayer, causal=context_ms is not None)
        self.encoder = Stack(config, config.encoder_layers, config.positions, layer=layer)
        self.ctc = CtcLayer(config.dim, ctc_vocabulary or vocabulary)
        self._complete()

    def inherit(self, other: Network) -> None:
        super().inherit(other)
        if isinstance(other, ConformerNetwork) and bool(other.context_frames) != bool(self.context_frames):
            for module in self.modules():
                if isinstance(module, Convolution):
                    module.realign()

    def encode(self, features: Tensor, lengths: Tensor, chunk_ms: Tensor | None = None) -> EncoderOutput:
        """With each row's `chunk_ms`, a frame sees only what it would see in a stream."""
        shortened, packing = self.front_end(sent(features, self.device), lengths)
        visible = None
        if chunk_ms is not None:
            frames = torch.arange(packing.width, device=self.device)
            chunk = sent(frames_in(chunk_ms, self.frame_seconds), self.device)[:, None, None]
            ahead = frames - frames[:, None] // chunk * chunk
            visible = (ahead < chunk) & (ahead >= -(self.context_frames or 0))
        return EncoderOutput(
            self.encoder(shortened.float(), packing, visible=visible), packing, subsampled(lengths)
        )

    def start_stream(self) -> EncoderState:
        config, zeros = self.filterbank.config, self.ctc.weight.new_zeros
        past = [ConformerPast() for _ in self.encoder.layers]
        return EncoderState(past, zeros(config.window - config.hop), zeros(0, config.mels))

    def encode_chunk(self, samples: Tensor, state: EncoderState) -> tuple[Tensor, Tensor]:
        """The frames of a stream's next chunk, and their posteriors. Only the last may end within a frame."""
        samples = samples.to(self.device)
        features = self.filterbank.normalise(self.filterbank.log_mels(samples, state.samples))
        state.samples = torch.cat([state.samples, samples])[samples.shape[0] :]
        shortened = self.front_end.continued(state.features, features)
        packing = Packing.dense(1, shortened.shape[0], state.length, self.device)
        frames = self.encoder(shortened, packing, past=state.past)
        state.features, state.length = features[-SUBSAMPLING:], state.length + packing.width
        for layer in state.past:
            layer.keep(-(self.context_frames or 0))
        return frames, self.ctc(frames)


class JointNetwork(ConformerNetwork, DecoderNetwork):
    """With a decoder that attends to the encoder."""

    def loss(self, batch: Batch, encoded: EncoderOutput, smoothing: float, ctc_weight: float) -> Loss:
        """`nll` and `correct` are the decoder's."""
        loss = self._decoder_loss(batch, encoded.source_for(self), smoothing)
        if not ctc_weight:
            return loss
        ctc = super().loss(batch, encoded, smoothing, ctc_weight).total
        return replace(loss, total=(1 - ctc_weight) * loss.total + ctc_weight * ctc)
