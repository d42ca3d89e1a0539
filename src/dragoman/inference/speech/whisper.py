"""Whisper's back end. It has no CTC layer, so its decoder gives the language, the words and their times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dragoman.audio.decoding import Samples
from dragoman.audio.pauses import Piece, loud_frames
from dragoman.config.options import SearchOptions
from dragoman.decoding.attention_times import attended_spans
from dragoman.decoding.hypotheses import Hypothesis, Span
from dragoman.errors import InputError
from dragoman.folder.model import WhisperModel
from dragoman.inference.speech.backend import (
    Emitted,
    LiveUtterance,
    Recognised,
    RecordingState,
    SpeechBackend,
)
from dragoman.models.speech import EncoderOutput

_FRAMES = {"cpu": 12_000, "cuda": 96_000}
_LENGTH_SLACK = 16
# Audio is taken to hold no speech if the model says so, and is also unsure of the words that it wrote.
_NO_SPEECH, _UNSURE = 0.6, -1.0


class WhisperBackend(SpeechBackend[WhisperModel]):
    def with_options(self, options: SearchOptions) -> Self:
        if options.get("ctc_weight"):
            raise InputError("Whisper has no CTC layer, so --ctc-weight does not apply")
        return super().with_options(options)

    def recognise_batch(
        self, pieces: Sequence[Samples], states: Sequence[RecordingState], words: Sequence[int] = ()
    ) -> list[Recognised]:
        """With `words`, there is one piece, and its transcript begins with these tokens."""
        config, network, encoded = self.model.config, self.model.network, self.encode(pieces)
        tags, silences = self._detect_language(encoded[0])
        prompts = torch.tensor([network.target_prompt] * len(pieces), device=network.device)
        if config.language_tags and not config.source_lang:
            for prompt, state, tag, silence in zip(prompts, states, tags, silences, strict=True):
                prompt[0] = tag = state.language_tag or tag
                state.language_tag = tag if silence < _NO_SPEECH else state.language_tag
        results, rows = [], encoded[0].rows()
        for row, hypotheses in enumerate(self.search(encoded, list(map(len, pieces)), words, prompts)):
            if not hypotheses or (silences[row] > _NO_SPEECH and hypotheses[0].score < _UNSURE):
                hypotheses = [Hypothesis(list(words), 0.0, False)]
            frames = EncoderOutput.alone(rows[row, : encoded[0].lengths[row]])
            spans = self._spans(frames, pieces[row], prompts[row, None], hypotheses[0].tokens)
            results.append(Recognised(hypotheses, spans))
        return results

    def search(
        self,
        encoded: Sequence[EncoderOutput],
        samples: Sequence[int],
        words: Sequence[int] = (),
        prompts: Tensor | None = None,
    ) -> list[list[Hypothesis]]:
        scorers = self._decoder_scorers(encoded, 1.0)
        for _, state in scorers:
            state.prompt = state.prompt if prompts is None else prompts
        openers = np.ones(self.model.tokenizers.target.size, bool)
        openers[list(self.model.config.whisper.never_first)] = False
        # The silence that fills the window does not count.
        sizes = [count // self.frame_samples for count in samples]
        return self._search_after(scorers, sizes, _LENGTH_SLACK, words, openers)

    def live(self, first_sample: int, state: RecordingState) -> WhisperUtterance:
        return WhisperUtterance(self, first_sample, state)

    @torch.no_grad()
    def detect_language(self, recordings: Sequence[Samples]) -> tuple[str, float] | None:
        """The likeliest, with its mean probability."""
        shares = torch.cat([self._first_tokens(self.encode([each])[0])[:, self._tags] for each in recordings])
        share, index = F.normalize(shares, p=1, eps=1e-30).mean(0).max(0)
        return [*self.model.config.language_tags][int(index)], float(share)

    @property
    def _tags(self) -> Tensor:
        ids = self.model.tokenizers.target.special_tokens
        return torch.tensor([ids[name] for name in self.model.config.language_tags.values()] or [0])

    @property
    def _batch_frames(self) -> int:
        return _FRAMES[self.model.network.device.type]

    def _input_frames(self, samples: int) -> int:
        return self.model.network.filterbank.frames(samples)

    def _detect_language(self, encoded: EncoderOutput) -> tuple[list[int], list[float]]:
        """For each row, the tag of its likeliest language, and the probability that it holds no speech."""
        shares, tags = self._first_tokens(encoded), self._tags
        silences = shares[:, self.model.config.whisper.no_speech_id]
        return tags[shares[:, tags].argmax(1)].tolist(), silences.tolist()

    def _first_tokens(self, encoded: EncoderOutput) -> Tensor:
        """Their probabilities, for each row."""
        network, tokenizer = self.model.network, self.model.tokenizers.target
        state = network.prompted((), ()).start(encoded.source_for(network))
        starts = torch.full((len(encoded.lengths), 1), tokenizer.bos_id, device=network.device)
        return network.advance(starts, state)[:, 0].float().softmax(-1).cpu()

    def _spans(
        self, encoded: EncoderOutput, samples: Samples, prompt: Tensor, tokens: list[int]
    ) -> list[Span] | None:
        if not tokens:
            return []
        network, heads = self.model.network, self.model.config.whisper.alignment_heads
        fed = torch.tensor([self.model.tokenizers.target.bos_id, *tokens], device=network.device)
        logits, attention = network.attention(encoded.source_for(network), prompt, fed, heads)
        probabilities = logits[:-1].float().softmax(-1).gather(1, fed[1:, None])[:, 0].tolist()
        is_loud = loud_frames(samples, self.frame_samples)[: attention.shape[2]]
        return attended_spans(attention[..., : len(is_loud)], probabilities, is_loud)


class WhisperUtterance(LiveUtterance[WhisperBackend]):
    """All of it is transcribed again at each chunk."""

    def __init__(self, backend: WhisperBackend, first_sample: int, state: RecordingState):
        super().__init__(backend, first_sample)
        self._state = state
        self._latest = Recognised([], [])

    @property
    def quiet_frames(self) -> int:
        if self._latest.spans is None:
            return 0
        return self.frames - max((span.stop for span in self._latest.spans), default=0)

    def _follow(self, new_samples: int) -> list[Emitted]:
        if not Piece(0, self.samples, margin=1).may_hold_speech(self._rate):
            return []
        (best,) = self._recognise(self._backend.greedy(), self.frames)
        starts = [span.start for span in self._latest.spans or []] or [0] * len(best.tokens)
        return list(map(Emitted, best.tokens, starts))

    def _hypotheses(self, stop: int, *, greedy: bool) -> list[Hypothesis]:
        backend = self._backend.greedy() if greedy else self._backend
        if backend.width == 1 and stop == self.frames:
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
