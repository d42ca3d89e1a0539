"""The speech network: a Conformer with a CTC layer, and a decoder that attends to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dragoman.batches.batch import Batch, Tokens
from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.models.decoder import DecoderNetwork
from dragoman.models.output import Loss
from dragoman.nn.conformer import (
    SUBSAMPLING,
    ConformerLayer,
    ConformerPast,
    Convolution,
    FrontEnd,
    subsampled,
)
from dragoman.nn.filterbank import Filterbank
from dragoman.nn.packing import Packing, sent
from dragoman.nn.transformer import Source, Stack
from dragoman.nn.whisper import WhisperFilterbank


def frames_needed(labels: Tokens) -> int:
    """CTC spends a frame on each label, and a blank between two that are the same."""
    return len(labels) + sum(one == other for one, other in pairwise(labels))


@dataclass(frozen=True)
class EncoderOutput:
    """The encoder's output for a batch."""

    frames: Tensor  # packed
    packing: Packing
    lengths: Tensor  # on the CPU

    @classmethod
    def alone(cls, frames: Tensor) -> EncoderOutput:
        return cls(frames, Packing.dense(1, len(frames), 0, frames.device), torch.tensor([len(frames)]))

    def rows(self) -> Tensor:
        return self.packing.unpack(self.frames)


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


class SpeechNetwork(DecoderNetwork):
    """What all recognisers have."""

    frame_seconds: float  # of the encoder's output
    filterbank: Filterbank | WhisperFilterbank
    encoder: Stack

    def forward(self, batch: Batch, smoothing: float = 0.0, ctc_weight: float = 0.0) -> Loss:
        """`batch.source` holds the filterbank's features. `nll` and `correct` are the decoder's."""
        heard = self.encode(batch.source, batch.source_lengths, batch.latencies)
        return self.loss(batch, heard, smoothing, ctc_weight)

    def loss(self, batch: Batch, heard: EncoderOutput, smoothing: float, ctc_weight: float) -> Loss:
        raise NotImplementedError

    def encode(self, features: Tensor, lengths: Tensor, chunk_ms: Tensor | None = None) -> EncoderOutput:
        raise NotImplementedError

    def frames_in(self, milliseconds: Tensor) -> Tensor:
        """The nearest whole number of the encoder's frames, and at least one."""
        return (milliseconds / (1000 * self.frame_seconds)).round().long().clamp(min=1)

    def source(self, heard: EncoderOutput) -> Source:
        return self.decoder.read(heard.frames, heard.packing)


class RecognitionNetwork(SpeechNetwork):
    filterbank: Filterbank

    def __init__(
        self, config: ModelConfig, features: FeaturesConfig, vocabulary: int, context_ms: int | None = None
    ):
        """With `context_ms` it can stream: a chunk sees itself, and so much of what came before it."""
        super().__init__(config, vocabulary)
        self.blank_id = vocabulary
        self.frame_seconds = SUBSAMPLING * features.frame_seconds
        self.context_frames = context_ms and int(self.frames_in(torch.tensor(context_ms)))
        self.filterbank = Filterbank(features)
        self.front_end = FrontEnd(config, features.mels)
        layer = partial(ConformerLayer, causal=context_ms is not None)
        self.encoder = Stack(config, config.encoder_layers, config.positions, layer=layer)
        self.ctc = CtcLayer(config.dim, vocabulary)
        self._add_decoder(reads_source=True)

    def inherit(self, other: DecoderNetwork) -> None:
        super().inherit(other)
        if isinstance(other, RecognitionNetwork) and bool(other.context_frames) != bool(self.context_frames):
            for module in self.modules():
                if isinstance(module, Convolution):
                    module.realign()

    def loss(self, batch: Batch, heard: EncoderOutput, smoothing: float, ctc_weight: float) -> Loss:
        loss = self._decoder_loss(batch, self.source(heard), smoothing)
        if not ctc_weight:
            return loss
        # An impossible alignment is left infinite, for the guard to name, rather than zeroed.
        ctc = F.ctc_loss(
            self.posteriors(heard).transpose(0, 1),
            sent(batch.target[:, 1:], self.device),
            heard.lengths,
            batch.target_lengths - 1,
            self.blank_id,
            reduction="sum",
        )
        return replace(loss, total=(1 - ctc_weight) * loss.total + ctc_weight * ctc)

    def encode(self, features: Tensor, lengths: Tensor, chunk_ms: Tensor | None = None) -> EncoderOutput:
        """With each row's `chunk_ms`, a frame sees only what it would see in a stream."""
        shortened, packing = self.front_end(sent(features, self.device), lengths)
        visible = None
        if chunk_ms is not None:
            frames = torch.arange(packing.width, device=self.device)
            chunk = sent(self.frames_in(chunk_ms), self.device)[:, None, None]
            ahead = frames - frames[:, None] // chunk * chunk
            visible = (ahead < chunk) & (ahead >= -(self.context_frames or 0))
        return EncoderOutput(
            self.encoder(shortened.float(), packing, visible=visible), packing, subsampled(lengths)
        )

    def encode_recordings(self, recordings: Sequence[Tensor]) -> tuple[EncoderOutput, Tensor]:
        """From samples to frames, and their posteriors."""
        features = [self.filterbank(each.to(self.device)) for each in recordings]
        heard = self.encode(pad_sequence(features, batch_first=True), torch.tensor(list(map(len, features))))
        return heard, self.posteriors(heard)

    def start_stream(self) -> EncoderState:
        config, zeros = self.filterbank.config, self.ctc.weight.new_zeros
        past = [ConformerPast() for _ in self.encoder.layers]
        return EncoderState(past, zeros(config.window - config.hop), zeros(0, config.mels))

    def encode_chunk(self, samples: Tensor, state: EncoderState) -> tuple[Tensor, Tensor]:
        """The same for a stream's next chunk. Only the last one may end part of the way into a frame."""
        samples = samples.to(self.device)
        features = self.filterbank.normalise(self.filterbank.log_mels(samples, state.samples))
        state.samples = torch.cat([state.samples, samples])[len(samples) :]
        shortened = self.front_end.continued(state.features, features)
        packing = Packing.dense(1, len(shortened), state.length, self.device)
        frames = self.encoder(shortened, packing, past=state.past)
        state.features, state.length = features[-SUBSAMPLING:], state.length + len(frames)
        for layer in state.past:
            layer.keep(-(self.context_frames or 0))
        return frames, self.ctc(frames)

    def posteriors(self, heard: EncoderOutput) -> Tensor:
        """CTC's `[rows, frames, vocabulary + 1]` log-probabilities."""
        return heard.packing.unpack(self.ctc(heard.frames))

    @staticmethod
    def encoder_parameters(config: ModelConfig) -> int:
        return config.encoder_layers * (7 * config.dim**2 + 4 * config.dim * config.ffn_dim)

    @staticmethod
    def layer_parameters(config: ModelConfig) -> int:
        """The weights in the layers' matrices, without building them."""
        decoder = config.decoder_layers * (8 * config.dim**2 + 2 * config.dim * config.ffn_dim)
        return RecognitionNetwork.encoder_parameters(config) + decoder
