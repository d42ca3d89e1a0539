"""Opening an exported folder with its format's runtime."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from dragoman.folder.config import task_of_model
from dragoman.inference.backend import check_count
from dragoman.inference.translation.translator import Translator
from dragoman.iteration import cores
from dragoman.threads import share_cores

if TYPE_CHECKING:
    from dragoman.inference.speech.recognizer import Recognizer


def load_exported(folder: Path, device: str | None, threads: int | None) -> Translator | Recognizer:
    check_count("--threads", threads, 1024)
    # Imported here, as only one of the two needs torch.
    if task_of_model(folder) == "translation":
        from dragoman.interop.export.ctranslate2_runtime import load_backend

        share_cores(threads or cores())
        return Translator(load_backend(folder, device, threads or cores()))
    from dragoman.interop.export.onnx_runtime import load_recognizer

    return load_recognizer(folder, device, threads)
