"""How an imported model is told its languages: by tags, or by an instruction in words."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field

from dragoman.config.schema import Section
from dragoman.errors import InputError
from dragoman.text.languages import english_name, primary, standard
from dragoman.tokenizers import Tokenizer

Side = Literal["source", "target"]

# Models name the main variety of a language, or use its three-letter code, where users know two letters.
_ALIASES = """
aka:ak als:sq asm:as ayr:ay azj:az bak:ba bam:bm ewe:ee fao:fo fij:fj fil:tl fuv:ff gaz:om gla:gd grn:gn
hat:ht jw:jv kas:ks khk:mn kik:ki kmr:ku knc:kr kon:kg lim:li lin:ln ltz:lb lug:lg lvs:lv nb:no npi:ne
nya:ny oci:oc ory:or pbt:ps plt:mg quy:qu run:rn sag:sg san:sa smo:sm snd:sd sot:st srd:sc ssw:ss sun:su
tat:tt tsn:tn tso:ts tuk:tk twi:tw uzn:uz ydd:yi
"""
_SAME_LANGUAGE = dict(pair.split(":") for pair in _ALIASES.split())


class Prompts(Section):
    """The text that comes first on each side. `{source}` and `{target}` stand for the languages' names."""

    source: str = ""
    target: str = ""
    # By code. Empty for a side whose language the prompts do not name.
    source_languages: dict[str, str] = Field(default_factory=dict)
    target_languages: dict[str, str] = Field(default_factory=dict)
    # Names in plain words let fine-tuning teach a language that is not listed.
    open_ended: bool = False

    def languages(self, side: Side) -> dict[str, str]:
        return self.source_languages if side == "source" else self.target_languages

    def choose(self, side: Side, asked: str | None) -> str:
        """The listed language that the user means."""
        known = self.languages(side)
        if not asked and len(known) == 1:
            return next(iter(known))
        if asked and (found := _nearest(asked, known)):
            return found
        choices = ", ".join(sorted(known))
        if asked:
            raise InputError(f"the {side} language cannot be {asked}; this model has {choices}")
        raise InputError(f"give --{side}-lang; this model has {choices}")

    def add_languages(self, source: str | None, target: str | None) -> Self:
        """With the languages of a fine-tuning corpus, if they can be named."""
        if not self.source_languages and not (source and target):
            return self
        added = {
            f"{side}_languages": known | {_tag(code): english_name(code)}
            for side, known, code in (
                ("source", self.source_languages, source),
                ("target", self.target_languages, target),
            )
            if self.open_ended and code and not _nearest(code, known)
        }
        return self.model_copy(update=added)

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


def by_code(names: dict[str, str]) -> dict[str, str]:
    """Key a model's own language codes by ours: `de` for `deu_Latn`, but `zh-Hant` beside `zh-Hans`."""
    tags = list(map(_tag, names))
    firsts = list(map(primary, tags))
    keys = [first if firsts.count(first) == 1 else tag for first, tag in zip(firsts, tags, strict=True)]
    return dict(zip(keys, names.values(), strict=True))


def _tag(code: str) -> str:
    first, *rest = standard(code).split("-")
    rest += ["Hant"] if first == "zh" and {"TW", "HK", "MO"} & {*rest} and "Hans" not in rest else []
    return "-".join([_SAME_LANGUAGE.get(first, first), *rest])


def _nearest(asked: str, known: dict[str, str]) -> str | None:
    """NLLB's names hold a script, which must not contradict the one that is asked for."""
    asked = _tag(asked)
    scripts = _scripts(asked)
    related = [code for code in known if primary(code) == primary(asked)]
    fitting = [code for code in related if not scripts or _scripts(_tag(known[code])) in (scripts, set())]
    return asked if asked in known else next(iter(fitting), None)


def _scripts(tag: str) -> set[str]:
    return {part for part in tag.split("-")[1:] if len(part) == 4}
