"""Searching with Whisper, which has no CTC: its decoder gives the language, the words and their times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dragoman.audio.decoding import Samples
from dragoman.audio.pauses import Piece, loud_frames
from dragoman.batches.plan import group_by_size
from dragoman.decoding.attention_times import attended_spans
from dragoman.decoding.hypotheses import Hypothesis, Span
from dragoman.folder.config import WhisperConfig
from dragoman.folder.model import SpeechModel
from dragoman.inference.search import Search
from dragoman.inference.speech.live import Emitted, LiveUtterance
from dragoman.inference.speech.search import Recognised, search_after
from dragoman.models.speech import EncoderOutput
from dragoman.models.whisper import WhisperNetwork

# A piece of a long recording leaves this much of the window for its margins.
WINDOW_MARGIN_SECONDS = 0.5

_FRAMES = {"cpu": 12_000, "cuda": 96_000}
_LENGTH_SLACK = 16
# Audio is taken to hold no speech if the model says so, and is also unsure of the words that it wrote.
_NO_SPEECH, _UNSURE = 0.6, -1.0


@dataclass
class SpokenLanguage:
    """Of one recording. Its first speech decides, since a short piece is easily mistaken."""

    tag: int | None = None


@torch.no_grad()
def recognise(
    search: Search[SpeechModel],
    pieces: Sequence[Samples],
    languages: Sequence[SpokenLanguage],
    words: Sequence[int] = (),
) -> list[Recognised]:
    """With `words`, there is one piece, and its transcript begins with these tokens."""
    model = search.models[0]
    network, _ = _parts(model)
    sizes = np.array([network.filterbank.frames(len(piece)) for piece in pieces])
    results: dict[int, Recognised] = {}
    for group in group_by_size(
        np.arange(len(pieces)), sizes, _FRAMES[network.device.type], search.batch_size
    ):
        features = [network.filterbank(torch.from_numpy(pieces[i]).to(network.device)) for i in group]
        grid, lengths = pad_sequence(features, batch_first=True), torch.from_numpy(sizes[group])
        heard = [each.network.encode(grid, lengths) for each in search.models]
        tags, silences = detect_language(model, heard[0])
        prompts = torch.tensor([network.target_prompt] * len(group), device=network.device)
        for row, index in enumerate(group if model.detects_language else []):
            prompts[row, 0] = tag = languages[index].tag or tags[row]
            languages[index].tag = tag if silences[row] < _NO_SPEECH else languages[index].tag
        found = search_encoded(search, heard, [len(pieces[index]) for index in group], prompts, words)
        for row, (index, hypotheses) in enumerate(zip(group, found, strict=True)):
            if not hypotheses or (silences[row] > _NO_SPEECH and hypotheses[0].score < _UNSURE):
                hypotheses = [Hypothesis(list(words), 0.0, False)]
            frames = EncoderOutput.alone(heard[0].rows()[row, : heard[0].lengths[row]])
            spans = _spans(model, frames, pieces[index], prompts[row, None], hypotheses[0].tokens)
            results[index] = Recognised(hypotheses, spans)
    return [results[index] for index in range(len(pieces))]


@torch.no_grad()
def language_of(model: SpeechModel, recordings: Sequence[Samples]) -> str:
    """The one that is detected most often."""
    features = (model.network.filterbank(torch.from_numpy(each)) for each in recordings)
    heard = (model.network.encode(each[None], torch.tensor([len(each)])) for each in features)
    tag = mode(detect_language(model, each)[0][0] for each in heard)
    return next(
        code
        for code, name in model.language_tags.items()
        if model.tokenizers.target.special_tokens[name] == tag
    )


def detect_language(model: SpeechModel, heard: EncoderOutput) -> tuple[list[int], list[float]]:
    """For each row, the tag of its likeliest language, and the probability that it holds no speech."""
    (network, config), tokenizer = _parts(model), model.tokenizers.target
    state = network.prompted((), ()).start(network.source(heard))
    starts = torch.full((len(heard.lengths), 1), tokenizer.bos_id, device=network.device)
    shares = network.advance(starts, state)[:, 0].float().softmax(-1).cpu()
    tags = torch.tensor([tokenizer.special_tokens[name] for name in model.language_tags.values()] or [0])
    return tags[shares[:, tags].argmax(1)].tolist(), shares[:, config.no_speech_id].tolist()


def search_encoded(
    search: Search[SpeechModel],
    heard: Sequence[EncoderOutput],
    samples: Sequence[int],
    prompts: Tensor | None = None,
    words: Sequence[int] = (),
) -> list[list[Hypothesis]]:
    """`samples` are the inputs' lengths without the silence that fills the window."""
    model = search.models[0]
    scorers: list[tuple[Any, Any]] = [(lm, lm.start(None)) for lm in search.language_models()]
    for decoder, member, each in zip(search.decoders(), search.models, heard, strict=True):
        state = decoder.start(member.network.source(each))
        state.prompt = state.prompt if prompts is None else prompts
        scorers.append((decoder, state))
    openers = np.ones(model.tokenizers.target.size, bool)
    openers[list(_parts(model)[1].never_first)] = False
    sizes = [count // model.frame_samples for count in samples]
    return search_after(search, scorers, sizes, _LENGTH_SLACK, words, openers)


def _spans(
    model: SpeechModel, heard: EncoderOutput, samples: Samples, prompt: Tensor, tokens: list[int]
) -> list[Span] | None:
    if not tokens:
        return []
    network, config = _parts(model)
    fed = torch.tensor([model.tokenizers.target.bos_id, *tokens], device=network.device)
    logits, attention = network.attention(network.source(heard), prompt, fed, config.alignment_heads)
    probabilities = logits[:-1].float().softmax(-1).gather(1, fed[1:, None])[:, 0].tolist()
    is_loud = loud_frames(samples, model.frame_samples)[: attention.shape[2]]
    return attended_spans(attention[..., : len(is_loud)], probabilities, is_loud)


def _parts(model: SpeechModel) -> tuple[WhisperNetwork, WhisperConfig]:
    assert isinstance(model.network, WhisperNetwork) and model.config.whisper
    return model.network, model.config.whisper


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
