"""Deciding which column, or which language of a file, is the source and which the target."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dragoman.corpora.tables import Table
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
_FILLER_WORDS = {"text", "sentence", "sentences", "segment", "string", "phrase"}
# These are language codes, but more often head keys, row numbers or times. The rarest language is first.
_ALSO_NUMBERING = ("nr", "ts", "id", "no")
_CHOOSE = "choose with --source-lang and --target-lang"
_NAME_THE_COLUMNS = "a header that names two columns source and target, or by language such as en and de"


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


def _meaning(column: str, direction: Direction) -> _Meaning:
    """What a name such as `src`, `German`, `text_en`, `Source (en-US)` or `translation.de` says."""
    if column in (wanted.lower() for wanted in (direction.source, direction.target) if wanted):
        return _Meaning(None, languages.standard(column))
    words = re.findall(r"[^\W_]+", column)
    if len(words) > 5 or column.endswith((".", "!", "?")):
        return _Meaning(None, None)
    if "".join(words) in _SOURCE_NAMES + _TARGET_NAMES:
        return _Meaning("".join(words), None)
    words = [word for word in words if word not in _FILLER_WORDS]
    # "to" and "from" would turn ordinary phrases, such as "to be", into column names.
    role = next((w for w in words if w in _SOURCE_NAMES + _TARGET_NAMES and w not in ("to", "from")), None)
    rest = [word for word in words if word != role]
    is_phrase = len(rest) > 1 and " ".join(rest) in column and len(rest[0]) <= 3
    language = languages.recognize("-".join(rest)) if rest and not is_phrase else None
    return _Meaning(role, language) if language or not rest else _Meaning(None, None)


def is_header(direction: Direction, names: list[str]) -> bool:
    """Whether a row names two different sides, so that it cannot be a sentence and its translation."""
    return len({_meaning(name, direction) for name in names} - {(None, None)}) > 1


def choose_columns(table: Table, direction: Direction) -> tuple[str, str]:
    """The names of the source and target columns."""
    if not table.has_header:
        return _unnamed_columns(table, direction)
    nested = [name for name in table.columns if re.fullmatch(r"translation\.[a-z]{2,3}([-_]\w+)*", name)]
    meanings = {name: _meaning(name, direction) for name in nested or table.columns}
    # In this form every code is a language, also one that is not on our list.
    meanings |= {name: _Meaning(None, languages.standard(name.partition(".")[2])) for name in nested}
    if not nested:
        meanings = _without_strays(meanings, table, direction)

    source, target = _by_role(meanings)
    by_language: dict[str, list[str]] = {}
    for name in sorted(meanings, key=lambda name: (name != source, name == target)):
        if language := meanings[name].language:
            by_language.setdefault(language, []).append(name)

    if len(by_language) > 1:
        sources, targets = (by_language[tag] for tag in direction.choose(list(by_language), table.file))
    else:
        # One side may go by its language and the other by its role, as in "English, Translation".
        spare = [name for names in by_language.values() for name in names if name not in (source, target)]
        sources, targets = [source] if source else spare, [target] if target else spare
    if not sources or not targets or sources == targets:
        raise InputError(
            f"cannot tell the source and target among the columns {', '.join(table.columns[:20])}; "
            "name two of them source and target, or by language such as en and de",
            table.file,
        )
    for names in (sources, targets):
        if len(names) > 1 or table.columns.count(names[0]) > 1:
            raise InputError(f"more than one column stands for {names[0]}; rename all but one", table.file)
    named = meanings[sources[0]].language, meanings[targets[0]].language
    if named.count(None) == 1 and direction.is_reversed(*named, table.file):
        return targets[0], sources[0]
    return sources[0], targets[0]


def _without_strays(meanings: dict[str, _Meaning], table: Table, direction: Direction) -> dict[str, _Meaning]:
    """Leave out columns that only look like a side: keys, labels, and `mt` or `sl` beside both roles."""
    keys = [
        name
        for code in _ALSO_NUMBERING
        for name in meanings
        if meanings[name].language == code and code in re.findall(r"[^\W_]+", name)
    ]
    numbers = [name for name in keys if _share(table, name, r"\d|^\s*$") > 0.5]
    kept = {name: meaning for name, meaning in meanings.items() if any(meaning) and name not in numbers}
    labels = [name for name in kept if is_nearly_constant(table, name)]
    for doubtful in (labels, *([name] for name in keys)):
        rest = {n: m for n, m in kept.items() if n not in doubtful or direction.wants(m.language)}
        # `mt` cannot stand in for `Target (id)`, but `target` can for `target_id`.
        needed = {_side(kept[name]) for name in doubtful if name in keys and name in kept and kept[name].role}
        sides = set(map(_side, rest.values()))
        if len(sides) > 1 and needed <= sides:
            kept = rest

    # `from` and `to` are as often the times of a subtitle.
    roles = {_side(meaning) for meaning in kept.values() if meaning.role not in (None, "from", "to")}
    present = {languages.primary(meaning.language) for meaning in kept.values() if meaning.language}
    wanted = {languages.primary(tag) for tag in (direction.source, direction.target) if tag}
    if len(roles) == 2 and not (wanted and wanted <= present):
        return {name: meaning for name, meaning in kept.items() if meaning.role}
    return kept


def _side(meaning: _Meaning) -> str | None:
    if meaning.role:
        return "source" if meaning.role in _SOURCE_NAMES else "target"
    return meaning.language


def _by_role(meanings: dict[str, _Meaning]) -> tuple[str | None, str | None]:
    first = {meaning.role: name for name, meaning in reversed(meanings.items())}
    for source, target in _NAME_PAIRS:
        if source in first and target in first:
            return first[source], first[target]
    return (
        next((first[role] for role in _SOURCE_NAMES if role in first), None),
        next((first[role] for role in _TARGET_NAMES if role in first), None),
    )


def is_nearly_constant(table: Table, column: str) -> bool:
    """Whether a column's first cells repeat a few values, as labels do and sentences do not."""
    counts = Counter(filter(None, (row.cells.get(column) for row in table.sample)))
    return counts.total() >= 10 and sum(count for _, count in counts.most_common(3)) >= 0.9 * counts.total()


def _share(table: Table, column: str, pattern: str) -> float:
    """The share of a column's first cells in which the pattern is found."""
    cells = [row.cells[column] for row in table.sample if column in row.cells]
    return sum(bool(re.search(pattern, cell)) for cell in cells) / max(1, len(cells))


def _unnamed_columns(table: Table, direction: Direction) -> tuple[str, str]:
    first = next(row for row in table.sample if not row.fault)
    if len(table.columns) == 1:
        raise InputError(
            "has only one column, but a pair needs two, split by a tab (or in a .csv by a comma or "
            "semicolon); for a file in one language use --source and --target",
            table.file,
            first.line,
        )
    all_codes = all(re.fullmatch(r"\s*([a-z]{2,3}|[A-Z]{2,3})\s*", cell) for cell in first.cells.values())
    before_sentences = any(_share(table, name, r"\S \S") > 0.5 for name in table.columns)
    for cell in first.cells.values():
        name = cell.strip().lower()
        # A short code alone means little: "no" and "it" open many a word list.
        telling = len(name) > 3 or name in ("src", "tgt", "trg") or (all_codes and before_sentences)
        if telling and any(_meaning(name, direction)):
            raise InputError(
                f"cannot tell whether the row with {cell.strip()!r} is a header; "
                f"replace it with, or put above it, {_NAME_THE_COLUMNS}",
                table.file,
                first.line,
            )
    texts = table.columns
    if len(texts) > 2:
        texts = [name for name in texts if _share(table, name, r"[^\W\d_]") > 0]
    if len(texts) != 2:
        raise InputError(
            f"cannot tell the source and target among {len(table.columns)} columns; "
            f"give it {_NAME_THE_COLUMNS}",
            table.file,
            first.line,
        )
    return texts[0], texts[1]


def may_be_unknown_header(table: Table, columns: tuple[str, str]) -> bool:
    """Whether a file read as having no header opens with two bare names, and goes on with sentences."""
    first = table.sample[0].cells
    return (
        not table.has_header
        and all(re.fullmatch(r"[\w-]+", first.get(name, "").strip()) for name in columns)
        and any(_share(table, name, r"\S \S") > 0.5 for name in columns)
    )
