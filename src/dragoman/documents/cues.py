"""SRT and WebVTT files, as transcripts or to be translated. A sentence may span several lines of text."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from dragoman.documents.html import escape, unescape
from dragoman.documents.segments import Kind, Part, Piece, Segments, text_pieces
from dragoman.documents.tiers import Annotation
from dragoman.text.lines import excerpt
from dragoman.text.units import split_units

_TIME = r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[.,:](\d{1,3}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s|$)")
_BROKEN_TIMING = re.compile(r"\s*-?\d+:\d\S*\s*[-–—]+\s*>|\s*\d+:\d+:\d+[.,]\d|.*-->\s*\d+:\d")
_NOTE = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_TAG = re.compile(r"(</?[A-Za-z0-9][^<>]*>|\{\\[^{}]*\}|\\[Nn])")
_PAIRED = re.compile(r"<(/?)([bciusv]|font|lang|ruby|rt)\b", re.IGNORECASE)
# A dialogue dash, a change of speaker or a speaker's name in capitals, where a sentence begins; or music.
_TURN = regex.compile(
    r"""( (?: ^\s* | (?<=[.!?…。！？]\s{1,4}) )
          (?: (?:[-–—]++(?!\d) | >>+ | (?:&gt;){2,}) \s*
            | \p{Lu}[\p{Lu}\d\ .'-]{1,24}: (?:\s*$|\s+(?!\P{Ll}*\p{Lu}{2}\P{Ll}*$)) )+
        | [♪♫]+ )""",
    regex.VERBOSE,
)
_NAMED = regex.compile(r"\p{Lu}\w*(?: \p{Lu}\w*)?:\s")
_SOUND = re.compile(r"\[[^][]*\]|\([^()]*\)")
_FULL_STOP = regex.compile(r"[\p{Sentence_Terminal}…]")
# SRT has no escapes. An invisible word joiner keeps tags, codes and arrows from matching.
_INSIDE_SRT_MARKUP = re.compile(r"(?<=<)(?=/?[A-Za-z])|(?<=\{)(?=\\)|(?<=\\)(?=[Nnh])|(?<=--)(?=>)")
# No sentence is taken to go on after such a pause.
_PAUSE_SECONDS = 3.0
# A segment ends after so many words with no full stop; after the second number if the file has none at all.
_SENTENCE_WORDS, _CAPTION_WORDS = 60, 15


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[tuple[int, int]]  # where each line of text is in the file
    number: int  # of the line with its times


def read_srt(text: str, segments: Segments) -> Part:
    pieces = _pieces(text, _cues(text, segments, is_vtt=False), is_vtt=False)
    return segments.add(pieces, partial(_INSIDE_SRT_MARKUP.sub, "\u2060"), "…")


def read_vtt(text: str, segments: Segments) -> Part:
    pieces = _pieces(text, _cues(text, segments, is_vtt=True), is_vtt=True)
    return segments.add(pieces, escape, "…")


def spoken_cues(text: str, segments: Segments, *, is_vtt: bool) -> list[Annotation]:
    """What is said in each: no markup, sounds in brackets, dialogue dashes or speakers' names."""
    annotations = []
    for cue in _cues(text, segments, is_vtt=is_vtt):
        lines = (_TAG.sub(lambda tag: " " * (tag[0][0] == "\\"), text[start:end]) for start, end in cue.lines)
        said = " ".join(_TURN.sub(" ", unescape(line) if is_vtt else line) for line in lines)
        if words := _SOUND.sub(" ", said).replace("\u2060", "").split():
            annotations.append(Annotation(cue.start, cue.end, " ".join(words), cue.number))
    return annotations


def _cues(text: str, segments: Segments, *, is_vtt: bool) -> list[_Cue]:
    if is_vtt and not re.match(r"\s*WEBVTT(\s|$)", text):
        segments.refuse("a WebVTT file begins with WEBVTT, and this does not", 1)
    parts = re.split(r"(\r*\n|\r)", text)
    lines, starts = parts[::2], [0, *accumulate(map(len, parts))][::2]
    cues: list[_Cue] = []
    in_note, has_begun = is_vtt, False  # the header is like a note
    for index, (previous, line, following) in enumerate(
        zip(["", *lines], lines, [*lines[1:], ""], strict=False)
    ):
        is_first, is_number = not previous.strip(), line.strip(" \t\ufeff").isdecimal()
        if timing := _TIMING.match(line):
            cues.append(_Cue(_seconds(*timing.groups()[:4]), _seconds(*timing.groups()[4:]), [], index + 1))
            in_note = False
        elif not line.strip(" \t\x1a"):
            in_note = in_note and not has_begun
        elif in_note or (is_vtt and is_first and _NOTE.match(line)):
            in_note = has_begun = True
        elif _TIMING.match(following) and (is_first or (is_number and not is_vtt)):
            pass  # the cue's number or name
        elif _BROKEN_TIMING.match(line) or (is_first and _BROKEN_TIMING.match(following)):
            number = index + (not _BROKEN_TIMING.match(line))
            segments.refuse(f"{excerpt(lines[number], 60)} is not a cue's start --> end", number + 1)
        elif not cues or (not previous and is_vtt) or (is_first and is_number and cues[-1].lines):
            segments.refuse(f"{excerpt(line, 60)} is in no cue: a line of times must come first", index + 1)
        else:
            cues[-1].lines.append((starts[index], starts[index] + len(line)))
    return [cue for cue in cues if cue.lines]


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return int(hours or 0) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction or 0}")


def _pieces(text: str, cues: list[_Cue], *, is_vtt: bool) -> Iterator[Piece]:
    shown = [[_TAG.sub("", text[start:end]).strip() for start, end in cue.lines] for cue in cues]
    joined = _joined(cues, [" ".join(lines) for lines in shown])
    done, last, voice = 0, "", ""
    for number, cue in enumerate(cues):
        for index, ((start, end), words) in enumerate(zip(cue.lines, shown[number], strict=True)):
            speaker = "".join(re.findall(r"<v[ .][^<>]*>", text[start:end])[:1]) or voice
            is_apart = speaker != voice or _NAMED.match(words) or any(map(_SOUND.fullmatch, (last, words)))
            kind = Kind.WRAP if index else Kind.GAP if number in joined else Kind.STOP
            yield Piece(Kind.STOP if is_apart else kind, text[done:start])
            yield from _line(text[start:end], number, is_vtt=is_vtt)
            done, last, voice = end, words, speaker
    yield Piece(Kind.STOP, text[done:])


def _joined(cues: list[_Cue], texts: list[str]) -> set[int]:
    """The cues that may go on with the sentence of the one before."""
    # A word that the file also has in small letters, unlike a name, has a capital only to begin a sentence.
    common = {word for text in texts for word in re.findall(r"\w+", text) if word.islower()}
    longest = _SENTENCE_WORDS if any(map(_FULL_STOP.search, texts)) else _CAPTION_WORDS
    joined, count = set(), 0
    for number, ((before, cue), (said, text)) in enumerate(
        zip(pairwise(cues), pairwise(texts), strict=True), 1
    ):
        word = "".join(re.findall(r"\w+", text)[:1])
        begins = word.istitle() and word.lower() in common and not said.endswith(",")
        count = len(split_units(said)) + count * (number - 1 in joined and not _FULL_STOP.search(said))
        if not begins and before.start <= cue.start <= before.end + _PAUSE_SECONDS and count < longest:
            joined.add(number)
    return joined


def _line(line: str, cue: int, *, is_vtt: bool) -> list[Piece]:
    pieces: list[Piece] = []
    for index, each in enumerate(_TAG.split(line)):
        if index % 2 == 0:
            has_words = any(piece.kind is Kind.TEXT for piece in pieces)
            for place, part in enumerate(_TURN.split(each)):
                is_turn = place % 2 and not (
                    has_words and place == 1 and each.startswith(part) and "♪" not in part
                )
                pieces += (
                    [Piece(Kind.STOP, part)] if is_turn else text_pieces(part, unescape if is_vtt else str)
                )
        elif tag := _PAIRED.match(each):
            pieces.append(Piece(Kind.CLOSE if tag[1] else Kind.OPEN, each, name=f"{tag[2].lower()}{cue}"))
        else:
            kind = Kind.GAP if each[0] == "\\" else Kind.WORD if each[1].isalpha() else Kind.HIDDEN
            pieces.append(Piece(kind, each))
    # Tags around a whole line belong to the line, whichever words come to be on it.
    words = [index for index, piece in enumerate(pieces) if piece.kind is Kind.TEXT]
    if words and any(piece.name for piece in pieces[words[0] : words[-1]]):
        return pieces
    return [piece._replace(kind=Kind.HIDDEN) if piece.name else piece for piece in pieces]
