"""From an uploaded file to samples. It is only ever read as audio, and its name is never used."""

from __future__ import annotations

import asyncio
import shutil
import tempfile
import threading
from concurrent.futures import Executor
from pathlib import Path
from typing import BinaryIO

import numpy as np

from dragoman.audio.decoding import Clip, Samples, audio_blocks
from dragoman.errors import InputError
from dragoman.serve import limits
from dragoman.serve.refusals import Refusal


async def decoded(upload: BinaryIO, rate: int, threads: Executor) -> Samples:
    abandoned = threading.Event()
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, _decode, upload, rate, abandoned)
    finally:
        abandoned.set()


def _decode(upload: BinaryIO, rate: int, abandoned: threading.Event) -> Samples:
    blocks, length = [np.zeros(0, np.float32)], 0
    with tempfile.TemporaryDirectory(prefix="dragoman-") as folder:
        path = Path(folder, "upload")
        with path.open("wb") as file:
            shutil.copyfileobj(upload, file)
        try:
            # A small file can hold hours, whatever its header says, so the length is checked as it grows.
            for block in audio_blocks(Clip(str(path)), rate):
                blocks.append(block)
                length += len(block)
                if length > limits.AUDIO_SECONDS * rate:
                    raise Refusal(
                        413, f"the audio is longer than the limit of {limits.AUDIO_SECONDS:,} s", "file"
                    )
                if abandoned.is_set():
                    break
        except InputError as error:
            raise Refusal(400, f"the file cannot be used: {error.cause}", "file") from None
    return np.concatenate(blocks)
