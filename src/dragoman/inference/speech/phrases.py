"""A transcript phrase by phrase: to take turns with another speaker's, or to be translated in time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
import regex

from dragoman.errors import InputError
from dragoman.inference.results import Transcript, Translation, Word
from dragoman.text.languages import english_name, same_language
from dragoman.text.scripts import has_unspaced_script, word_spans
from dragoman.text.sentences import ends_sentence

_PAUSE_SECONDS, _LONGEST_SECONDS = 0.8, 30
# Where full stops show the sentences, a speaker may hesitate within one. Where none do, shorter is safer.
_HESITATION_SECONDS, _LONGEST_UNPUNCTUATED_SECONDS = 2.0, 12
_FULL_STOP = regex.compile(r"\p{Sentence_Terminal}")
_ECHOED_SHARE, _ECHO_SECONDS = 0.6, 0.15


class Phrase(NamedTuple):
    text: str  # with the space before it
    words: list[Word]


def phrases(
    transcript: Transcript, pause: float = _PAUSE_SECONDS, longest: float = _LONGEST_SECONDS
) -> Iterator[Phrase]:
    """Cut at pauses, at the ends of sentences and between speakers. The texts join up to the transcript."""
    text, words = transcript.text, transcript.words
    offsets = _offsets(text, words)
    gaps, cuts = [0.0, *(after.start - before.end for before, after in pairwise(words))], [0]
    for index, (before, after) in enumerate(pairwise(words), 1):
        latest = text[offsets[max(cuts[-1], index - 2)] : offsets[index]]
        if gaps[index] >= pause or before.speaker != after.speaker or ends_sentence(latest, after.word):
            cuts.append(index)
    waiting = list(pairwise([*cuts, len(words)]))[::-1] if words else []
    while waiting:
        first, stop = waiting.pop()
        if stop - first > 1 and words[stop - 1].end - words[first].start > longest:
            # The longest pause, as long as neither part is a mere scrap.
            edge = max(1, (stop - first) // 5)
            cut = max(
                range(first + edge, stop - edge + 1),
                key=lambda at: (round(gaps[at], 2), -abs(2 * at - first - stop)),
            )
            waiting += [(cut, stop), (first, cut)]
        else:
            yield Phrase(text[offsets[first] : offsets[stop]], list(words[first:stop]))


def _offsets(text: str, words: Sequence[Word]) -> list[int]:
    """Where each word begins, with the space before it; and the end."""
    offsets = [0]
    for word in words[:-1]:
        found = text.find(word.word, offsets[-1])
        offsets.append(found + len(word.word) if found >= 0 else offsets[-1])
    return [*offsets, len(text)]


def conversation(channels: Sequence[Transcript], first_speaker: int = 1) -> Transcript:
    """One transcript, in which each channel is a speaker. Phrases stay whole where the speakers overlap."""
    if failed := next((each for each in channels if each.error), None):
        return failed
    heard = [
        Phrase(phrase.text, [replace(word, speaker=str(number)) for word in phrase.words])
        for number, channel in enumerate(channels, first_speaker)
        for phrase in phrases(channel)
    ]
    turns: list[Phrase] = []
    # Of what several microphones have picked up, the clearest is kept.
    for phrase in sorted(heard, key=lambda each: -fmean(word.confidence for word in each.words)):
        turns += _without_echoes(phrase, turns)
    turns.sort(key=lambda turn: turn.words[0].start)
    return replace(
        channels[0],
        text=_joined(turns),
        words=tuple(word for turn in turns for word in turn.words),
        score=fmean([each.score for each in channels if each.words] or [0.0]),
        truncated=any(each.truncated for each in channels),
        delays=(),
        transcript=None
        if channels[0].transcript is None
        else "\n".join(each.transcript or "" for each in channels),
        warnings=[
            replace(warning, text=f"channel {number}, {warning.text}")
            for number, each in enumerate(channels, first_speaker)
            for warning in each.warnings
        ],
        language=max(channels, key=lambda each: len(each.words)).language,
    )


def _without_echoes(phrase: Phrase, kept: Sequence[Phrase]) -> list[Phrase]:
    """Its parts that do not repeat what another channel has at the same time."""
    words, echoes = phrase.words, set[int]()
    for other in kept:
        first, last = other.words[0].start - _ECHO_SECONDS, other.words[-1].end
        if other.words[0].speaker != words[0].speaker and first <= words[-1].start and words[0].start < last:
            during = [index for index, word in enumerate(words) if first <= word.start < last]
            shared = sum(any(_is_echo(words[index], each) for each in other.words) for index in during)
            echoes.update(during if shared >= _ECHOED_SHARE * len(during) else ())
    offsets = _offsets(phrase.text, words)
    parts = ([*run] for is_echo, run in groupby(range(len(words)), echoes.__contains__) if not is_echo)
    return [
        Phrase(phrase.text[offsets[first] : offsets[last + 1]], words[first : last + 1])
        for first, last in ((run[0], run[-1]) for run in parts)
    ]


def _is_echo(one: Word, other: Word) -> bool:
    return abs(one.start - other.start) <= _ECHO_SECONDS and _bare(one) == _bare(other)


def _bare(word: Word) -> str:
    return "".join(filter(str.isalnum, word.word.casefold()))


def require_language(spoken: str | None, source: str | None) -> None:
    """A translator would turn another language into fluent nonsense."""
    if spoken and source and not same_language(spoken, source):
        heard, wanted = english_name(spoken), english_name(source)
        raise InputError(
            f"the speech sounds like {heard}, but the translator is from {wanted}; "
            f"if it is {wanted}, give --source-lang {source}"
        )


def translated(transcript: Transcript, translate: Callable[[list[str]], list[Translation]]) -> Transcript:
    """Sentence by sentence. A translation's words are spread over the time in which its source is spoken."""
    is_punctuated = _FULL_STOP.search(transcript.text)
    limits = (
        (_HESITATION_SECONDS, _LONGEST_SECONDS)
        if is_punctuated
        else (_PAUSE_SECONDS, _LONGEST_UNPUNCTUATED_SECONDS)
    )
    sources = list(phrases(transcript, *limits))
    found = translate([each.text.strip() for each in sources])
    targets = [
        Phrase(each.text, spread_over(each.text, source.words))
        for source, each in zip(sources, found, strict=True)
        if each.text
    ]
    return replace(
        transcript,
        text=_joined(targets),
        transcript=transcript.transcript or transcript.text,
        words=tuple(word for each in targets for word in each.words),
        truncated=transcript.truncated or any(each.truncated for each in found),
        warnings=transcript.warnings + [warning for each in found for warning in each.warnings],
    )


def spread_over(text: str, spoken: Sequence[Word]) -> list[Word]:
    """The words of a translation, in the time that its source takes."""
    # A clock that runs only while a word is spoken, so that no word is shown in a pause.
    edges = [*accumulate((max(0.01, each.end - each.start) for each in spoken), initial=0.0)]
    words: list[Word] = []
    for start, stop in word_spans(text):
        first, last = (edges[-1] * place / len(text) for place in (start, stop))
        index = min(int(np.searchsorted(edges, (first + last) / 2, "right")), len(spoken)) - 1
        begins, ends = (round(spoken[index].start + each - edges[index], 3) for each in (first, last))
        begins = max(begins, words[-1].end if words else spoken[0].start)
        words.append(
            replace(
                spoken[index], word=text[start:stop], start=begins, end=max(begins, min(ends, spoken[-1].end))
            )
        )
    return words


def _joined(parts: Sequence[Phrase]) -> str:
    texts = [each.text.strip() for each in parts]
    spaces = (
        "" if has_unspaced_script(one[-1:]) and has_unspaced_script(other[:1]) else " "
        for one, other in pairwise(texts)
    )
    return "".join(space + text for space, text in zip(["", *spaces], texts, strict=False))
