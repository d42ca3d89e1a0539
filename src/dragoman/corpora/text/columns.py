"""Deciding which column of a table is the source and which the target."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from dragoman.corpora.problems import Problems
from dragoman.corpora.tables import Table, column_name
from dragoman.corpora.text.directions import Direction
from dragoman.errors import InputError
from dragoman.text import languages

# Where a table has several names for one side, the earlier one counts.
_SOURCE_NAMES = (
    *("source", "src", "original", "input", "from", "sentence1", "text1", "text", "sentence", "term"),
)
_TARGET_NAMES = (
    *("target", "tgt", "trg", "translation", "translated", "reference", "ref", "output", "to"),
    *("sentence2", "text2"),
)
# Names that belong together count before those, since a lone `source` often says where a row came from.
_NAME_PAIRS = (
    *(("source", "target"), ("src", "tgt"), ("src", "trg"), ("src", "ref"), ("original", "translation")),
    *(("original", "translated"), ("text", "translation"), ("sentence", "translation"), ("input", "output")),
    *(("sentence1", "sentence2"), ("text1", "text2"), ("source", "translation"), ("source", "reference")),
    ("from", "to"),
)
_ROLES = _SOURCE_NAMES + _TARGET_NAMES
_PREPOSITIONS = {"from", "to"}
_SIDE_OF_ROLE = {"text": "source", "translation": "target"}
_NESTED = re.compile(r"translation\.([a-z]{2,3}(?:[-_]\w+)*)")
_CODED = re.compile(r"(source|target) \(([a-z]{3})\)")
_WORD = re.compile(r"[^\W_]+")
# A number, a date, or one token such as utt1, menu.open or a file's name.
_KEY = re.compile(r"[-+]?\d[\d.,:/-]*( [\d:]{5,})?|(?=[!-~]*(\d|[a-zA-Z][._/][a-zA-Z]))[!-~]{1,200}")
_NUMBER = re.compile(r"[\W\d]+")
# col1 and col2, 0 and 1, Sentence A and Sentence B.
_NUMBERED_NAMES = re.compile(r"(.*)0\t\1[1]|(.*)1\t\2[2]|(.*[ _])a\t\3b", re.IGNORECASE)
_STOPS = (".", "!", "?", "。")
_FILLER_WORDS = {"text", "sentence", "sentences", "segment", "string", "phrase", "words", "term"}
# These are language codes, but more often head keys, row numbers or times. The rarest language is first.
_ALSO_NUMBERING = ("nr", "ts", "id", "no")
_MAY_BE_A_HEADER = "cannot tell whether this row is a header"


class _Meaning(NamedTuple):
    role: str | None
    language: str | None

    @property
    def side(self) -> str | None:
        if self.role:
            return "source" if self.role in _SOURCE_NAMES else "target"
        return self.language


_NOTHING = _Meaning(None, None)


class Columns:
    """Finds the two sides of a table by the names in its header, or by those given with --column."""

    def __init__(self, direction: Direction, given: Mapping[str, str]):
        self._direction = direction
        self._given = {_SIDE_OF_ROLE.get(role, role): column_name(name) for role, name in given.items()}

    def is_header(self, names: list[str]) -> bool:
        """Whether a row has the given names, or names two sides, so that it cannot be a pair."""
        given = {name for name in self._given.values() if not re.fullmatch(r"[1-9]\d*", name)}
        if given and given <= set(names):
            return True
        meanings = set(self._meanings(names).values()) - {_NOTHING}
        words = [name for name in names if name and not _NUMBER.fullmatch(name)]
        # Alone with a language's code, as in "from, de", these are words.
        codes = [word for word in words if len(word) < 4 and word not in _ROLES]
        if len(words) == 2 and codes and not _PREPOSITIONS.isdisjoint(words):
            return False
        return len(meanings) > 1

    def later_headers(self, table: Table) -> Callable[[str, str], bool]:
        """Tells whether a pair is the header of a file that was joined on."""
        ours = set(map(languages.primary, [*(self._wanted_names() or ["en"]), *_ROLES, *_FILLER_WORDS]))
        is_word_list = 2 * sum(" " in "".join(row.cells.values()) for row in table.sample) < len(table.sample)

        @lru_cache(maxsize=2**16)
        def opens_a_name(word: str) -> bool:
            return not ours.isdisjoint(map(languages.primary, _WORD.findall(word)))

        def is_header(source: str, target: str) -> bool:
            if not (opens_a_name(source.partition(" ")[0]) or opens_a_name(target.partition(" ")[0])):
                return False
            names = [column_name(source), column_name(target)]
            if max(map(len, names)) > 40 or _PREPOSITIONS & set(names):
                return False
            one, other = map(self._meanings(names).__getitem__, names)
            if not (any(one) and any(other)) or one.side == other.side:
                return False
            # Short words such as "is" and "an" are codes too.
            is_sure = all(languages.primary(role or tag or "") in ours for role, tag in (one, other))
            return is_sure or not is_word_list or min(map(len, names)) > 3

        return is_header

    def choose(self, table: Table, problems: Problems) -> tuple[str, str]:
        """The source and target columns."""
        given = {role: table.column(role, name) for role, name in self._given.items()}
        free = [name for name in table.columns if name not in given.values()]
        try:
            if is_given := "source" in given or "target" in given:
                source, target = self._as_given(table, given, free)
            else:
                source, target = self._named(table, free) if table.has_header else self._unnamed(table, free)
            if table.columns.count(source) + table.columns.count(target) > 2 or source == target:
                raise InputError("more than one column stands for a side")
            if not (table.has_header or is_given):
                _check_first_row(table, (source, target), problems)
        except InputError as error:
            raise table.unclear(error.cause, "source", "target") from None
        labels = [name for name in (source, target) if _is_label(table, name)]
        if len(labels) == 1 and not is_given:
            kind = f"a whole file whose column {labels[0]!r} is read as text but hardly varies"
            problems.add(kind, table.file, None, dropped=False)
        return source, target

    def _wanted_names(self) -> list[str]:
        return [tag.lower() for tag in (self._direction.source, self._direction.target) if tag]

    def _meanings(self, columns: list[str]) -> dict[str, _Meaning]:
        """A language among other words, as in "French words/sentences", counts if it completes the sides."""
        plain = {name: self._meaning(name) for name in columns}
        if len({each for name, each in plain.items() if any(each) and name not in _ALSO_NUMBERING}) > 1:
            return plain
        return {
            name: each if any(each) else _Meaning(None, _language_in(name)) for name, each in plain.items()
        }

    def _meaning(self, column: str) -> _Meaning:
        """What a name such as `src`, `German`, `text_en`, `Source (en-US)` or `translation.de` says."""
        if column in self._wanted_names():
            return _Meaning(None, languages.standard(column))
        # In this form every code is a language, also a rare one.
        if nested := _NESTED.fullmatch(column):
            return _Meaning(None, languages.standard(nested[1]))
        # And here, as `check --out` writes it, a code is no word: min is not a minute.
        if (coded := _CODED.fullmatch(column)) and (language := languages.language_of_suffix(coded[2])):
            return _Meaning(coded[1], language)
        words = _WORD.findall(column)
        if len(words) > 5 or column.endswith(_STOPS):
            return _NOTHING
        if "".join(words) in _ROLES:
            return _Meaning("".join(words), None)
        words = [word for word in words if word not in _FILLER_WORDS]
        # "to" and "from" would turn ordinary phrases, such as "to be", into column names.
        role = next((word for word in words if word in _ROLES and word not in _PREPOSITIONS), None)
        rest = [word for word in words if word != role]
        is_phrase = len(rest) > 1 and " ".join(rest) in column and len(rest[0]) <= 3
        language = languages.recognize("-".join(rest)) if rest and not is_phrase else None
        if language or not rest:
            return _Meaning(role, language)
        # A remark, or a country spelt out: "German (Germany)".
        remark = re.fullmatch(r"(.{4,}?) ?[(\[].*[)\]]", column)
        return self._meaning(remark[1]) if remark else _NOTHING

    def _as_given(self, table: Table, given: dict[str, str], free: list[str]) -> tuple[str, str]:
        """A side that is not given is the one other column that can be it."""
        meanings = self._meanings(table.columns)
        free = [name for name in free if not _mostly(table, name, _NUMBER)]
        for side in ("source", "target"):
            if side not in given:
                wanted = [name for name in free if self._direction.wants(meanings[name].language)]
                found = [name for name in free if meanings[name].side == side] or wanted or free
                if len(found) != 1:
                    raise InputError(f"cannot tell the {side}")
                given[side] = found[0]
        self._direction.expect(meanings[given["source"]].language, meanings[given["target"]].language)
        return given["source"], given["target"]

    def _named(self, table: Table, columns: list[str]) -> tuple[str, str]:
        nested = list(filter(_NESTED.fullmatch, columns))
        meanings = self._meanings(nested) or self._without_strays(self._meanings(columns), table)
        source, target = _by_role(meanings)
        by_language: dict[str, list[str]] = {}
        for name in sorted(meanings, key=lambda name: (name != source, name == target)):
            if language := meanings[name].language:
                by_language.setdefault(language, []).append(name)

        if len(by_language) > 1:
            sources, targets = (
                by_language[tag] for tag in self._direction.choose(list(by_language), table.file)
            )
        else:
            # One side may go by its language and the other by its role, as in "English, Translation".
            spare = [name for names in by_language.values() for name in names if name not in (source, target)]
            sources, targets = [source] if source else spare, [target] if target else spare
        if len(sources) != 1 or len(targets) != 1 or sources == targets:
            raise InputError("cannot tell the source and target")
        named = meanings[sources[0]].language, meanings[targets[0]].language
        if named.count(None) == 1 and self._direction.is_reversed(*named, table.file):
            return targets[0], sources[0]
        return sources[0], targets[0]

    def _without_strays(self, meanings: dict[str, _Meaning], table: Table) -> dict[str, _Meaning]:
        """Leave out columns that only look like a side: keys, labels, and `mt` or `sl` beside both roles."""
        keys = [
            name
            for code in _ALSO_NUMBERING
            for name in meanings
            if meanings[name].language == code and code in _WORD.findall(name)
        ]
        kept = {
            name: meaning
            for name, meaning in meanings.items()
            if any(meaning) and not (name in keys and _mostly(table, name, _KEY))
        }
        labels = [name for name in kept if kept[name].role and _is_label(table, name)]
        for name in keys + labels:
            if name in kept and not self._direction.wants(kept[name].language):
                sides = {meaning.side for other, meaning in kept.items() if other != name}
                # `mt` cannot stand in for `Target (id)`, but `target` can for `target_id`.
                if len(sides) > 1 and (not kept[name].role or kept[name].side in sides):
                    del kept[name]

        # `from` and `to` are as often the times of a subtitle.
        roles = {meaning.side for meaning in kept.values() if meaning.role not in (None, *_PREPOSITIONS)}
        present = {languages.primary(meaning.language) for meaning in kept.values() if meaning.language}
        wanted = set(map(languages.primary, self._wanted_names()))
        if len(roles) == 2 and not (wanted and wanted <= present):
            return {name: meaning for name, meaning in kept.items() if meaning.role}
        return kept

    def _unnamed(self, table: Table, columns: list[str]) -> tuple[str, str]:
        if len(table.columns) == 1:
            raise InputError(
                "has only one column, but a pair needs two, split by a tab (or in a .csv by a comma or "
                "semicolon); for a file in one language use --source and --target"
            )
        first = table.first.cells
        for name in map(column_name, first.values()):
            # A short code alone means little: "no" and "it" open many a word list.
            telling = len(name) > 3 or name in ("src", "tgt", "trg")
            if telling and name not in _PREPOSITIONS and any(self._meaning(name)):
                raise InputError(f"cannot tell whether the row with {name!r} is a header")
        numbers = [name for name in columns if len(columns) > 2 and _mostly(table, name, _NUMBER)]
        texts = [name for name in columns if name not in numbers]
        if len(texts) != 2:
            raise InputError(f"cannot tell the source and target among {len(table.columns)} columns")
        if any(_cells(table, name) and not re.search(r"\d", first.get(name, "")) for name in numbers):
            raise InputError(_MAY_BE_A_HEADER)
        if len(keys := [name for name in texts if _mostly(table, name, _KEY)]) == 1:
            raise InputError(f"column {keys[0]} holds numbers or keys, not text")
        if len(labels := [name for name in texts if _is_label(table, name)]) == 1:
            raise InputError(f"column {labels[0]} hardly varies, as labels do")
        return texts[0], texts[1]


def _check_first_row(table: Table, sides: tuple[str, str], problems: Problems) -> None:
    """A few bare words above sentences may be a header of names that we do not know."""
    line = table.first.line
    rows = (row.cells for row in table.sample if row.line >= line and row.cells)
    first, *others = ([cells.get(name, "").strip() for name in sides] for cells in rows)
    words = max(cell.count(" ") for cell in first) + 1
    name = re.compile(rf"[\w/-]+( [\w/()-]+){{0,{min(words, 3) - 1}}}")
    alike = sum(all(map(name.fullmatch, row)) for row in others)
    stands_out = all(map(name.fullmatch, first)) and 4 * alike < len(others)
    is_alone = stands_out and words == 1 and not alike and len(others) >= 5
    if is_alone or _NUMBERED_NAMES.fullmatch("\t".join(first)):
        raise InputError(_MAY_BE_A_HEADER)
    if stands_out:
        kind = "a first row that may be a header; if it is, give its names with --column"
        problems.add(kind, table.file, line, dropped=False, text=" | ".join(first))


def _language_in(column: str) -> str | None:
    """The one language that a few words name in full."""
    words = _WORD.findall(column)
    if len(words) > 5 or re.search(r'[.!?。,;|"]', column):
        return None
    found = {languages.recognize(word) for word in words if len(word) > 3} - {None}
    return found.pop() if len(found) == 1 else None


def _by_role(meanings: dict[str, _Meaning]) -> tuple[str | None, str | None]:
    first = {meaning.role: name for name, meaning in reversed(meanings.items())}
    for source, target in _NAME_PAIRS:
        if source in first and target in first:
            return first[source], first[target]
    return (
        next((first[role] for role in _SOURCE_NAMES if role in first), None),
        next((first[role] for role in _TARGET_NAMES if role in first), None),
    )


def _cells(table: Table, column: str) -> list[str]:
    return [cell for row in table.sample if (cell := row.cells.get(column, "").strip())]


def _mostly(table: Table, column: str, form: re.Pattern[str]) -> bool:
    cells = _cells(table, column)
    others = sum(not form.fullmatch(cell) for cell in cells)
    # In a short table, the one other cell may be the column's name.
    return others <= len(cells) / 5 or (others == 1 and len(cells) > 2)


def _is_label(table: Table, column: str) -> bool:
    """Whether a column's first cells repeat a few values, as sentences do not."""
    counts = Counter(_cells(table, column))
    return counts.total() >= 10 and sum(count for _, count in counts.most_common(3)) >= 0.9 * counts.total()
