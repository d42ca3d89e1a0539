"""Cutting the lines of TSV and CSV into cells.

The `csv` module lets a stray quote swallow the lines after it. Here a quote that does not close is text.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import mode

from dragoman import limits

Line = tuple[int, str]
Record = tuple[int, list[str]]

_INSIDE_QUOTES = r'(?:[^"]++|"")*+'
_QUOTED = re.compile(f'"({_INSIDE_QUOTES})"')
_OPENS = re.compile(f' *"{_INSIDE_QUOTES}')
_STAYS_OPEN = re.compile(_INSIDE_QUOTES)
_LINES_IN_A_CELL = 1000


def split_records(lines: Iterable[Line], delimiter: str, sample: Sequence[Line]) -> Iterator[Record]:
    """Yield the number of each record's first line, and its cells. `sample` is the start of the file."""
    if delimiter != "\t":
        return _split(iter(lines), delimiter, unquote=True, may_join=lambda text: True)
    rows = [text.split("\t") for _, text in sample if text.strip()]
    tabs = mode([len(row) - 1 for row in rows if len(row) > 1] or [0])
    # Lines are one record only if they have one row's tabs between them, so no whole row is swallowed.
    return _split(iter(lines), "\t", _quotes_its_cells(rows), may_join=lambda text: text.count("\t") == tabs)


def _quotes_its_cells(rows: list[list[str]]) -> bool:
    """Whether a TSV was written with CSV quoting, as spreadsheets and pandas do. In most, quotes are text."""
    cells = [cell for row in rows for cell in row if any(map(str.isalpha, cell))]
    if any('"' in cell.strip('"') and not _QUOTED.fullmatch(cell) for cell in cells):
        return False
    quoted = [cell for cell in cells if _QUOTED.fullmatch(cell)]
    # Excel quotes every cell with a comma and no other. Speech does not keep to that for long.
    if len(quoted) > 2 and quoted == [cell for cell in cells if "," in cell]:
        return True
    return any('""' in cell for cell in quoted) or (len(rows) > 1 and len(quoted) == len(cells) > 0)


def _split(
    lines: Iterator[Line], delimiter: str, unquote: bool, may_join: Callable[[str], bool]
) -> Iterator[Record]:
    quoted_cell = re.compile(rf" *{_QUOTED.pattern} *?(?={re.escape(delimiter)}|\Z)")
    ahead: deque[Line] = deque()
    while line := (ahead.popleft() if ahead else next(lines, None)):
        number, text = line
        if '"' not in text:
            yield number, text.split(delimiter)
            continue
        cells: list[str] = []
        start = 0
        while start <= len(text):
            match = quoted_cell.match(text, start)
            # Doubled quotes give a quoted cell away, even in a file whose sample had none.
            if match and not unquote and ('""' not in match[1] or delimiter in match[1]):
                match = None
            if not match and _OPENS.fullmatch(text, start):
                more = _up_to_next_quote(ahead, lines, limits.LINE_CHARACTERS - len(text))
                joined = "\n".join([text, *more])
                if may_join(joined) and (match := quoted_cell.match(joined, start)):
                    text = joined
                    for _ in more:
                        ahead.popleft()
            end = match.end() if match else text.find(delimiter, start)
            end = len(text) if end < 0 else end
            cells.append(match[1].replace('""', '"') if match else text[start:end])
            start = end + len(delimiter)
        yield number, cells


def _up_to_next_quote(ahead: deque[Line], lines: Iterator[Line], room: int) -> list[str]:
    """Look at the coming lines up to one with a lone quote. They stay in `ahead`, to be read again."""
    texts: list[str] = []
    while len(texts) < _LINES_IN_A_CELL and room > 0:
        if len(texts) == len(ahead):
            if (line := next(lines, None)) is None:
                break
            ahead.append(line)
        texts.append(ahead[len(texts)][1])
        room -= len(texts[-1])
        if not _STAYS_OPEN.fullmatch(texts[-1]):
            break
    return texts
