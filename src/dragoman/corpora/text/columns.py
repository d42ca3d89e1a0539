"""Deciding which column, or which language of a file, is the source and which the target."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from dragoman.corpora.problems import Problems
from dragoman.corpora.tables import Table, column_name
from dragoman.errors import InputError
from dragoman.text import languages

# Where a table has several names for one side, the earlier one counts.
_SOURCE_NAMES = ("source", "src", "original", "input", "from", "sentence1", "text1", "text", "sentence")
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
_WORD = re.compile(r"[^\W_]+")
# A number, a date, or one token such as utt1, menu.open or a file's name.
_KEY = r"^\s*(\d[\d.,:/-]*( [\d:]{5,})?|(?=[!-~]*(\d|[a-zA-Z][._/][a-zA-Z]))[!-~]{1,200})\s*$"
_STOPS = (".", "!", "?", "。")
_FILLER_WORDS = {"text", "sentence", "sentences", "segment", "string", "phrase"}
# These are language codes, but more often head keys, row numbers or times. The rarest language is first.
_ALSO_NUMBERING = ("nr", "ts", "id", "no")
_CHOOSE = "choose with --source-lang and --target-lang"
_language_of = lru_cache(maxsize=2**16)(languages.recognize)


class Direction:
    """The source and target languages: given by the user, or learnt from the first file that names them."""

    def __init__(self, source: str | None, target: str | None):
        for language in filter(None, (source, target)):
            # Lenient, because a language that is not on our list may go by any name.
            if not re.fullmatch(r'[^\W\d_][^.,;:/\\=*?!"<>|]*', language):
                raise InputError(f"{language!r} is not a language; give a code or name such as de or pt-BR")
        self.source, self.target = source, target
        self.given = (source is not None, target is not None)

    def learn(self, source: str | None, target: str | None) -> None:
        self.source, self.target = self.source or source, self.target or target

    def expect(self, source: str | None, target: str | None) -> None:
        """Learn the languages of columns that the user chose, unless they belong on the other side."""
        for found, side, other in ((source, self.source, self.target), (target, self.target, self.source)):
            fits = [bool(found and tag and languages.compatible(found, tag)) for tag in (side, other)]
            if fits == [False, True]:
                raise InputError(f"the column in {found} is given for the other language's side")
        self.learn(source, target)

    def is_reversed(self, source: str | None, target: str | None, file: str) -> bool:
        """For a file that names the language of one side only: whether that side belongs on the other."""
        named = source or target or ""
        same_side, other_side = (self.source, self.target) if source else (self.target, self.source)
        for tag in (named, languages.primary(named)):
            for side, reverse in ((same_side, False), (other_side, True)):
                if side and languages.compatible(tag, side):
                    return reverse
        if same_side:
            raise InputError(f"has a column in {named} where {same_side} is needed", file)
        self.learn(source, target)
        return False

    def wants(self, language: str | None) -> bool:
        return language is not None and any(found for _, found in self._candidates([language]))

    def _candidates(self, present: Sequence[str]) -> Iterator[tuple[str | None, list[str]]]:
        for wanted in (self.source, self.target):
            # en-GB will do for en-US, also if given: what one pass learns is given to the next.
            tags = (wanted, languages.primary(wanted)) if wanted else ()
            yield wanted, next(filter(None, (matching(tag, present) for tag in tags)), [])

    def choose_if_present(self, present: Sequence[str], file: str) -> tuple[str, str] | None:
        """Like `choose`, for a part of a file that may lack one of the languages."""
        (_, sources), (_, targets) = self._candidates(present)
        return self.choose(present, file) if sources and targets and len({*sources, *targets}) > 1 else None

    def choose(self, present: Sequence[str], file: str) -> tuple[str, str]:
        """Pick the source and target among a file's languages. Left open, they come in the file's order."""
        listed = ", ".join(present)
        chosen: list[str | None] = []
        for (wanted, found), given in zip(self._candidates(present), self.given, strict=True):
            if wanted and not found:
                why = "" if given else ", which the files before it have"
                raise InputError(f"has no text in {wanted}{why}; its languages are {listed}", file)
            if len(found) > 1:
                raise InputError(f"{wanted} could be {' or '.join(found)}; {_CHOOSE}", file)
            chosen.append(found[0] if found else None)
        others = [language for language in present if language not in chosen]
        if None in chosen and len(others) > chosen.count(None):
            raise InputError(f"has the languages {listed}; {_CHOOSE}", file)
        source, target = (language or (others.pop(0) if others else None) for language in chosen)
        if source is None or target is None or source == target:
            raise InputError(f"two different languages are needed; its languages are {listed}", file)
        self.learn(source, target)
        return source, target


def matching(wanted: str, present: Collection[str]) -> list[str]:
    """The tag that equals `wanted`, or else all those that can mean it."""
    exact = languages.standard(wanted)
    return [exact] if exact in present else [tag for tag in present if languages.compatible(wanted, tag)]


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
        # Beside a language's code, as in "from, de", these are words.
        if any(meaning.language for meaning in meanings):
            meanings = {meaning for meaning in meanings if meaning.role not in _PREPOSITIONS}
        return len(meanings) > 1

    def is_another_header(self, source: str, target: str, in_word_list: bool) -> bool:
        """Whether a later pair is the header of a file that was joined on."""
        if len(source) > 40 or len(target) > 40 or source.endswith(_STOPS):
            return False
        names = [column_name(source), column_name(target)]
        if not all(name in self._wanted_names() or _may_be_a_name(name) for name in names):
            return False
        one, other = map(self._meanings(names).__getitem__, names)
        if not (any(one) and any(other)) or one.side == other.side or _PREPOSITIONS & set(names):
            return False
        known = self._direction if self._direction.source or self._direction.target else Direction("en", None)
        ours = sum(bool(each.role) or known.wants(each.language) for each in (one, other))
        # Short words such as "is" and "an" are codes too.
        return ours == 2 or (ours == 1 and (not in_word_list or min(map(len, names)) > 3))

    def choose(self, table: Table) -> tuple[str, str]:
        """The source and target columns."""
        given = {role: table.column(role, name) for role, name in self._given.items()}
        try:
            if "source" in given or "target" in given:
                source, target = self._as_given(table, given)
            else:
                free = [name for name in table.columns if name not in given.values()]
                source, target = self._named(table, free) if table.has_header else self._unnamed(table, free)
            for name in (source, target):
                if table.columns.count(name) > 1 or source == target:
                    raise InputError(f"more than one column stands for {name}")
        except InputError as error:
            raise table.unclear(error.cause, "source", "target") from None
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

    def _as_given(self, table: Table, given: dict[str, str]) -> tuple[str, str]:
        """A side that is not given is the one other column that can be it."""
        meanings = self._meanings(table.columns)
        free = [name for name in table.columns if name not in given.values() and _has_words(table, name)]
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
        meanings = self._meanings(nested or columns)
        if not nested:
            meanings = self._without_strays(meanings, table)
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
        """Leave out columns that only look like a side: keys, and `mt` or `sl` beside both roles."""
        keys = [
            name
            for code in _ALSO_NUMBERING
            for name in meanings
            if meanings[name].language == code and code in _WORD.findall(name)
        ]
        numbers = [name for name in keys if _share(table, name, r"\d|^\s*$") > 0.5]
        kept = {name: meaning for name, meaning in meanings.items() if any(meaning) and name not in numbers}
        for key in keys:
            if key in kept and not self._direction.wants(kept[key].language):
                sides = {meaning.side for name, meaning in kept.items() if name != key}
                # `mt` cannot stand in for `Target (id)`, but `target` can for `target_id`.
                if len(sides) > 1 and (not kept[key].role or kept[key].side in sides):
                    del kept[key]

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
        first = next(row for row in table.sample if row.cells).cells
        all_codes = all(re.fullmatch(r"[a-z]{2,3}|[A-Z]{2,3}", cell.strip()) for cell in first.values())
        for name in map(column_name, first.values()):
            # A short code alone means little: "no" and "it" open many a word list.
            telling = len(name) > 3 or name in ("src", "tgt", "trg") or (all_codes and has_sentences(table))
            if telling and name not in _PREPOSITIONS and any(self._meaning(name)):
                raise InputError(f"cannot tell whether the row with {name!r} is a header")
        texts = [name for name in columns if len(columns) == 2 or _has_words(table, name)]
        if len(texts) != 2:
            raise InputError(f"cannot tell the source and target among {len(table.columns)} columns")
        if _are_twins(*(column_name(first.get(name, "")) for name in texts)):
            raise InputError("cannot tell whether this row is a header")
        return texts[0], texts[1]

    def check(self, table: Table, sides: tuple[str, str], problems: Problems) -> None:
        """Refuse or warn where the cells show that the choice may be wrong."""
        first = next(row for row in table.sample if row.cells)
        cells = [first.cells.get(name, "").strip() for name in sides]
        if not table.has_header and _stands_out(cells, table, sides):
            kind = "a first row that may be a header; if it is, give its names with --column"
            problems.add(kind, table.file, first.line, dropped=False, text=" | ".join(cells))
        if self._given.keys() & {"source", "target"}:
            return
        keys = [name for name in sides if _share(table, name, _KEY) > 0.8]
        if len(keys) == 1 and (not table.has_header or keys[0] in _ALSO_NUMBERING):
            raise table.unclear(f"column {keys[0]} holds numbers or keys, not text", "source", "target")
        labels = [name for name in sides if _is_label(table, name)]
        others = [name for name in table.columns if name not in (*sides, *_ALSO_NUMBERING)]
        is_unclear = (
            any(any(self._meaning(name)) for name in others) if table.has_header else len(labels) == 1
        )
        if labels and is_unclear:
            raise table.unclear(f"column {labels[0]} hardly varies, as labels do", "source", "target")
        if len(labels) == 1:
            kind = f"a whole file whose column {labels[0]!r} is read as text but hardly varies"
            problems.add(kind, table.file, None, dropped=False)


def _stands_out(first: list[str], table: Table, sides: tuple[str, str]) -> bool:
    """Whether a first row is single words above sentences, or a few words above punctuated sentences."""
    if not all(re.fullmatch(r"[\w/-]+( [\w/()-]+){0,2}", cell) for cell in first):
        return False
    if any(" " in cell for cell in first):
        return all(_share(table, name, r"[.!?。।؟]\W*$") > 0.75 for name in sides)
    return has_sentences(table)


def _may_be_a_name(cell: str) -> bool:
    """A quick test that nearly every pair fails."""
    return any(
        word in _ROLES or _language_of(word)
        for word in _WORD.findall(cell)
        if len(word) > 3 or " " not in cell
    )


def _language_in(column: str) -> str | None:
    """The one language that a few words name in full."""
    words = _WORD.findall(column)
    if len(words) > 5 or re.search(r'[.!?。,;|"]', column):
        return None
    found = {_language_of(word) for word in words if len(word) > 3} - {None}
    return found.pop() if len(found) == 1 else None


def _are_twins(one: str, other: str) -> bool:
    """Whether two cells are alike but for a number, a letter or a language, as "col1" and "col2" are."""
    if one != other and (_language_in(one) or _language_in(other)):
        words, other_words = set(_WORD.findall(one)), set(_WORD.findall(other))
        return bool(words & other_words) and len(words ^ other_words) == 2
    return one[:-1] == other[:-1] and bool(re.search(r"(0\t.*1|1\t.*2|[ _]a\t.*b)$", f"{one}\t{other}"))


def _by_role(meanings: dict[str, _Meaning]) -> tuple[str | None, str | None]:
    first = {meaning.role: name for name, meaning in reversed(meanings.items())}
    for source, target in _NAME_PAIRS:
        if source in first and target in first:
            return first[source], first[target]
    return (
        next((first[role] for role in _SOURCE_NAMES if role in first), None),
        next((first[role] for role in _TARGET_NAMES if role in first), None),
    )


def _share(table: Table, column: str, pattern: str) -> float:
    """The share of a column's first cells in which the pattern is found."""
    cells = [row.cells[column] for row in table.sample if column in row.cells]
    return sum(bool(re.search(pattern, cell)) for cell in cells) / max(1, len(cells))


def _has_words(table: Table, column: str) -> bool:
    return _share(table, column, r"[^\W\d_]") > _share(table, column, r"^\W*\d[\W\d]*$")


def has_sentences(table: Table) -> bool:
    return any(_share(table, column, r"\S \S") > 0.5 for column in table.columns)


def _is_label(table: Table, column: str) -> bool:
    """Whether a column's first cells repeat a few values, as sentences do not."""
    counts = Counter(filter(None, (row.cells.get(column) for row in table.sample)))
    return counts.total() >= 10 and sum(count for _, count in counts.most_common(3)) >= 0.9 * counts.total()
