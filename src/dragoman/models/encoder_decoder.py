"""The translation network."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dragoman.batches.batch import Batch, Tokens, pad
from dragoman.config.schema import ModelConfig
from dragoman.models.decoder import DecoderNetwork, embedding
from dragoman.models.output import Loss
from dragoman.nn.attention import KeyValues
from dragoman.nn.packing import Packing, sent
from dragoman.nn.transformer import Source, Stack


class EncoderDecoder(DecoderNetwork):
    def __init__(self, config: ModelConfig, source_vocabulary: int, target_vocabulary: int):
        super().__init__(config, target_vocabulary)
        shared = config.tie_embeddings == "all"
        self.source_embedding = self.target_embedding if shared else embedding(source_vocabulary, config.dim)
        self.encoder = Stack(config, config.encoder_layers, config.positions)
        self._complete()

    @property
    def longest_source(self) -> int | None:
        """In tokens, end token included, if the encoder has a table of positions."""
        limit = self.encoder.position_limit
        return limit and limit - len(self.source_prompt)

    def forward(
        self, batch: Batch, smoothing: float = 0.0, units: Tensor | None = None, views: Tensor | None = None
    ) -> Loss:
        """`views` holds, for each token to predict, how many of the source's `units` it may see."""
        firsts, seconds = zip(*batch.prompts or [(self.source_prompt, self.target_prompt)], strict=True)
        source = self.encode(batch.source, batch.source_lengths, units, firsts)
        if units is not None and views is not None:
            views = torch.cat([views[:, :1].expand(-1, len(seconds[0])), views], 1)
            visible = torch.searchsorted(units, views, right=True).minimum(batch.source_lengths[:, None])
            source.show(visible + torch.tensor(list(map(len, firsts)))[:, None])
        return self._decoder_loss(batch, source, smoothing)

    def encode(
        self, tokens: Tensor, lengths: Tensor, units: Tensor | None = None, prompts: Sequence[Tokens] = ()
    ) -> Source:
        """With each token's unit number, the encoder is causal: a token sees no later unit."""
        prompts = prompts or [self.source_prompt]
        if any(map(len, prompts)):
            grid, sizes = pad(prompts, None, 0)
            width, sizes = grid.shape[1], sizes.expand(len(tokens))[:, None] - 1
            # Each row closes the gap between its prompt and its text.
            places = torch.arange(width - 1 + tokens.shape[1])
            places = (places + (places >= sizes) * (width - sizes)).clamp(max=len(places))
            tokens = torch.cat([grid.expand(len(tokens), -1), tokens], 1).gather(1, places)
            units = None if units is None else F.pad(units, (width, 0)).gather(1, places)
            lengths = lengths + sizes[:, 0]
        packing = Packing.of(lengths, tokens.shape[1], self.device)
        embedded = self._embed(self.source_embedding, packing.pack(sent(tokens, self.device)))
        visible = None
        if units is not None:
            units = sent(units, self.device)
            visible = units[:, None] <= units[..., None]
        return self.decoder.read(self.encoder(embedded, packing, visible=visible), packing)

    def encode_unit(self, tokens: Tensor, past: list[KeyValues]) -> Source:
        """A causal encoder's next unit, after those in `past`. The prompt, if any, is the first unit."""
        packing = Packing.dense(len(tokens), tokens.shape[1], past[0].length, self.device)
        embedded = self._embed(self.source_embedding, packing.pack(tokens.to(self.device)))
        return self.decoder.read(self.encoder(embedded, packing, past=past), packing)
