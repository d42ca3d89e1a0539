"""Live translation for a model with no `stream()`: the open sentence is translated anew at each push."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dragoman.inference.results import Update
from dragoman.serve.catalog import Route
from dragoman.text.languages import written_without_spaces
from dragoman.text.sentences import split_sentences, split_to_fit

# Speech may have no full stops, and the work for a push must stay bounded.
_LONGEST_OPEN_SENTENCE = 500


class Retranslation:
    """Like a `TextStream`, but a sentence stays tentative until the next begins or its line ends."""

    def __init__(self, route: Route):
        self._route = route
        self._open = ""
        self._space = ""  # before the next sentence

    def push(self, text: str) -> Update:
        *lines, rest = (self._open + text).split("\n")
        pieces = [piece for each in split_sentences(rest) for piece in split_to_fit(each, _fits)]
        *complete, last = pieces or [""]
        self._open = last + " " * rest[-1:].isspace()
        *finals, guess = self._route.served.model.translate(
            [*map(str.strip, lines), *complete, last], **self._route.languages
        )
        committed = ""
        for translation in (each.text for each in finals if each.text):
            committed += self._space + translation
            self._space = "" if written_without_spaces(self._route.target) else " "
        return Update(committed, guess.text and self._space + guess.text)

    def finish(self) -> Update:
        return replace(self.push("\n"), ended=True)


class RetranslatedSpeech:
    """Like `SpeechStream.into`, which takes only a model's own stream."""

    def __init__(self, speech: Any, translation: Retranslation):
        self._speech, self._translation = speech, translation
        self._tentative = ""

    def push(self, samples: Any) -> Update:
        return self._translated(self._speech.push(samples))

    def finish(self) -> Update:
        return self._translated(self._speech.finish())

    def _translated(self, heard: Update) -> Update:
        update = Update("", self._tentative)
        if heard.committed or heard.ended:
            update = self._translation.push(heard.committed + "\n" * heard.ended)
        self._tentative = update.tentative
        return replace(update, ended=heard.ended, heard=heard)


def _fits(text: str) -> bool:
    return len(text) <= _LONGEST_OPEN_SENTENCE
