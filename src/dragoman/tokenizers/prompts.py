"""How a model is told its languages: by tags, or by an instruction in words."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self, get_args

from pydantic import Field

from dragoman.config.schema import Section
from dragoman.errors import InputError
from dragoman.text.languages import broader, english_name, nearest, standard
from dragoman.tokenizers.base import TAG, Tokenizer

log = logging.getLogger(__name__)

Side = Literal["source", "target"]


class Prompts(Section):
    """The text that comes first on each side. `{source}` and `{target}` stand for the languages' names."""

    source: str = ""
    target: str = ""
    # By code. Empty for a side whose language the prompts do not name.
    source_languages: dict[str, str] = Field(default_factory=dict)
    target_languages: dict[str, str] = Field(default_factory=dict)
    # The names are plain words, so a language that is not listed needs no new tag.
    open_ended: bool = False

    def languages(self, side: Side) -> dict[str, str]:
        return self.source_languages if side == "source" else self.target_languages

    def choose(self, side: Side, asked: str | None) -> str:
        """The listed language that the user means."""
        known = self.languages(side)
        if not asked and len(known) == 1:
            return next(iter(known))
        if asked and (found := _nearest(asked, known)):
            self._announce(side, asked, found)
            return found
        choices = ", ".join(sorted(known))
        if asked:
            raise InputError(f"the {side} language cannot be {asked}; this model has {choices}")
        raise InputError(f"give --{side}-lang; this model has {choices}")

    def add_languages(self, source: str | None, target: str | None) -> Self:
        """With a name or a new tag for each language of a fine-tuning corpus that it has to be told."""
        if self.open_ended and not self.source_languages and not (source and target):
            return self

        def name_of(code: str, known: dict[str, str]) -> str:
            if not self.open_ended:
                return TAG.format(standard(code))
            return standard(code) if english_name(code) in known.values() else english_name(code)

        added = {
            f"{side}_languages": known | {standard(code): name_of(code, known)}
            for side, known, code in (
                ("source", self.source_languages, source),
                ("target", self.target_languages, target),
            )
            if code and (known or self.open_ended) and not _nearest(code, known)
        }
        return self.model_copy(update=added)

    def with_tags(self, targets: Sequence[str]) -> Self:
        """Able to tell these languages apart, if it names no target."""
        if len(targets) < 2 or "{target}" in self.source + self.target:
            return self
        tags = {code: TAG.format(code) for code in targets}
        return self.model_copy(
            update={"target": f"{self.target} {{target}}".strip(), "target_languages": tags}
        )

    def own_tags(self) -> tuple[list[str], list[str]]:
        """Those of our own making that the source's tokenizer needs, and the target's."""
        ours = {
            side: [name for code, name in self.languages(side).items() if name == TAG.format(code)]
            for side in get_args(Side)
        }
        source, target = (
            [*dict.fromkeys(tag for side, tags in ours.items() if f"{{{side}}}" in text for tag in tags)]
            for text in (self.source, self.target)
        )
        return source, target

    def tokens(
        self, side: Side, source: str | None, target: str | None, tokenizer: Tokenizer
    ) -> tuple[int, ...]:
        """For languages that `choose` returned."""
        text = self.source if side == "source" else self.target
        text = text.replace("{source}", self.source_languages.get(source or "", ""))
        text = text.replace("{target}", self.target_languages.get(target or "", ""))
        special = tokenizer.special_tokens
        words = ([special[word]] if word in special else tokenizer.encode([word])[0] for word in text.split())
        return tuple(token for word in words for token in word)

    def _announce(self, side: Side, asked: str, found: str) -> None:
        """Say which tag it is, where there was a choice or the user was more exact than a language."""
        known = self.languages(side)
        name = known[found]
        is_plain = "-" not in standard(asked) and [broader(code) for code in known].count(broader(found)) == 1
        if not (is_plain or asked == _code_in(name) or (side, name) in self._announced):
            log.info("The %s language %s is this model's %s.", side, asked, name)
        self._announced.add((side, name))

    @cached_property
    def _announced(self) -> set[tuple[Side, str]]:
        return set()


def by_code(names: dict[str, str]) -> dict[str, str]:
    """Key a model's own language codes by ours: `de` for `deu_Latn`, but `zh-Hant` beside `zh-Hans`."""
    varieties = Counter(map(broader, names))
    keyed: dict[str, str] = {}
    for code, name in names.items():
        subtags = standard(code).split("-")[1:] if varieties[broader(code)] > 1 else []
        # A model may have `nor` beside `nob`, or `zho` beside `cmn`. No tag is lost.
        keys = ("-".join([broader(code), *subtags]), standard(code), code)
        keyed[next((key for key in keys if key not in keyed), name)] = name
    return keyed


def _nearest(asked: str, known: dict[str, str]) -> str | None:
    """A key may leave out the script that the model's own code has."""
    if asked in known:
        return asked
    keys = {_code_in(name) or key: key for key, name in known.items()}
    return keys.get(asked) or keys.get(nearest(asked, list(keys)) or "")


def _code_in(name: str) -> str | None:
    """`cmn_Hant` for `>>cmn_Hant<<`. None for a name in words."""
    match = re.fullmatch(r"[<>|_]*([a-z]{2,3}(?:_[A-Za-z]+)*)[<>|_]*", name)
    return match[1] if match else None
