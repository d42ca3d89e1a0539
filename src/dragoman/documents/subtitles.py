"""Timed words as SRT or WebVTT subtitles."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import NamedTuple, Protocol

from rich.cells import cell_len

from dragoman.errors import InputError
from dragoman.text.sentences import ends_sentence

LINE_WIDTH = 42
_NARROWEST, _WIDEST = 10, 1000
_SHORTEST_MS = 1000
_LONGEST_MS = 7000
_PAUSE_MS = 800
_READING_MS_PER_COLUMN = 60
# What each of these is worth in choosing where to cut, against so much silence.
_CLAUSE_WORTH_MS = 300
_FULL_CUE_WORTH_MS = 600
_BALANCE_WORTH_MS = 900
_SHORT_WORD_WORTH_MS = 80

_CLAUSE_END = re.compile(r"[,;:.!?…–—،؛，、；：。！？]\W*$")
_SHORT_WORD = re.compile(r" [^\W\d]{1,3}")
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
    @property
    def speaker(self) -> str | None: ...


class Piece(NamedTuple):
    """Text that stays on one line, with the space before it if it has one. Times are in milliseconds."""

    text: str
    start: int
    end: int
    speaker: str | None
    opens_cue: bool = False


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
            yield Piece(space + shown, round(word.start * 1000), round(word.end * 1000), word.speaker)


def check_width(columns: int) -> None:
    if not (isinstance(columns, int) and _NARROWEST <= columns <= _WIDEST):
        raise InputError(f"--line-width is from {_NARROWEST} to {_WIDEST:,} columns, not {columns!r}")


def srt(pieces: Iterable[Piece], line_width: int = LINE_WIDTH) -> Iterator[str]:
    """Yield the text of an SRT file, cue by cue."""
    for number, (start, end, text, speaker) in enumerate(_all_cues(pieces, line_width, "[{}] "), 1):
        text = f"[{speaker}] " * bool(speaker) + _INSIDE_SRT_MARKUP.sub("\u2060", text)
        yield f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text}\n\n"


def vtt(pieces: Iterable[Piece], line_width: int = LINE_WIDTH) -> Iterator[str]:
    """Yield the text of a WebVTT file: its header, then cue by cue."""
    yield "WEBVTT\n\n"
    for start, end, text, speaker in _all_cues(pieces, line_width, ""):
        text = f"<v Speaker {speaker}>" * bool(speaker) + html.escape(text, quote=False)
        yield f"{_clock(start, '.')} --> {_clock(end, '.')}\n{text}\n\n"


def _clock(milliseconds: int, decimal_mark: str) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{fraction:03}"


class _Cue(NamedTuple):
    start: int
    end: int
    text: str
    speaker: str | None


def _all_cues(pieces: Iterable[Piece], width: int, label: str) -> Iterable[_Cue]:
    """Each speaker has cues of their own, with room for a `label`. They overlap where the speakers do."""
    check_width(width)
    pieces = iter(pieces)
    first = list(islice(pieces, 1))
    if not (first and first[0].speaker):
        return _Layout(width).cues(chain(first, pieces))
    by_speaker: dict[str | None, list[Piece]] = {}
    for piece in chain(first, pieces):
        by_speaker.setdefault(piece.speaker, []).append(piece)
    tracks = (_Layout(width - len(label.format(speaker))).cues(own) for speaker, own in by_speaker.items())
    return sorted(chain.from_iterable(tracks))


@dataclass(frozen=True)
class _Layout:
    width: int

    def cues(self, pieces: Iterable[Piece]) -> Iterator[_Cue]:
        """A cue stays up after its last word if it takes longer to read, but never into the next."""
        end = 0
        for cue, following in pairwise(chain(self._groups(self._with_punctuation(pieces)), [[]])):
            start = max(end, cue[0].start)
            text = "\n".join(self._lines(cue))
            reading_time = max(_SHORTEST_MS, _READING_MS_PER_COLUMN * cell_len(text))
            end = min(max(cue[-1].end, start + reading_time), start + _LONGEST_MS)
            if following:
                end = max(start + 1, min(end, following[0].start))
            yield _Cue(start, end, text, cue[0].speaker)

    def _with_punctuation(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Closing punctuation joins the word before it, so that no line opens with a comma."""
        held = None
        for piece in pieces:
            text = piece.text.lstrip()
            closes = _CLAUSE_END.match(text) or unicodedata.category(text[0]) == "Pe"
            if held and closes and not piece.opens_cue and cell_len(held.text + piece.text) <= self.width:
                held = held._replace(text=held.text + piece.text, end=piece.end)
                continue
            if held:
                yield held
            held = piece
        if held:
            yield held

    def _groups(self, pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
        held: list[Piece] = []
        for piece, following in pairwise(chain(pieces, [None])):
            assert piece
            held.append(piece)
            ended = following is None or _ends_phrase(held, following)
            # Waiting for two cues' worth leaves enough for the second, so that no word ends up alone.
            while held and (ended or self._fullness(held) > 2):
                count = self._best_cut(held)
                yield held[:count]
                held = held[count:]

    def _best_cut(self, pieces: list[Piece]) -> int:
        """How many pieces go into the next cue: all if they fit, or else best up to the end of a phrase."""
        if len(pieces) == 1 or self._fits(pieces):
            return len(pieces)

        def worth(count: int) -> float:
            fullness = min(self._fullness(pieces[:count]), self._fullness(pieces[count:]))
            return _break_worth(*pieces[count - 1 : count + 1]) + _FULL_CUE_WORTH_MS * fullness

        return max(
            (count for count in range(1, len(pieces)) if self._fits(pieces[:count])), key=worth, default=1
        )

    def _fullness(self, pieces: list[Piece]) -> float:
        """The share of a cue's room, or of its time, that the pieces take."""
        columns = sum(max(1, cell_len(piece.text)) for piece in pieces)
        return max(columns / (2 * self.width + 2), (pieces[-1].end - pieces[0].start) / _LONGEST_MS)

    def _fits(self, pieces: list[Piece]) -> bool:
        return self._fullness(pieces) <= 1 and max(map(cell_len, self._lines(pieces))) <= self.width

    def _lines(self, pieces: list[Piece]) -> list[str]:
        """One line if that is enough. Or else two that fit, part at a phrase and are alike in length."""
        texts = [piece.text for piece in pieces]
        whole = "".join(texts).strip()
        if len(texts) == 1 or cell_len(whole) <= self.width:
            return [whole]

        def parted(count: int) -> list[str]:
            return ["".join(texts[:count]).strip(), "".join(texts[count:]).strip()]

        def worth(count: int) -> tuple[bool, float]:
            shorter, longer = sorted(map(cell_len, parted(count)))
            balance = _BALANCE_WORTH_MS * shorter / (shorter + longer)
            return longer <= self.width, _break_worth(*pieces[count - 1 : count + 1]) + balance

        return parted(max(range(1, len(texts)), key=worth))


def _ends_phrase(held: list[Piece], following: Piece) -> bool:
    if following.opens_cue or following.start - held[-1].end >= _PAUSE_MS:
        return True
    is_readable = following.start - held[0].start >= _SHORTEST_MS
    return is_readable and ends_sentence("".join(piece.text for piece in held[-2:]), following.text)


def _break_worth(last: Piece, following: Piece) -> float:
    """In milliseconds of silence. In most languages, a short word belongs with the one after it."""
    if _CLAUSE_END.search(last.text):
        return following.start - last.end + _CLAUSE_WORTH_MS
    leans, opens = (bool(_SHORT_WORD.fullmatch(each.text)) for each in (last, following))
    return following.start - last.end + _SHORT_WORD_WORTH_MS * (-2 if leans else opens)
