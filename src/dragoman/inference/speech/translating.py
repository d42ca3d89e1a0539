"""The back end of a speech translator. Its decoder translates; its CTC layer only follows the speech."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dragoman.audio.decoding import Samples
from dragoman.audio.pauses import Piece
from dragoman.audio.voice import FRAMES_A_SECOND
from dragoman.decoding.ctc import best_path
from dragoman.decoding.hypotheses import Hypothesis, Span, is_loop
from dragoman.errors import InputError
from dragoman.inference.results import Update, Word
from dragoman.inference.speech.backend import Recognised, RecordingState
from dragoman.inference.speech.ctc import CtcBackend, CtcModel, CtcUtterance
from dragoman.inference.speech.timing import spread_over_speech
from dragoman.models.speech import EncoderOutput


class TranslatingBackend(CtcBackend):
    def recognise_batch(
        self, pieces: Sequence[Samples], states: Sequence[RecordingState]
    ) -> list[Recognised]:
        encoded = self.encode(pieces)
        found = self.search(encoded, list(map(len, pieces)))
        return [
            Recognised(
                each, None, bool(each) and is_loop(self.model.text_of(each[0].tokens)), transcript=heard
            )
            for each, heard in zip(found, transcripts_of(self.model, encoded[0]), strict=True)
        ]

    def live(self, first_sample: int, state: RecordingState) -> TranslatedUtterance:
        return TranslatedUtterance(self, first_sample, state)

    def _check(self) -> None:
        super()._check()
        if self.config.ctc_weight and self.model.config.ctc_of == "transcript":
            raise InputError("this translator's CTC layer writes the transcript, so --ctc-weight must be 0")


class TranslatedUtterance(CtcUtterance):
    """Nothing is committed before its end: from half a sentence, the decoder would invent the rest."""

    def __init__(self, backend: TranslatingBackend, first_sample: int, state: RecordingState):
        super().__init__(backend, first_sample)
        self._state, self._heard = state, list[int]()

    def commit_early(self) -> None:
        self.guess = self._searched(self.frames, greedy=True) if self._has_speech() else []

    def rescore(self, stop: int) -> None:
        self._heard = [each.token for each in self._path if each.frame < stop]
        super().rescore(stop)
        self.guess = list(self.committed)

    def go_on_from(self, frame: int) -> bool:
        return False

    def take_heard(self) -> Update | None:
        if self._model.config.ctc_of != "transcript":
            return None
        committed, self._heard = self._spaced(self._heard), []
        self._state.has_transcript |= bool(committed)
        return Update(committed, self._spaced([each.token for each in self._path]))

    def _spaced(self, tokens: list[int]) -> str:
        text = _transcript(self._model, tokens)
        return self._model.config.transcript_space + text if text and self._state.has_transcript else text

    def _undisputed(self, backend: CtcBackend, encoded: EncoderOutput) -> tuple[list[int], Hypothesis | None]:
        return [], None

    def _spans(self, stop: int) -> list[Span] | None:
        return None

    def _timed(self, first: int, spans: list[Span] | None, stop: int) -> list[Word]:
        is_speech = Piece(0, self.samples, voiced=self.voiced).speech(self._rate)
        return spread_over_speech(
            self._model.text_of(self.committed[first:]),
            is_speech[: stop * self.frame_samples * FRAMES_A_SECOND // self._rate],
            self.first_sample / self._rate,
            math.exp(self.score or 0),
        )

    def _repeats(self) -> bool:
        return is_loop(self._model.text_of(self.committed))


def transcripts_of(model: CtcModel, encoded: EncoderOutput) -> list[str | None]:
    """By CTC's best path."""
    if model.config.ctc_of != "transcript":
        return [None] * len(encoded.lengths)
    paths = best_path(encoded.posteriors, encoded.lengths, model.tokenizers.source.banned_ids)
    return [_transcript(model, each.tokens) for each in paths]


def _transcript(model: CtcModel, tokens: Sequence[int]) -> str:
    return model.config.tidied(model.tokenizers.source.decode(tokens))
