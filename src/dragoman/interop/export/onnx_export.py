"""A Conformer's features, encoder and CTC layer as ONNX graphs.

They are built by hand: our layers pack their tokens and keep their caches in ways that tracing loses.
"""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.folder.model import SpeechModel
from dragoman.interop.export.onnx_graph import Graph
from dragoman.interop.export.onnx_runtime import STEP, WHOLE
from dragoman.nn.conformer import SUBSAMPLING
from dragoman.nn.filterbank import POWER_FLOOR
from dragoman.nn.positions import LARGEST_DISTANCE, distance_buckets

_HIDDEN = -1e9


def refuse_inexpressible(model: SpeechModel) -> None:
    if not model.config.has_ctc:
        raise InputError("the ONNX export holds an encoder and its CTC layer, and Whisper has no CTC layer")
    if (scheme := model.config.model.positions) in ("tupe", "tupe-r"):
        raise InputError(f"the ONNX export cannot express model.positions={scheme}")


def write(model: SpeechModel, folder: Path, int8: bool) -> dict[str, Any]:
    builders = {WHOLE: _Builder.whole} | ({STEP: _Builder.step} if model.config.streaming.enabled else {})
    for name, build in builders.items():
        builder = _Builder(model)
        build(builder)
        graph = builder.graph.model()
        if not int8:
            (folder / name).write_bytes(graph.SerializeToString())
            continue
        quantization = import_extra("onnxruntime.quantization", "--int8")
        # It advises a pass that these graphs do not need, and does so on the root logger.
        logging.getLogger().addFilter(quiet := lambda record: False)
        try:
            # Seven bits keep the products of processors without VNNI from saturating.
            quantization.quantize_dynamic(
                graph,
                folder / name,
                ["MatMul"],
                per_channel=True,
                reduce_range=True,
                nodes_to_quantize=builder.products,
            )
        finally:
            logging.getLogger().removeFilter(quiet)
    return {}


class _Builder:
    """Frames are `[batch, frames, width]`; queries, keys and values `[batch, heads, frames, head_dim]`."""

    def __init__(self, model: SpeechModel):
        self.graph = Graph()
        self.products: list[str] = []  # those with the layers' weights
        self._network: Any = model.network
        self._shape, self._features = model.config.model, model.config.features
        self._labels = model.tokenizers.target.size + 1
        self._start: int | str = 0
        self._is_real: str | None = None
        # For a stream: each layer's keys, values and convolution inputs, before the chunk and after it.
        self._past: dict[str, str] = {}
        self._kept: dict[str, list[str]] = {"keys": [], "values": [], "gated": []}

    def whole(self) -> None:
        g, hop = self.graph, self._features.hop
        samples, lengths = g.input("samples", ["batch", "samples"]), g.input("lengths", ["batch"], np.int64)
        samples = g.Mul(samples, self._mask(samples, 1, lengths))
        x = self._log_mels(g.Pad(samples, [0, self._features.window - hop, 0, 0]))
        x, lengths = g.Unsqueeze(x, [1]), g.Max(g.Div(g.Add(lengths, hop - 1), hop), 1)
        for halving in (self._network.front_end.first, self._network.front_end.second):
            x = self._halved(g.Mul(x, g.Unsqueeze(self._mask(x, 2, lengths), [1, 3])), halving)
            lengths = g.Div(g.Add(lengths, 1), 2)
        self._is_real = self._mask(x, 2, lengths)
        g.output("log_probabilities", self._posteriors(x), ["batch", "frames", self._labels])
        g.output("frames", lengths, ["batch"], np.int64)

    def step(self) -> None:
        g, shape, features = self.graph, self._shape, self._features
        cached = [shape.encoder_layers, 1, shape.heads, "cached", shape.head_width]
        shapes: dict[str, list[Any]] = {
            "tail": [1, features.window - features.hop],
            "features": [1, "kept", features.mels],
            "keys": cached,
            "values": cached,
            "gated": [shape.encoder_layers, 1, shape.conv_kernel - 1, shape.dim],
        }
        chunk, self._start = g.input("samples", [1, "samples"]), g.input("position", [], np.int64)
        self._past = {name: g.input(name, each) for name, each in shapes.items()}
        samples = g.Concat(self._past["tail"], chunk, axis=1)
        heard = self._log_mels(samples)
        x = g.Unsqueeze(g.Concat(self._past["features"], heard, axis=1), [1])
        x = self._halved(self._halved(x, self._network.front_end.first), self._network.front_end.second)
        x = g.span(x, 2, g.Div(g.size(self._past["features"], 1), SUBSAMPLING))
        g.output("log_probabilities", self._posteriors(x), [1, "frames", self._labels])
        g.output("next_position", g.Add(self._start, g.size(x, 2)), [], np.int64)
        after = {"tail": g.span(samples, 1, g.size(chunk, 1)), "features": g.span(heard, 1, -SUBSAMPLING)}
        after |= {
            name: g.Concat(*(g.Unsqueeze(each, [0]) for each in kept), axis=0)
            for name, kept in self._kept.items()
        }
        for name, value in after.items():
            g.output(
                f"next_{name}",
                value,
                [f"next_{size}" if isinstance(size, str) else size for size in shapes[name]],
            )

    def _mask(self, x: str, axis: int, lengths: str) -> str:
        """`[batch, size of the axis]`: 1 within each row's length, and 0 beyond it."""
        g = self.graph
        return g.floats(g.Less(g.Range(0, g.size(x, axis), 1), g.Unsqueeze(lengths, [1])))

    def _log_mels(self, samples: str) -> str:
        """Removing a frame's mean, the window and the Fourier transform are all linear: one convolution."""
        g, bank, window, hop = self.graph, self._network.filterbank, self._features.window, self._features.hop
        spectra = torch.fft.rfft((torch.eye(window, dtype=torch.float64) - 1 / window) * bank.window)
        kernels = torch.cat([spectra.real, spectra.imag], 1).T[:, None]
        parts = g.Conv(g.Unsqueeze(samples, [1]), kernels, strides=[hop], pads=[0, hop - 1])
        mels = g.MatMul(g.Transpose(g.Mul(parts, parts), perm=[0, 2, 1]), bank.filters.repeat(2, 1))
        return g.Div(g.Sub(g.Log(g.Add(mels, POWER_FLOOR)), bank.mean), bank.deviation)

    def _halved(self, x: str, halving: Any) -> str:
        return self.graph.Relu(self.graph.Conv(x, halving.weight, halving.bias, strides=[2, 2], pads=[1] * 4))

    def _posteriors(self, shortened: str) -> str:
        g, encoder, ctc = self.graph, self._network.encoder, self._network.ctc
        x = g.Reshape(g.Transpose(shortened, perm=[0, 2, 3, 1]), [0, 0, -1])
        x = self._linear(x, self._network.front_end.projection)
        positions = g.Add(g.Range(0, g.size(x, 1), 1), self._start)
        if self._shape.positions == "sinusoidal":
            x = g.Add(x, self._sinusoids(positions))
        elif self._shape.positions == "learned":
            x = g.Add(x, g.Gather(encoder.positions.table.weight, positions))
        x = self._norm(x, encoder.embedding_norm)
        for index, layer in enumerate(encoder.layers):
            x = self._half_step(x, layer.first_feed_forward_norm, layer.first_feed_forward)
            x = g.Add(
                x,
                self._attention(
                    self._norm(x, layer.self_attention_norm), layer.self_attention, positions, index
                ),
            )
            x = g.Add(x, self._convolution(self._norm(x, layer.convolution_norm), layer.convolution, index))
            x = self._norm(self._half_step(x, layer.feed_forward_norm, layer.feed_forward), layer.norm)
        return g.LogSoftmax(g.Add(g.MatMul(self._norm(x, encoder.norm), ctc.weight.T), ctc.bias), axis=-1)

    def _half_step(self, x: str, norm: nn.Module, block: Any) -> str:
        g, width = self.graph, self._shape.ffn_dim
        wide = self._linear(self._norm(x, norm), block.expand)
        active = (
            g.Mul(self._swish(g.span(wide, 2, 0, width)), g.span(wide, 2, width))
            if block.gated
            else self._swish(wide)
        )
        return g.Add(x, g.Mul(self._linear(active, block.output), 0.5))

    def _attention(self, x: str, attention: Any, positions: str, index: int) -> str:
        g, shape = self.graph, self._shape
        split = g.Reshape(
            self._linear(x, attention.query_key_value), [0, 0, 3, shape.heads, shape.head_width]
        )
        split = g.Transpose(split, perm=[2, 0, 3, 1, 4])
        queries, keys, values = (g.Gather(split, part) for part in range(3))
        queries, keys = self._norm(queries, attention.query_norm), self._norm(keys, attention.key_norm)
        if shape.positions == "rotary":
            queries, keys = self._rotated(queries, positions), self._rotated(keys, positions)
        if self._past:
            keys, values = self._remembered("keys", index, keys), self._remembered("values", index, values)
        queries, bias = self._position_bias(queries, keys, attention.distance_scores)
        logits = g.MatMul(g.Mul(queries, attention.product.scale), g.Transpose(keys, perm=[0, 1, 3, 2]))
        logits = g.Add(logits, bias) if bias else logits
        if self._is_real:
            logits = g.Add(logits, g.Unsqueeze(g.Mul(g.Sub(1.0, self._is_real), _HIDDEN), [1, 2]))
        mixed = g.Transpose(g.MatMul(g.Softmax(logits, axis=-1), values), perm=[0, 2, 1, 3])
        return self._linear(g.Reshape(mixed, [0, 0, -1]), attention.output)

    def _position_bias(self, queries: str, keys: str, scores: Any) -> tuple[str, str | None]:
        g, shape = self.graph, self._shape
        if shape.positions not in ("t5", "xl"):
            return queries, None
        count, seen = g.size(queries, 2), g.size(keys, 2)
        # Each key's position less each query's. The queries are those of the last keys.
        offsets = g.Sub(g.Range(0, seen, 1), g.Unsqueeze(g.Range(g.Sub(seen, count), seen, 1), [1]))
        if shape.positions == "t5":
            buckets = distance_buckets(torch.arange(-LARGEST_DISTANCE, LARGEST_DISTANCE + 1), causal=False)
            places = g.Add(g.Clip(offsets, -LARGEST_DISTANCE, LARGEST_DISTANCE), LARGEST_DISTANCE)
            return queries, g.Gather(self._network.encoder.positions.table(buckets).T, places, axis=1)
        farthest = g.Sub(seen, 1)
        projected = self._linear(self._sinusoids(g.Range(farthest, g.Neg(count), -1)), scores.projection)
        projected = g.Transpose(g.Reshape(projected, [0, shape.heads, -1]), perm=[1, 2, 0])
        by_distance = g.MatMul(g.Mul(g.Add(queries, scores.position_bias), shape.head_width**-0.5), projected)
        grid = g.Concat(g.span(g.Shape(queries), 0, 0, 3), g.Reshape(seen, [1]), axis=0)
        bias = g.GatherElements(by_distance, g.Expand(g.Add(offsets, farthest), grid), axis=3)
        return g.Add(queries, scores.content_bias), bias

    def _convolution(self, x: str, convolution: Any, index: int) -> str:
        g, dim, kernel = self.graph, self._shape.dim, self._shape.conv_kernel
        wide = self._linear(x, convolution.expand)
        gated = g.Mul(g.span(wide, 2, 0, dim), g.Sigmoid(g.span(wide, 2, dim)))
        pads = [kernel - 1, 0] if convolution.history else [kernel // 2] * 2
        if self._is_real:
            gated = g.Mul(gated, g.Unsqueeze(self._is_real, [2]))
        else:
            gated, pads = g.Concat(g.Gather(self._past["gated"], index), gated, axis=1), [0, 0]
            self._kept["gated"].append(g.span(gated, 1, g.size(x, 1)))
        depthwise = convolution.depthwise
        mixed = g.Conv(
            g.Transpose(gated, perm=[0, 2, 1]),
            depthwise.weight[:, :, 0],
            depthwise.bias,
            group=dim,
            pads=pads,
        )
        return self._linear(
            self._swish(self._norm(g.Transpose(mixed, perm=[0, 2, 1]), convolution.norm)), convolution.output
        )

    def _remembered(self, name: str, index: int, latest: str) -> str:
        g = self.graph
        both = g.Concat(g.Gather(self._past[name], index), latest, axis=2)
        self._kept[name].append(g.span(both, 2, -self._network.context_frames))
        return both

    def _angles(self, positions: str, dim: int, base: float) -> str:
        """Each frequency twice, for a pair of neighbours."""
        g, frequencies = self.graph, base ** -(torch.arange(0, dim, 2) / dim)
        return g.Mul(g.Unsqueeze(g.floats(positions), [1]), frequencies.repeat_interleave(2)[:dim])

    def _sinusoids(self, positions: str) -> str:
        g, angles = self.graph, self._angles(positions, self._shape.dim, 10_000)
        return g.Where(np.arange(self._shape.dim) % 2 == 0, g.Sin(angles), g.Cos(angles))

    def _rotated(self, x: str, positions: str) -> str:
        g, columns = self.graph, np.arange(self._shape.head_width)
        angles = self._angles(positions, len(columns), self._shape.rotary_base)
        sines = g.Mul(g.Sin(angles), 2.0 * (columns % 2) - 1)
        return g.Add(g.Mul(x, g.Cos(angles)), g.Mul(g.Gather(x, columns ^ 1, axis=3), sines))

    def _linear(self, x: str, linear: Any) -> str:
        self.products.append(product := self.graph.MatMul(x, linear.weight.T))
        return product if linear.bias is None else self.graph.Add(product, linear.bias)

    def _norm(self, x: str, norm: nn.Module | None) -> str:
        g = self.graph
        if isinstance(norm, nn.LayerNorm):
            return g.LayerNormalization(x, norm.weight, norm.bias, epsilon=norm.eps)
        if isinstance(norm, nn.RMSNorm):
            return g.Mul(g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), axes=[-1]), norm.eps))), norm.weight)
        return x

    def _swish(self, x: str) -> str:
        return self.graph.Mul(x, self.graph.Sigmoid(x))
