"""The speech network: a Conformer with a CTC layer, and a decoder that attends to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.data.batch import Batch, Tokens
from dragoman.models.decoder import DecoderNetwork
from dragoman.models.output import Loss
from dragoman.nn.conformer import ConformerLayer, FrontEnd, subsampled
from dragoman.nn.filterbank import Filterbank
from dragoman.nn.packing import Packing
from dragoman.nn.transformer import Source, Stack


def frames_needed(labels: Tokens) -> int:
    """CTC spends a frame on each label, and a blank between two that are the same."""
    return len(labels) + sum(one == other for one, other in pairwise(labels))


@dataclass(frozen=True)
class Heard:
    """The encoder's output for a batch."""

    frames: Tensor  # packed
    packing: Packing
    lengths: Tensor  # on the CPU


class CtcLayer(nn.Module):
    """Log-probabilities of each token and, last, of the blank. Always fp32."""

    def __init__(self, dim: int, vocabulary: int):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(vocabulary + 1, dim) * 0.5 * dim**-0.5)
        self.bias = nn.Parameter(torch.zeros(vocabulary + 1))

    def forward(self, frames: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, enabled=False):
            return F.linear(frames.float(), self.weight, self.bias).log_softmax(-1)


class RecognitionNetwork(DecoderNetwork):
    def __init__(self, config: ModelConfig, features: FeaturesConfig, vocabulary: int):
        super().__init__(config, vocabulary)
        self.blank_id = vocabulary
        self.filterbank = Filterbank(features)
        self.front_end = FrontEnd(config, features.mels)
        self.encoder = Stack(config, config.encoder_layers, config.positions, layer=ConformerLayer)
        self.ctc = CtcLayer(config.dim, vocabulary)
        self._add_decoder(reads_source=True)

    def forward(self, batch: Batch, smoothing: float = 0.0, ctc_weight: float = 0.0) -> Loss:
        """`batch.source` holds the filterbank's features. `nll` and `correct` are the decoder's."""
        return self.loss(batch, self.hear(batch.source, batch.source_lengths), smoothing, ctc_weight)

    def loss(self, batch: Batch, heard: Heard, smoothing: float, ctc_weight: float) -> Loss:
        loss = self._decoder_loss(batch, self.source(heard), smoothing)
        if not ctc_weight:
            return loss
        # An impossible alignment is left infinite, for the guard to name, rather than zeroed.
        ctc = F.ctc_loss(
            self.posteriors(heard).transpose(0, 1),
            batch.target[:, 1:].to(self.device, non_blocking=True),
            heard.lengths,
            batch.target_lengths - 1,
            self.blank_id,
            reduction="sum",
        )
        return replace(loss, total=(1 - ctc_weight) * loss.total + ctc_weight * ctc)

    def hear(self, features: Tensor, lengths: Tensor) -> Heard:
        shortened, packing = self.front_end(features.to(self.device, non_blocking=True), lengths)
        return Heard(self.encoder(shortened.float(), packing), packing, subsampled(lengths))

    def source(self, heard: Heard) -> Source:
        return self.decoder.read(heard.frames, heard.packing)

    def posteriors(self, heard: Heard) -> Tensor:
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
