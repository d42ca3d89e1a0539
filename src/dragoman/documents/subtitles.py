"""Timed words as SRT or WebVTT subtitles."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, pairwise
from typing import NamedTuple, Protocol

from rich.cells import cell_len

from dragoman.text.sentences import ends_sentence

_LINE_COLUMNS = 42
_SHORTEST_MS = 1000
_LONGEST_MS = 7000
_PAUSE_MS = 800
_READING_MS_PER_COLUMN = 60
# What a comma and a full cue are worth in choosing where to cut, against so much silence.
_CLAUSE_WORTH_MS = 300
_FULL_CUE_WORTH_MS = 600

_CLAUSE_END = re.compile(r"[,;:.!?…–—،؛，、；：。！？]\W*$")
_CONTROL_OR_SPACE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
# SRT has no escapes. An invisible word joiner in these places keeps tags, codes and arrows from matching.
_INSIDE_SRT_MARKUP = re.compile(r"(?<=[<{\\])(?=\S)|(?<=--)(?=>)|(?<=&)(?=#?\w+;)")


class TimedWord(Protocol):
    """Times are in seconds."""

    @property
    def word(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


class Piece(NamedTuple):
    """Text that stays on one line, with the space before it if it has one. Times are in milliseconds."""

    text: str
    start: int
    end: int


def pieces_of(text: str, words: Iterable[TimedWord]) -> Iterator[Piece]:
    """The words of a text, each with a space before it if the text has one there.

    Texts follow each other directly, so one that is not the rest of another should begin with a space.
    """
    end = 0
    for word in words:
        start = text.find(word.word, end)
        space = "" if start == end else " "
        if start >= 0:
            end = start + len(word.word)
        if shown := _CONTROL_OR_SPACE.sub(" ", word.word).strip():
            yield Piece(space + shown, round(word.start * 1000), round(word.end * 1000))


def srt(pieces: Iterable[Piece]) -> Iterator[str]:
    """Yield the text of an SRT file, cue by cue."""
    for number, (start, end, text) in enumerate(_timed_cues(pieces), 1):
        text = _INSIDE_SRT_MARKUP.sub("\u2060", text)
        yield f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text}\n\n"


def vtt(pieces: Iterable[Piece]) -> Iterator[str]:
    """Yield the text of a WebVTT file: its header, then cue by cue."""
    yield "WEBVTT\n\n"
    for start, end, text in _timed_cues(pieces):
        yield f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"


def _clock(milliseconds: int, decimal_mark: str) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{fraction:03}"


def _timed_cues(pieces: Iterable[Piece]) -> Iterator[tuple[int, int, str]]:
    """A cue stays up after its last word if it takes longer to read, but never into the next."""
    end = 0
    for cue, following in pairwise(chain(_cues(_with_punctuation(pieces)), [[]])):
        start = max(end, cue[0].start)
        text = "\n".join(_lines(cue))
        reading_time = max(_SHORTEST_MS, _READING_MS_PER_COLUMN * cell_len(text))
        end = min(max(cue[-1].end, start + reading_time), start + _LONGEST_MS)
        if following:
            end = max(start + 1, min(end, following[0].start))
        yield start, end, text


def _with_punctuation(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Closing punctuation joins the word before it, so that no line opens with a comma."""
    held = None
    for piece in pieces:
        text = piece.text.lstrip()
        closes = _CLAUSE_END.match(text) or unicodedata.category(text[0]) == "Pe"
        if held and closes and cell_len(held.text + piece.text) <= _LINE_COLUMNS:
            held = Piece(held.text + piece.text, held.start, piece.end)
            continue
        if held:
            yield held
        held = piece
    if held:
        yield held


def _cues(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    held: list[Piece] = []
    for piece, following in pairwise(chain(pieces, [None])):
        assert piece
        held.append(piece)
        ended = following is None or _ends_phrase(held, following)
        # Waiting for two cues' worth leaves enough for the second, so that no word ends up alone.
        while held and (ended or _fullness(held) > 2):
            count = _best_cut(held)
            yield held[:count]
            held = held[count:]


def _ends_phrase(held: list[Piece], following: Piece) -> bool:
    if following.start - held[-1].end >= _PAUSE_MS:
        return True
    is_readable = following.start - held[0].start >= _SHORTEST_MS
    return is_readable and ends_sentence("".join(piece.text for piece in held[-2:]), following.text)


def _best_cut(pieces: list[Piece]) -> int:
    """How many pieces go into the next cue: all if they fit, or else best up to a silence or a comma."""
    if len(pieces) == 1 or _fits(pieces):
        return len(pieces)

    def worth(count: int) -> float:
        last, following = pieces[count - 1], pieces[count]
        clause = _CLAUSE_WORTH_MS if _CLAUSE_END.search(last.text) else 0
        fullness = min(_fullness(pieces[:count]), _fullness(pieces[count:]))
        return following.start - last.end + clause + _FULL_CUE_WORTH_MS * fullness

    return max((count for count in range(1, len(pieces)) if _fits(pieces[:count])), key=worth, default=1)


def _fullness(pieces: list[Piece]) -> float:
    """The share of a cue's room, or of its time, that the pieces take."""
    columns = sum(max(1, cell_len(piece.text)) for piece in pieces)
    return max(columns / (2 * _LINE_COLUMNS + 2), (pieces[-1].end - pieces[0].start) / _LONGEST_MS)


def _fits(pieces: list[Piece]) -> bool:
    return _fullness(pieces) <= 1 and max(map(cell_len, _lines(pieces))) <= _LINE_COLUMNS


def _lines(pieces: list[Piece]) -> list[str]:
    """One line if that is enough, or else the two that are most alike in length."""
    texts = [piece.text for piece in pieces]
    whole = "".join(texts).strip()
    if len(texts) == 1 or cell_len(whole) <= _LINE_COLUMNS:
        return [whole]
    ends = list(accumulate(map(cell_len, texts)))
    count = min(range(1, len(texts)), key=lambda count: abs(2 * ends[count - 1] - ends[-1]))
    return ["".join(texts[:count]).strip(), "".join(texts[count:]).strip()]
