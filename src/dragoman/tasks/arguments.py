"""Checks on what a program passes to a loaded model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from numbers import Integral

from dragoman import limits
from dragoman.data.lines import clean
from dragoman.errors import InputError


def check_count(name: str, value: int | None, most: int = 10**9) -> None:
    if value is not None and not (isinstance(value, Integral) and 1 <= value <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")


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
