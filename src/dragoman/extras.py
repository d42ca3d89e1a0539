"""Importing the packages of an extra where they are used."""

import importlib
from types import ModuleType

from dragoman.errors import InputError

_EXTRA_OF_MODULE = {
    **dict.fromkeys(["sacremoses", "subword_nmt"], "moses"),
    **dict.fromkeys(["huggingface_hub", "tokenizers"], "hub"),
    **dict.fromkeys(["ctranslate2", "onnx", "onnxruntime", "onnxscript"], "export"),
    **dict.fromkeys(["fastapi", "python_multipart", "uvicorn", "websockets"], "serve"),
    "tensorboard": "tensorboard",
    "pyarrow": "parquet",
    "openpyxl": "xlsx",
}


def import_extra(module: str, wanted_by: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        top = module.partition(".")[0]
        package, extra = top.replace("_", "-"), _EXTRA_OF_MODULE[top]
        raise InputError(
            f'{wanted_by} needs {package}, which comes with the {extra} extra: pip install ".[{extra}]"'
        ) from None
