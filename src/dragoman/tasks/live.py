"""What streams of text and of speech share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dragoman.errors import InputError

if TYPE_CHECKING:
    from dragoman.tasks.speech.words import Word


@dataclass(frozen=True)
class Update:
    """What a push changed. Joined, a stream's `committed` texts are its whole output, spaces included."""

    committed: str  # new, and never taken back
    tentative: str  # the present guess at what follows it; it replaces the last one
    ended: bool = False  # an utterance, or the stream
    words: tuple[Word, ...] = ()  # those in `committed`, from a recogniser
    heard: Update | None = None  # where speech is being translated: the recogniser's update


def added_text(written: str, text: str) -> str:
    """What `text` has beyond `written`, even if detokenising has since moved a space."""
    if text.startswith(written):
        return text[len(written) :]
    letters = [index for index, character in enumerate(text) if not character.isspace()]
    count = len("".join(written.split()))
    return text[letters[count - 1] + 1 :] if count <= len(letters) else ""


def check_open(finished: bool) -> None:
    if finished:
        raise InputError("this stream has finished; start another with stream()")
