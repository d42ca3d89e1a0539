"""Parakeet: our Conformer blocks and CTC layer, behind features and a front end of its own."""

from functools import partial

from torch import Tensor

from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.models.speech import CtcLayer, CtcNetwork, EncoderOutput
from dragoman.nn.conformer import ConformerLayer, subsampled
from dragoman.nn.packing import sent
from dragoman.nn.parakeet import ParakeetFilterbank, ParakeetFrontEnd
from dragoman.nn.transformer import Stack


class ParakeetNetwork(CtcNetwork):
    def __init__(
        self,
        config: ModelConfig,
        features: FeaturesConfig,
        vocabulary: int,
        *,
        subsampling: int,
        fft_size: int,
        preemphasis: float,
    ):
        super().__init__(config, vocabulary)
        self.frame_seconds = subsampling * features.frame_seconds
        self.filterbank = ParakeetFilterbank(features, fft_size, preemphasis)
        self.front_end = ParakeetFrontEnd(config, features.mels, subsampling)
        # Its BatchNorm is folded into the convolution, so no result depends on the batch, even in training.
        layer = partial(ConformerLayer, convolution_has_norm=False)
        self.encoder = Stack(config, config.encoder_layers, config.positions, layer=layer)
        self.ctc = CtcLayer(config.dim, vocabulary)
        self._complete()

    def encode(self, features: Tensor, lengths: Tensor, chunk_ms: Tensor | None = None) -> EncoderOutput:
        shortened, packing = self.front_end(sent(features, self.device), lengths)
        frames = self.encoder(shortened.float(), packing)
        return EncoderOutput(frames, packing, subsampled(lengths, self.front_end.subsampling))
