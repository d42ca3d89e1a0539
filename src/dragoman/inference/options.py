"""Checks on what a program passes to a loaded model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

from dragoman import limits
from dragoman.config.schema import SearchConfig
from dragoman.config.settings import flatten, to_recipe
from dragoman.errors import InputError
from dragoman.text.lines import clean


def check_count(name: str, value: int | None, most: int = 10**9) -> None:
    if value is not None and not (isinstance(value, Integral) and 1 <= value <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")


def search_config(
    stored: SearchConfig, n_best: int | None, batch_size: int | None, given: dict[str, Any]
) -> SearchConfig:
    check_count("n-best", n_best, limits.BEAM)
    check_count("the batch size", batch_size)
    changes = {key: value for key, value in given.items() if value is not None}
    return to_recipe(flatten({"search": stored.model_dump() | changes})).search if changes else stored


def checked_texts(texts: str | Iterable[str]) -> Iterator[str]:
    for number, text in enumerate([texts] if isinstance(texts, str) else texts, start=1):
        check_text(text, f"text {number}")
        yield clean(text)


def check_text(text: object, name: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"{name} is a {type(text).__name__}, not a string")
    if len(text) > limits.LINE_CHARACTERS:
        raise InputError(f"{name} is longer than the limit of {limits.LINE_CHARACTERS:,} characters")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{name} holds half of a surrogate pair, so it is not valid Unicode") from None
