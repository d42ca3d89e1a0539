"""A live utterance as Whisper follows it: by transcribing all of it again at each chunk."""

from __future__ import annotations

from dataclasses import replace

from dragoman.data.audio.pauses import Piece
from dragoman.decoding.ctc import Span
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.tasks.searching import Search
from dragoman.tasks.speech.live import Emitted, LiveUtterance
from dragoman.tasks.speech.model import SpeechModel
from dragoman.tasks.speech.search import Recognised
from dragoman.tasks.speech.whisper import SpokenLanguage, recognise


class WhisperUtterance(LiveUtterance):
    def __init__(self, search: Search[SpeechModel], language: SpokenLanguage, first_sample: int):
        super().__init__(search, first_sample)
        self._language = language
        self._latest = Recognised([], [])

    @property
    def quiet_frames(self) -> int:
        if self._latest.spans is None:
            return 0
        return self.frames - max((span.stop for span in self._latest.spans), default=0)

    def _follow(self, new_samples: int) -> list[Emitted]:
        if not Piece(0, self.samples, margin=1).may_hold_speech(self._rate):
            return []
        (best,) = self._recognise(self._search.greedy(), self.frames)
        starts = [span.start for span in self._latest.spans or []] or [0] * len(best.tokens)
        return list(map(Emitted, best.tokens, starts))

    def _hypotheses(self, search: Search[SpeechModel], stop: int) -> list[Hypothesis]:
        if search.width == 1 and stop == self.frames:
            return self._latest.hypotheses
        return self._recognise(search, stop)

    def _spans(self, stop: int) -> list[Span] | None:
        return self._latest.spans

    def _recognise(self, search: Search[SpeechModel], stop: int) -> list[Hypothesis]:
        # The first sounds say little about the language, so it stays open until a word is final.
        language = self._language if self.committed else replace(self._language)
        samples = self.samples[: stop * self.frame_samples]
        (self._latest,) = recognise(search, [samples], [language], self.committed)
        return self._latest.hypotheses
