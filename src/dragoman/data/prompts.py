"""How an imported model is told its languages: by tags, or by an instruction in words."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field

from dragoman.config.schema import Section
from dragoman.data.languages import compatible, english_name, primary, standard
from dragoman.data.tokenizers import Tokenizer
from dragoman.errors import InputError

Side = Literal["source", "target"]

_MOST_LISTED = 12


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
        known = list(self.languages(side))
        if not asked and len(known) == 1:
            return known[0]
        if asked and (found := _nearest(asked, known)):
            return found
        rest = len(known) - _MOST_LISTED
        choices = ", ".join(known[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")
        if asked:
            raise InputError(f"the {side} language cannot be {asked}; this model has {choices}")
        raise InputError(f"give --{side}-lang; this model has {choices}")

    def taught(self, source: str | None, target: str | None) -> Self:
        """With the languages of a fine-tuning corpus, if they can be named."""
        added = {
            f"{side}_languages": known | {standard(code): english_name(code)}
            for side, known, code in (
                ("source", self.source_languages, source),
                ("target", self.target_languages, target),
            )
            if self.open_ended and code and not _nearest(code, list(known))
        }
        return self.model_copy(update=added)

    def tokens(
        self, side: Side, source: str | None, target: str | None, tokenizer: Tokenizer
    ) -> tuple[int, ...]:
        """For languages that `choose` returned."""
        text = self.source if side == "source" else self.target
        text = text.replace("{source}", self.source_languages.get(source or "", ""))
        text = text.replace("{target}", self.target_languages.get(target or "", ""))
        marks = tokenizer.marks
        words = ([marks[word]] if word in marks else tokenizer.encode([word])[0] for word in text.split())
        return tuple(token for word in words for token in word)


def by_code(names: dict[str, str]) -> dict[str, str]:
    """Key a model's own language codes by ours: `de` for `deu_Latn`, but `zh-Hant` beside `zh-Hans`."""
    firsts = list(map(primary, names))
    return {
        first if firsts.count(first) == 1 else standard(code): name
        for first, (code, name) in zip(firsts, names.items(), strict=True)
    }


def _nearest(asked: str, known: list[str]) -> str | None:
    fitting = [code for code in known if compatible(code, asked)]
    related = [code for code in known if primary(code) == primary(asked)]
    return standard(asked) if standard(asked) in known else next(iter(fitting + related), None)
