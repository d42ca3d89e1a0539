"""What every network has, the decoder that most of them have, and the language model, which is only that."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from dragoman.batches.batch import Batch
from dragoman.config.schema import ModelConfig
from dragoman.errors import InputError
from dragoman.models.output import Loss, OutputLayer
from dragoman.nn.attention import KeyValues
from dragoman.nn.linear import Linear
from dragoman.nn.packing import Packing, sent
from dragoman.nn.transformer import Source, Stack, layer_norm


@dataclass
class DecoderState:
    """Everything that decoding remembers. Rows are hypotheses, grouped by input, equally many for each."""

    source: Source | None
    past: list[KeyValues]
    length: int = 0
    prompt: Tensor | None = None  # [inputs, tokens], or one row for all

    def select(self, rows: Tensor, inputs: Tensor | None = None) -> None:
        """Keep these hypotheses, in this order, and (if some have finished) these inputs."""
        for layer in self.past:
            layer.select(rows)
        if self.source and inputs is not None:
            self.source.select(inputs)
        if self.prompt is not None and len(self.prompt) > 1 and inputs is not None:
            self.prompt = self.prompt[inputs]

    def truncate(self, length: int) -> None:
        """Forget the tokens from this position on."""
        self.length = length
        for layer in self.past:
            layer.keep(0, length)

    def extend_source(self, more: Source) -> None:
        if self.source is None:
            self.source = more
            return
        for layer, added in zip(self.source.layers, more.layers, strict=True):
            assert added.keys is not None and added.values is not None
            layer.extend(added.keys, added.values)

    def copy(self) -> DecoderState:
        """Cheap, as tensors are shared: nothing changes one in place."""
        return DecoderState(copy(self.source), list(map(copy, self.past)), self.length, self.prompt)


class Network(nn.Module):
    """A subclass builds its encoder, if it has one, and then calls `_complete`."""

    def __init__(self, config: ModelConfig, vocabulary: int):
        super().__init__()
        _check_shape(config)
        self.config, self.vocabulary = config, vocabulary

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def start_as_identity(self) -> None:
        """Zero each branch's last matrix. Muon learns sooner from there."""
        for stack in self._stacks():
            stack.scale_branches(0.0)

    def inherit(self, other: Network) -> None:
        """Take the weights of a network of the same shape."""
        for name, weight in self.named_parameters():
            weight.detach().copy_(other.get_parameter(name).detach())

    def _complete(self) -> None:
        """Initialise all the matrices."""
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=module.in_features**-0.5)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        # At full size the branches drown the embeddings, and under post-norm all tokens soon look alike.
        for stack in self._stacks():
            stack.scale_branches((2 * len(stack.layers)) ** -0.5)

    def _stacks(self) -> list[Stack]:
        return [module for module in self.children() if isinstance(module, Stack)]


class DecoderNetwork(Network):
    """One that predicts the next token."""

    reads_source = True
    # Tokens that a model expects first, such as language tags. They are fed here, unasked.
    source_prompt: tuple[int, ...] = ()
    target_prompt: tuple[int, ...] = ()  # after the start token

    def __init__(self, config: ModelConfig, vocabulary: int):
        super().__init__(config, vocabulary)
        if not config.decoder_layers:
            raise InputError("model.decoder_layers can be 0 only in a recogniser that has a CTC layer")
        self.target_embedding = embedding(vocabulary, config.dim)

    @property
    def device(self) -> torch.device:
        return self.output.weight.device

    @property
    def longest_output(self) -> int | None:
        """In tokens, end token included, if the decoder has a table of positions."""
        limit = self.decoder.position_limit
        return limit and limit - len(self.target_prompt)

    def prompted(self, source: tuple[int, ...], target: tuple[int, ...]) -> Self:
        """A view with the same weights, so that requests in different languages can share them."""
        view = copy(self)
        view.source_prompt, view.target_prompt = source, target
        return view

    def start(self, source: Source | None) -> DecoderState:
        prompt = torch.tensor([self.target_prompt], device=self.device) if self.target_prompt else None
        return DecoderState(source, [KeyValues() for _ in self.decoder.layers], prompt=prompt)

    def advance(self, tokens: Tensor, state: DecoderState) -> Tensor:
        """Feed `[rows, n]` further tokens, and return the logits that follow each of them."""
        return self.output.logits(self.feed(tokens, state))

    def feed(self, tokens: Tensor, state: DecoderState) -> Tensor:
        given = tokens.shape[1]
        if state.prompt is not None and state.length <= state.prompt.shape[1]:
            tokens = _with_prompt(tokens, state.prompt)[:, state.length :]
        rows, width = tokens.shape
        packing = Packing.dense(rows, width, state.length, self.device)
        embedded = self._embed(self.target_embedding, packing.pack(tokens))
        state.length += width
        return packing.unpack(self.decoder(embedded, packing, state.source, state.past))[:, width - given :]

    def _complete(self) -> None:
        config = self.config
        scheme = config.decoder_positions or config.positions
        self.decoder = Stack(
            config, config.decoder_layers, scheme, causal=True, reads_source=self.reads_source
        )
        tied_to = None if config.tie_embeddings == "none" else self.target_embedding
        scale = config.dim**-0.5 if config.scale_output else 1
        self.output = OutputLayer(config.dim, self.vocabulary, tied_to, scale, config.output_bias)
        super()._complete()

    def _decoder_loss(self, batch: Batch, source: Source | None, smoothing: float) -> Loss:
        target = sent(batch.target, self.device)
        packing = Packing.of(batch.target_lengths, target.shape[1] - 1, self.device)
        prompts = [prompt for _, prompt in batch.prompts] or [self.target_prompt]
        fed, fed_packing, extra = target[:, :-1], packing, len(prompts[0])
        if extra:
            fed = _with_prompt(fed, sent(torch.tensor(prompts), self.device))
            fed_packing = Packing.of(batch.target_lengths + extra, fed.shape[1], self.device)
        hidden = self.decoder(self._embed(self.target_embedding, fed_packing.pack(fed)), fed_packing, source)
        if extra:
            hidden = packing.pack(fed_packing.unpack(hidden)[:, extra:])
        return self.output(hidden, packing.pack(target[:, 1:]), packing.real_tokens, smoothing, batch.sampled)

    def _embed(self, table: nn.Embedding, tokens: Tensor) -> Tensor:
        embedded = table(tokens) * self.config.dim**0.5 if self.config.scale_embeddings else table(tokens)
        if self.training and self.config.token_dropout:
            # Not scaled up to make good the loss: a token that is kept looks as it will in use.
            return embedded * (torch.rand(len(tokens), 1, device=tokens.device) >= self.config.token_dropout)
        return embedded


class LanguageNetwork(DecoderNetwork):
    reads_source = False

    def __init__(self, config: ModelConfig, vocabulary: int, output_transform: bool = False):
        super().__init__(config, vocabulary)
        self._complete()
        if output_transform:
            projection = Linear(config.dim, config.dim)
            self.decoder.norm = nn.Sequential(layer_norm(config), projection, layer_norm(config))

    def forward(self, batch: Batch, smoothing: float = 0.0) -> Loss:
        return self._decoder_loss(batch, None, smoothing)


def _with_prompt(tokens: Tensor, prompt: Tensor) -> Tensor:
    """Put it after the start token."""
    rows = prompt.repeat_interleave(len(tokens) // len(prompt), 0)
    return torch.cat([tokens[:, :1], rows, tokens[:, 1:]], 1)


def embedding(vocabulary: int, dim: int) -> nn.Embedding:
    table = nn.Embedding(vocabulary, dim)
    nn.init.normal_(table.weight, std=0.5 * dim**-0.5)
    return table


def _check_shape(config: ModelConfig) -> None:
    if config.dim % config.heads and not config.head_dim:
        raise InputError(f"model.dim ({config.dim}) must be a multiple of model.heads ({config.heads})")
    if "rotary" in (config.positions, config.decoder_positions) and config.head_width % 2:
        raise InputError("rotary positions need an even head width, but model.dim / model.heads is odd")
