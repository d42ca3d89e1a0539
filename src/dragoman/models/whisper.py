"""Whisper: a Transformer encoder over audio, and a decoder. It has no CTC layer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dragoman.batches.batch import Batch
from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.models.decoder import DecoderNetwork
from dragoman.models.output import Loss
from dragoman.models.speech import EncoderOutput, SpeechNetwork
from dragoman.nn.attention import Observed
from dragoman.nn.conformer import subsampled
from dragoman.nn.packing import sent
from dragoman.nn.transformer import Source, Stack
from dragoman.nn.whisper import SUBSAMPLING, WhisperFilterbank, WhisperFrontEnd


class WhisperNetwork(SpeechNetwork, DecoderNetwork):
    filterbank: WhisperFilterbank

    def __init__(self, config: ModelConfig, features: FeaturesConfig, vocabulary: int, window_frames: int):
        """`window_frames` is the most that the encoder puts out."""
        super().__init__(config, vocabulary)
        self.frame_seconds = SUBSAMPLING * features.frame_seconds
        self.filterbank = WhisperFilterbank(features, SUBSAMPLING * window_frames)
        self.front_end = WhisperFrontEnd(config, features.mels)
        encoder = config.model_copy(update={"max_positions": window_frames})
        self.encoder = Stack(encoder, config.encoder_layers, config.positions)
        self._complete()

    def loss(self, batch: Batch, encoded: EncoderOutput, smoothing: float, ctc_weight: float) -> Loss:
        return self._decoder_loss(batch, encoded.source_for(self), smoothing)

    def encode(self, features: Tensor, lengths: Tensor, chunk_ms: Tensor | None = None) -> EncoderOutput:
        shortened, packing = self.front_end(sent(features, self.device), lengths)
        return EncoderOutput(
            self.encoder(shortened.float(), packing), packing, subsampled(lengths, SUBSAMPLING)
        )

    def read_recordings(self, recordings: Sequence[Tensor]) -> tuple[Source, list[int]]:
        """As the decoder sees them, and the frames of each."""
        if self.device.type != "cpu" or not self.filterbank.config.fill_window:
            encoded = self.encode_recordings(recordings)
            return encoded.source_for(self), encoded.lengths.tolist()
        # One window fills a CPU's cache, and more at once would only wait for memory.
        source = Source.stacked([self.encode_recordings([each]).source_for(self) for each in recordings])
        return source, [source.layers[0].length] * len(recordings)

    def attention(
        self, source: Source, prompt: Tensor, tokens: Tensor, heads: Sequence[tuple[int, int]]
    ) -> tuple[Tensor, Tensor]:
        """Feed one input's tokens. Returns the logits after each, and `[heads, tokens, frames]` of attention.

        `heads` holds pairs of a layer and a head. Their attention is as logits, too.
        """
        layers = [Observed(each.keys, each.values) for each in source.layers]
        state = self.start(Source(list(layers), source.bias))
        state.prompt = prompt
        logits = self.advance(tokens[None], state)[0]
        return logits, torch.stack([layers[layer].logits(head)[-len(tokens) :] for layer, head in heads])
