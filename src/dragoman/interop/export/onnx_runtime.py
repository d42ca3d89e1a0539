"""Transcribing with an exported recogniser: ONNX Runtime gives CTC's posteriors, and the rest is as usual."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.folder.config import SpeechConfig
from dragoman.folder.model import Model
from dragoman.inference.speech.ctc import CtcBackend
from dragoman.inference.speech.recognizer import Recognizer
from dragoman.models.speech import EncoderOutput
from dragoman.nn.conformer import SUBSAMPLING
from dragoman.nn.devices import choose_device
from dragoman.nn.packing import Packing
from dragoman.tokenizers import TokenizerPair

WHOLE, STEP = "model.onnx", "step.onnx"


class OnnxEncoder:
    """A `CtcEncoder`. No decoder reads its frames, so they are empty."""

    device = torch.device("cpu")

    def __init__(self, folder: Path, config: SpeechConfig, threads: int):
        self.frame_seconds = SUBSAMPLING * config.features.frame_seconds
        self._whole = _session(folder / WHOLE, threads)
        self._step: Any = _session(folder / STEP, threads) if config.streaming.enabled else None

    def encode_recordings(self, recordings: Sequence[Tensor]) -> EncoderOutput:
        # One at a time: int8 scales its inputs by the batch, and a result must not depend on that.
        feeds = ({"samples": each.numpy()[None], "lengths": np.array([len(each)])} for each in recordings)
        rows = [torch.from_numpy(self._whole.run(None, feed)[0][0]) for feed in feeds]
        grid = pad_sequence(rows, batch_first=True)
        packing = Packing.dense(len(grid), grid.shape[1], 0, self.device)
        return EncoderOutput(grid.flatten(0, 1)[:, :0], packing, torch.tensor(list(map(len, rows))), grid)

    def start_stream(self) -> dict[str, np.ndarray]:
        """Zeros, and nothing along the axes that grow."""
        shapes = {
            each.name: [size if isinstance(size, int) else 0 for size in each.shape]
            for each in self._step.get_inputs()
        }
        return {name: np.zeros(shape, np.float32 if shape else np.int64) for name, shape in shapes.items()}

    def encode_chunk(self, samples: Tensor, state: dict[str, np.ndarray]) -> tuple[Tensor, Tensor]:
        found, *after = self._step.run(None, state | {"samples": samples.numpy()[None]})
        names = [each.name.removeprefix("next_") for each in self._step.get_outputs()[1:]]
        state.update(zip(names, after, strict=True))
        posteriors = torch.from_numpy(found[0])
        return posteriors[:, :0], posteriors


def load_recognizer(folder: Path, device: str | None, threads: int | None) -> Recognizer:
    if choose_device(device or "cpu", threads).type != "cpu":
        raise InputError("an ONNX model runs here on the CPU only; on a GPU, use the original", folder)
    config = SpeechConfig.read(folder)
    encoder = OnnxEncoder(folder, config, threads or torch.get_num_threads())
    return Recognizer(CtcBackend.of(Model(config, TokenizerPair.load(folder, config.tokenizer), encoder)))


def _session(path: Path, threads: int) -> Any:
    runtime = import_extra("onnxruntime", "this exported model")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Spinning threads would hold the cores that the search needs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    # Its errors have no common base.
    except Exception as error:
        raise InputError(f"damaged or missing: {error}", path) from None
