"""Whisper's back end. It has no CTC layer, so its decoder gives the language, the words and their times."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import regex
import torch
import torch.nn.functional as F
from torch import Tensor

from dragoman.audio.decoding import Samples
from dragoman.audio.pauses import Piece, loud_frames
from dragoman.audio.voice import FRAMES_A_SECOND
from dragoman.config.options import SearchOptions
from dragoman.decoding.attention_times import attended_spans, attention_peaks
from dragoman.decoding.hypotheses import Hypothesis, Span, is_loop
from dragoman.decoding.policies import attended_units
from dragoman.decoding.scorers import Forcible, SamplingScorer
from dragoman.errors import InputError
from dragoman.folder.model import WhisperModel
from dragoman.inference.speech.backend import (
    Recognised,
    RecordingState,
    SpeechBackend,
)
from dragoman.inference.speech.utterance import Emitted, LiveUtterance
from dragoman.models.speech import EncoderOutput
from dragoman.nn.transformer import Source
from dragoman.turns import give_way

_FRAMES = {"cpu": 12_000, "cuda": 96_000}
# A small model's steps are short, so it gains from sharing each between more windows, and they fit.
_SMALL_WIDTH, _SMALL_FRAMES = 512, 36_000
_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_PUNCTUATION = regex.compile(r"[\p{Terminal_Punctuation}…\"”]+")
_TURBO = (32, 4, 128)  # its layers and mels
# Audio is taken to hold no speech if the model says so, and is also unsure of the words that it wrote.
_NO_SPEECH, _UNSURE = 0.6, -1.0
# Live, a token that attends to the last frames may be of a word that is not over.
_EDGE_FRAMES = 12

log = logging.getLogger(__name__)


class WhisperBackend(SpeechBackend[WhisperModel]):
    def with_options(self, options: SearchOptions) -> Self:
        if options.get("ctc_weight"):
            raise InputError("Whisper has no CTC layer, so --ctc-weight does not apply")
        backend = super().with_options(options)
        config = backend.model.config
        is_turbo = (config.model.encoder_layers, config.model.decoder_layers, config.features.mels) == _TURBO
        if is_turbo and config.target_lang not in (None, config.source_lang):
            log.warning(
                "Whisper turbo was not trained to translate, and mostly writes the language that is spoken."
            )
        return backend

    def recognise_batch(
        self, pieces: Sequence[Samples], states: Sequence[RecordingState], words: Sequence[int] | None = None
    ) -> list[Recognised]:
        """With `words`, there is one piece, which is live, and its transcript begins with these tokens."""
        config, network, recordings = self.model.config, self.model.network, [*map(torch.from_numpy, pieces)]
        sources, (frames, *_) = zip(
            *(each.network.read_recordings(recordings) for each in self.models), strict=True
        )
        languages, silences = self._detect_language(sources[0], len(pieces))
        prompts = torch.tensor([network.target_prompt] * len(pieces), device=network.device)
        if config.language_tags and not config.source_lang:
            for prompt, state, language, silence in zip(prompts, states, languages, silences, strict=True):
                language = state.language or language
                prompt[0] = self.model.tokenizers.target.special_tokens[config.language_tags[language]]
                state.language = language if silence < _NO_SPEECH else state.language
        results = []
        for row, hypotheses in enumerate(self._search(sources, list(map(len, pieces)), words or (), prompts)):
            give_way(mid_batch=True)
            if not hypotheses or (silences[row] > _NO_SPEECH and hypotheses[0].score < _UNSURE):
                hypotheses = [Hypothesis(list(words or ()), 0.0, False)]
            own, prompt = [each.row(row, frames[row]) for each in sources], prompts[row, None]
            if words is None:
                hypotheses = self._with_fallback(hypotheses, own, len(pieces[row]), prompt)
            spans, peaks = self._timing(own[0], pieces[row], prompt, hypotheses[0].tokens)
            repeats = self._repeats(hypotheses[0])
            results.append(Recognised(hypotheses, spans, repeats, peaks, no_speech=silences[row]))
        return results

    def search(self, encoded: Sequence[EncoderOutput], samples: Sequence[int]) -> list[list[Hypothesis]]:
        return self._search(self._sources(encoded), samples)

    def _search(
        self,
        sources: Sequence[Source],
        samples: Sequence[int],
        words: Sequence[int] = (),
        prompts: Tensor | None = None,
        temperature: float = 0.0,
    ) -> list[list[Hypothesis]]:
        """With a `temperature`, tokens are drawn at random."""
        decoders = self._decoder_scorers(sources, 1.0)
        for _, state in decoders:
            state.prompt = state.prompt if prompts is None else prompts
        scorers: list[tuple[Forcible, object]] = [*decoders]
        if temperature:
            sampler = SamplingScorer(self.model.tokenizers.target.size, temperature)
            scorers.append((sampler, sampler.start()))
        openers = np.ones(self.model.tokenizers.target.size, bool)
        openers[list(self.model.config.whisper.never_first)] = False
        # The silence that fills the window does not count. Whisper's own limit holds however short the audio.
        sizes = [count // self.frame_samples for count in samples]
        return self._search_after(scorers, sizes, self.model.config.model.max_positions // 2, words, openers)

    def length_limit(self, size: int, slack: int) -> int:
        """The last token of a transcript that was cut is fed too, to be timed, and so needs a position."""
        table = self.model.network.longest_output
        assert table
        return min(super().length_limit(size, slack), table - 1)

    def live(self, first_sample: int, state: RecordingState) -> WhisperUtterance:
        return WhisperUtterance(self, first_sample, state)

    @torch.no_grad()
    def detect_language(self, recordings: Sequence[Samples]) -> tuple[str, float] | None:
        """The likeliest, with its mean probability."""
        sources = (self._sources(self.encode([each]))[0] for each in recordings)
        shares = torch.cat([self._first_tokens(each, 1)[:, self._tags] for each in sources])
        share, index = F.normalize(shares, p=1, eps=1e-30).mean(0).max(0)
        return [*self.model.config.language_tags][int(index)], float(share)

    @property
    def _tags(self) -> Tensor:
        ids = self.model.tokenizers.target.special_tokens
        return torch.tensor([ids[name] for name in self.model.config.language_tags.values()] or [0])

    @property
    def _batch_frames(self) -> int:
        is_small = self.model.config.model.dim <= _SMALL_WIDTH
        return max(_FRAMES[self.model.network.device.type], is_small * _SMALL_FRAMES)

    def _input_frames(self, samples: int) -> int:
        return self.model.network.filterbank.frames(samples)

    def _with_fallback(
        self, found: list[Hypothesis], sources: Sequence[Source], samples: int, prompt: Tensor
    ) -> list[Hypothesis]:
        """A transcript that loops, or is improbable, is drawn again at rising temperatures."""
        for temperature in _TEMPERATURES:
            repeats = self._repeats(found[0])
            if not repeats and (found[0].score >= _UNSURE or self.config.length_penalty != 1):
                break
            drawing = replace(self.with_settings(beam=1), n_best=1)
            ((drawn, *_),) = drawing._search(sources, [samples], (), prompt, temperature)
            drawn = replace(drawn, score=self._score(sources, prompt, drawn.tokens))
            if not self._repeats(drawn) and (repeats or drawn.score > found[0].score):
                found = [drawn, *(each for each in found if not self._repeats(each))]
            elif not repeats:
                # Still more chance would not find what the beam has missed.
                break
        return found

    def _repeats(self, hypothesis: Hypothesis) -> bool:
        return is_loop(self.model.text_of(hypothesis.tokens))

    def _score(self, sources: Sequence[Source], prompt: Tensor, tokens: list[int]) -> float:
        target, total = self.model.tokenizers.target, 0.0
        fed = torch.tensor([target.bos_id, *tokens, target.eos_id], device=self.model.network.device)
        for decoder, state in self._decoder_scorers(sources, 1.0):
            state.prompt = prompt
            total += decoder.weight * decoder.force(state, fed)
        return total / (len(tokens) + 1) ** self.config.length_penalty

    def _detect_language(self, source: Source, rows: int) -> tuple[list[str], list[float]]:
        """For each row, its likeliest language, and the probability that it holds no speech."""
        shares, languages = self._first_tokens(source, rows), [*self.model.config.language_tags] or [""]
        silences = shares[:, self.model.config.whisper.no_speech_id]
        return [languages[index] for index in shares[:, self._tags].argmax(1).tolist()], silences.tolist()

    def _first_tokens(self, source: Source, rows: int) -> Tensor:
        """Their probabilities, for each row."""
        network, tokenizer = self.model.network, self.model.tokenizers.target
        state = network.prompted((), ()).start(source)
        starts = torch.full((rows, 1), tokenizer.bos_id, device=network.device)
        return network.advance(starts, state)[:, 0].float().softmax(-1).cpu()

    def _timing(
        self, source: Source, samples: Samples, prompt: Tensor, tokens: list[int]
    ) -> tuple[list[Span] | None, list[int]]:
        """The tokens' spans, and the peaks of their attention."""
        if not tokens:
            return [], []
        network, heads = self.model.network, self.model.config.whisper.alignment_heads
        fed = torch.tensor([self.model.tokenizers.target.bos_id, *tokens], device=network.device)
        logits, attention = network.attention(source, prompt, fed, heads)
        probabilities = logits[:-1].float().softmax(-1).gather(1, fed[1:, None])[:, 0].tolist()
        is_loud = loud_frames(samples, self.frame_samples)[: attention.shape[2]]
        attention = attention[..., : len(is_loud)]
        spans = attended_spans(attention, probabilities, is_loud, bool(self.speech_levels))
        peaks = attention_peaks(attention[:, :-1])
        if not (spans and self.speech_levels):
            return spans, peaks
        # Punctuation is not spoken, so what it has taken is a pause, or speech that got no words.
        spellings = self.model.tokenizers.target.spellings()
        for index in range(1, len(spans)):
            if _PUNCTUATION.fullmatch(spellings[tokens[index]]):
                spans[index] = spans[index]._replace(start=spans[index - 1].stop, stop=spans[index - 1].stop)
        return spans, peaks


class WhisperUtterance(LiveUtterance[WhisperBackend]):
    """All of it is transcribed again at each chunk, and AlignAtt says how much is final."""

    def __init__(self, backend: WhisperBackend, first_sample: int, state: RecordingState):
        super().__init__(backend, first_sample)
        self._state = state
        self._latest = Recognised([], [])

    @property
    def quiet_frames(self) -> int:
        if self.voiced is not None:
            spoken = np.flatnonzero(self.voiced)[-1:].sum() * self._rate // FRAMES_A_SECOND
            return self.frames - int(spoken) // self.frame_samples
        if self._latest.spans is None:
            return 0
        return self.frames - max((span.stop for span in self._latest.spans), default=0)

    def commit_early(self) -> None:
        if self._has_speech():
            self.guess = self._searched(self.frames, greedy=True)
            first, edge = len(self.committed), self.frames - _EDGE_FRAMES
            count = attended_units(self.guess, self._latest.peaks, first, edge, self._model.target_units)
            self._commit(count, self.frames)

    def _follow(self, new_samples: int) -> list[Emitted]:
        if not Piece(0, self.samples, 1, self.voiced).may_hold_speech(self._rate):
            return []
        (best,) = self._recognise(self._backend.greedy(), self.frames)
        starts = [span.start for span in self._latest.spans or []] or [0] * len(best.tokens)
        return list(map(Emitted, best.tokens, starts))

    def _hypotheses(self, stop: int, *, greedy: bool) -> list[Hypothesis]:
        backend = self._backend.greedy() if greedy else self._backend
        if backend.width == self._backend.greedy().width and stop == self.frames:
            return self._latest.hypotheses
        return self._recognise(backend, stop)

    def _spans(self, stop: int) -> list[Span] | None:
        return self._latest.spans

    def _recognise(self, backend: WhisperBackend, stop: int) -> list[Hypothesis]:
        # The first sounds say little about the language, so it stays open until a word is final.
        state = self._state if self.committed else replace(self._state)
        (self._latest,) = backend.recognise_batch(
            [self.samples[: stop * self.frame_samples]], [state], self.committed
        )
        return self._latest.hypotheses
