"""wav2vec2, XLS-R and MMS: our Transformer layers and CTC layer, over features that were learned."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.models.speech import CtcLayer, CtcNetwork, EncoderOutput
from dragoman.nn.packing import sent
from dragoman.nn.transformer import Stack
from dragoman.nn.wav2vec2 import AdaptedLayer, Wav2Vec2FrontEnd, WaveformEncoder


class Wav2Vec2Network(CtcNetwork):
    def __init__(
        self,
        config: ModelConfig,
        features: FeaturesConfig,
        vocabulary: int,
        *,
        convolutions: Sequence[tuple[int, int, int]],
        norms_layers: bool,
        norms_samples: bool,
        position_groups: int,
        position_kernel: int,
        adapter_dim: int | None,
    ):
        super().__init__(config, vocabulary)
        self.frame_seconds = features.frame_seconds
        self.filterbank = WaveformEncoder(
            features, config.norm_eps, convolutions, norms_layers=norms_layers, norms_samples=norms_samples
        )
        self.front_end = Wav2Vec2FrontEnd(config, convolutions[-1][0], position_groups, position_kernel)
        layer = partial(AdaptedLayer, width=adapter_dim) if adapter_dim else None
        self.encoder = Stack(config, config.encoder_layers, config.positions, layer=layer)
        self.ctc = CtcLayer(config.dim, vocabulary)
        self._complete()

    def encode(self, features: Tensor, lengths: Tensor, chunk_ms: Tensor | None = None) -> EncoderOutput:
        frames, packing = self.front_end(sent(features, self.device), lengths)
        return EncoderOutput(self.encoder(frames.float(), packing), packing, lengths)
