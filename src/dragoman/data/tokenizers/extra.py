"""Importing the packages of the `moses` extra where they are used."""

from __future__ import annotations

import importlib
from types import ModuleType

from dragoman.errors import InputError


def import_extra(module: str, recipe_key: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise InputError(
            f'{recipe_key} needs {package}, which comes with the moses extra: pip install ".[moses]"'
        ) from None
