"""Which language of a file is the source and which the target, and which files share a direction."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, product

from dragoman.errors import InputError
from dragoman.text import languages
from dragoman.text.languages import Languages, described

_CHOOSE = "choose with --source-lang and --target-lang"


class Direction:
    """The source and target languages: given by the user, or learnt from the first file that names them."""

    def __init__(self, source: str | None, target: str | None, earlier: Sequence[Languages] | None = None):
        """With `earlier` directions, even none, a file may have other languages than those before it."""
        for language in filter(None, (source, target)):
            # Lenient, because a language that is not on our list may go by any name.
            if not re.fullmatch(r'[^\W\d_][^.,;:/\\=*?!"<>|]*', language):
                raise InputError(f"{language!r} is not a language; give a code or name such as de or pt-BR")
        self.source, self.target = source, target
        self.given = (source is not None, target is not None)
        self.asked = self.named = source, target  # `named` adds what the present file says
        self.is_open = earlier is not None and not all(self.given)
        self._earlier = dict.fromkeys(earlier or ())

    def next_file(self) -> None:
        self._earlier |= dict.fromkeys([self.named])
        self.named = self.asked

    def learn(self, source: str | None, target: str | None) -> None:
        self.source, self.target = self.source or source, self.target or target
        self.named = self.named[0] or source, self.named[1] or target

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
                    self.learn(*((target, source) if reverse else (source, target)))
                    return reverse
        if same_side and (not self.is_open or self.named[not source]):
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
        if self.is_open and self.named == self.asked:
            self._follow(present, file)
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

    def _follow(self, present: Sequence[str], file: str) -> None:
        """Take up an earlier direction that this file has, in the file's order if there is a choice."""
        fitting, taken = {}, set()
        for direction in [(self.source, self.target), *filter(all, self._earlier)]:
            self.source, self.target = direction
            sides = [found for wanted, found in self._candidates(present) if wanted]
            if all(sides):
                places = [present.index(found[0]) for found in sides]
                fitting[direction] = -len(sides), places != sorted(places)
                taken.add(frozenset(places))
        if sum(len(places) == 2 for places in taken) > 1:
            raise InputError(f"has the languages {', '.join(present)}; {_CHOOSE}", file)
        self.source, self.target = min(fitting, key=fitting.__getitem__, default=self.asked)


def matching(wanted: str, present: Collection[str]) -> list[str]:
    """The tag that equals `wanted`, or else all those that can mean it."""
    exact = languages.standard(wanted)
    return [exact] if exact in present else [tag for tag in present if languages.compatible(wanted, tag)]


def directions_of(
    files: Sequence[tuple[str, Languages]], trained: Sequence[Languages] = ()
) -> list[Languages]:
    """Each file's direction, from the languages that it names: one for all of them, if one will do.

    With `trained`, each is one of those.
    """
    sources, targets = ([*dict.fromkeys(filter(None, (each[side] for _, each in files)))] for side in (0, 1))
    # A model reads two scripts unasked, but has to be told which one to write.
    is_one = all(languages.same_variety(*each) for each in combinations(targets, 2))
    if is_one and len(set(map(languages.broader, sources))) < 2 and not trained:
        return [(next(iter(sources), None), next(iter(targets), None))] * len(files)
    names = [name for direction in trained for name in direction if name]

    def first_name(code: str | None) -> str | None:
        if code and not any(languages.same_variety(code, name) for name in names):
            names.append(languages.standard(code))
        return code and languages.nearest(code, names)

    named = [(first_name(source), first_name(target)) for _, (source, target) in files]
    whole = trained or [*dict.fromkeys(filter(all, named))]
    found = []
    for (file, _), (source, target) in zip(files, named, strict=True):
        fitting = [each for each in whole if source in (None, each[0]) and target in (None, each[1])]
        if not (fitting or trained):
            # What the file leaves open may be the same in all the others.
            sides = ({each[side] for each in whole} for side in (0, 1))
            fitting = [*{(source or one, target or other) for one, other in product(*sides)}]
        if not fitting and trained:
            cause = (
                f"this is {described((source, target))}, but the model's directions are {described(*trained)}"
            )
            raise InputError(cause, file)
        # Only a file that says so is within one language.
        fitting = [each for each in fitting if each[0] != each[1] or (source and target) or each in whole]
        if len(fitting) != 1:
            raise InputError(
                "the data has several directions, and this file's is unclear. Name its languages in "
                "suffixes or a header, or give one that all files share as --source-lang or --target-lang",
                file,
            )
        found += fitting
    return found
