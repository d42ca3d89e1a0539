"""Raw text that arrives in fragments, translated as it comes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

from dragoman.decoding.hypotheses import Hypothesis
from dragoman.decoding.policies import Commit
from dragoman.decoding.wait_k import Sentence
from dragoman.folder.model import TranslationModel
from dragoman.inference.backend import check_open, check_text
from dragoman.inference.results import Update, added_text
from dragoman.inference.search import Search
from dragoman.inference.translation.wait_k import LiveSentence
from dragoman.nn.devices import usual_torch
from dragoman.text.lines import clean
from dragoman.text.sentences import split_sentences, split_to_fit
from dragoman.text.units import LINE_BREAK, UnitReader, split_units


class SentenceBuilder:
    """Tokenises units as they arrive, and says when one cannot join the present sentence."""

    def __init__(self, models: Sequence[TranslationModel]):
        self._tokenizers = models[0].tokenizers
        self._language = models[0].config.source_lang
        self._by_unit = any(model.config.streaming.enabled for model in models)
        self._limit = min(model.sentence_tokens for model in models)
        self.characters = self._tokenizers.source.takes_raw_text
        self.restart()

    def restart(self) -> None:
        self._text, self.sentence = "", Sentence(self._tokenizers.source.eos_id)

    def copy(self) -> SentenceBuilder:
        twin = copy(self)
        twin.sentence = replace(self.sentence, prefixes=list(self.sentence.prefixes))
        return twin

    def parts(self, unit: str) -> list[str]:
        """The unit itself, unless it is too long to be a sentence on its own."""
        return split_to_fit(unit, lambda part: len(self._encode_unit(part, first=True)) < self._limit)

    def add(self, unit: str) -> bool:
        """False if the unit begins a new sentence, or this one is full. It is then left out."""
        text = clean(self._text + unit)
        if self._by_unit or not self._text:
            tokens = self.sentence.prefixes[-1] + self._encode_unit(unit, first=not self._text)
        else:
            tokens = self._tokenizers.source.encode([self._tokenizers.preprocess(text)])[0]
        if self._text and (len(tokens) >= self._limit or len(split_sentences(text, self._language)) > 1):
            return False
        self._text = text
        self.sentence.prefixes.append(tokens)
        return True

    def _encode_unit(self, unit: str, *, first: bool) -> list[int]:
        # A tokenizer may drop a control character, but every unit needs a place in the encoder.
        return self._tokenizers.encode_unit(unit, first=first) or [self._tokenizers.source.unk_id]


def sentences_of(text: str, models: Sequence[TranslationModel]) -> list[tuple[Sentence, list[int]]]:
    """The sentences that a stream would make of this text, and the units read by each of their views."""
    builder, found, read = SentenceBuilder(models), [], list[int]()
    count = 0

    def close(units_read: int) -> None:
        if read:
            found.append((replace(builder.sentence, ended=True), [*read, units_read]))
        builder.restart()
        read.clear()

    for unit in UnitReader(builder.characters).push(text + LINE_BREAK):
        if unit == LINE_BREAK:
            close(count)
            continue
        count += 1
        for part in builder.parts(unit):
            if not builder.add(part):
                close(count)
                builder.add(part)
            read.append(count)
    return found


def delays_of(model: TranslationModel, best: Hypothesis, commits: list[Commit], read: list[int]) -> list[int]:
    """For each unit of a sentence's translation, how many source units had been read when it was written."""
    texts = [_settled_text(model, best.tokens[: each.tokens]) for each in commits] + [
        model.text_of(best.tokens)
    ]
    delays: list[int] = []
    for text, view in zip(texts, [each.view for each in commits] + [len(read)], strict=True):
        delays += [read[view - 1]] * (len(split_units(text)) - len(delays))
    return delays


def _settled_text(model: TranslationModel, tokens: Sequence[int]) -> str:
    text = model.text_of(tokens)
    # Detokenising may yet join the next token to the last word.
    return text.rpartition(" ")[0] if model.tokenizers.moses else text


class TextStream:
    """From `Translator.stream`. Sentences are found as they come, so the text may be of any length."""

    @usual_torch()
    def __init__(self, search: Search[TranslationModel], k: int, tentative: bool):
        self._model, self._tentative = search.model, tentative
        self._builder = SentenceBuilder(search.models)
        self._reader = UnitReader(self._builder.characters)
        self._start = partial(LiveSentence, search, k=k)
        self._live = self._start(self._builder.sentence)
        self._written = ""  # of the present sentence
        self._space = ""  # before it
        self._finished = False
        self.truncated = False  # whether a length limit has cut any of the output

    @usual_torch()
    def push(self, text: str) -> Update:
        """Take any fragment. A word is read once the space after it arrives; a line break ends a sentence."""
        check_open(self._finished)
        check_text(text, "the text")
        committed = "".join(self._read(self._reader.push(text)))
        return Update(committed, self._guess() if self._tentative else "")

    @usual_torch()
    def finish(self) -> Update:
        """The text is over: commit the rest."""
        self._finished = True
        return Update("".join(self._read([*self._reader.push("", last=True), LINE_BREAK])), "", ended=True)

    def _read(self, units: list[str]) -> Iterator[str]:
        for unit in units:
            if unit == LINE_BREAK:
                yield self._end_sentence()
                continue
            for part in self._builder.parts(unit):
                if not self._builder.add(part):
                    yield self._end_sentence()
                    self._builder.add(part)
                yield self._commit(_settled_text(self._model, self._live.write()))

    def _end_sentence(self) -> str:
        if not self._builder.sentence.units:
            return ""
        best = self._live.finish()
        added = self._commit(self._model.text_of(best.tokens))
        self.truncated |= best.truncated
        self._space = self._model.config.space if self._written else self._space
        self._builder.restart()
        self._live, self._written = self._start(self._builder.sentence), ""
        return added

    def _commit(self, text: str) -> str:
        added, is_first = added_text(self._written, text), not self._written
        self._written += added
        return self._space + added if added and is_first else added

    def _guess(self) -> str:
        """What would follow if the text ended here."""
        twin = copy(self)
        twin._reader, twin._builder = copy(self._reader), self._builder.copy()
        twin._live = self._live.greedy_copy(twin._builder.sentence)
        return twin.finish().committed
