"""What a translator can read and write as it stands: which characters, which case, and which words."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import takewhile

import regex

from dragoman.config.schema import SearchConfig
from dragoman.folder.config import Described, TranslationConfig
from dragoman.inference.translation.masking import Unknown, has_words
from dragoman.text import spans
from dragoman.text.languages import primary
from dragoman.text.marks import STAND_INS
from dragoman.text.sentences import is_day
from dragoman.tokenizers import Tokenizer
from dragoman.tokenizers.lexicon import CASED_WORD

# Most models copy a short code, though they were never taught to.
_CODES = ("X1", "Y2", "Z3", "X4", "Y5", "Z6", "X7", "Y8", "Z9")
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_CAPITALISED = regex.compile(r"(?<![\p{LC}\p{M}]|\w['’])\p{Lu}[\p{LC}\p{M}]*")
_SMALL_ORDINAL = re.compile(r"1?\d(st|nd|rd|th)")
_IN_A_CODE = regex.compile(r"(?<=\p{Lu}[\w-]*[\d_][\w-]*|\d)|(?=[\w-]*[\d_])")
# Titles leave words of so few letters in lower case, and so few capitals are an abbreviation.
_SHORT_WORD = 3
# A vocabulary with more letters than this had no room for all that training held.
_LARGE_ALPHABET = 500
_TELLING_LETTERS = 4


class Familiarity:
    def __init__(self, model: Described[TranslationConfig], search: SearchConfig):
        """Without `protect`, only a document's marks and a glossary's terms get any care."""
        config, self._tokenizers, self._protect = model.config, model.tokenizers, search.protect
        self._copies_unknown = search.protect and search.copy_unknown
        self.source_lang, self._target_lang = config.source_lang, config.target_lang
        self._lexicon = model.lexicon
        self.is_pretrained = config.pretrained is not None
        self.learned_stand_ins = bool(self._tokenizers.stand_in_ids)
        self.stand_ins: Sequence[str] = STAND_INS if self.learned_stand_ins else _CODES
        self.loses_case = self._tokenizers.lowercase
        self._spells_out_numbers = bool(self._lexicon and "number" not in self._lexicon.copied)

    @cached_property
    def unknown(self) -> Unknown | None:
        source = self._tokenizers.source
        if not self._protect:
            return None
        return _alphabet(source).lacks if source.takes_raw_text else lambda _: set()

    def has_work(self, text: str) -> bool:
        """Whether there is anything in it to translate."""
        return has_words(text) or (self._spells_out_numbers and any(map(str.isdigit, text)))

    def can_spell(self, text: str) -> bool:
        return not (
            _alphabet(self._tokenizers.source).lacks(text) or _alphabet(self._tokenizers.target).lacks(text)
        )

    def knows_well(self, name: str) -> bool:
        """A name that was common in training has a token of its own, which says more than a stand-in."""
        words = name.split()
        return all(map(str.istitle, words)) and len(self._tokenizers.source.encode([name])[0]) == len(words)

    def localised(self, span: str) -> str:
        return spans.localised(span, self.source_lang, self._target_lang)

    def lead_of(self, line: str) -> int:
        """The length of its indentation and list marks."""
        if not self._protect:
            return len(line) - len(line.lstrip())
        lead = spans.LEAD.match(line)
        if (
            lead["ordinal"]
            and (word := CASED_WORD.match(line, lead.end()))
            and is_day(lead["ordinal"][:-1], word[0])
        ):
            return lead.start("ordinal")
        return lead.end()

    def copied(self, text: str, opens: bool) -> Iterator[tuple[int, int, bool]]:
        """Where each name, code and number starts and stops, and whether it is a number.

        `opens` says that the text opens its sentence. A name takes in what follows it: iPhone 15 Pro.
        """
        if not self._protect:
            return
        found = [] if self._spells_out_numbers else list(spans.codes_and_numbers(text))
        if self.is_pretrained:
            # A large model may write an ordinal or a sign in words, and a date in the target's way.
            found = [each for each in found if not _SMALL_ORDINAL.fullmatch(text, each[0], each[1])]
        else:
            # A small one copies only plain digits.
            wider = (spans.with_unit(text, start, stop) for start, stop, _ in found)
            found = [(start, stop, not text[start:stop].isdecimal()) for start, stop in wider]
        if lexicon := self._lexicon:
            found = [each for each in found if text[each[0] : each[1]] not in lexicon.words]
            for word in _CAPITALISED.finditer(text):
                is_first = opens and not CASED_WORD.search(text, 0, word.start())
                if len(word[0]) > 1 and lexicon.is_name(word[0], is_first):
                    found.append((word.start(), word.end(), True))
            found += [(word.start(), word.end(), True) for word in self.untranslated(text)]
        joined: list[tuple[int, int, bool]] = []
        for start, stop, is_name in sorted(found):
            first, last, follows_name = joined[-1] if joined else (0, -1, False)
            if start < last or (lexicon and follows_name and text[last:start] in (" ", "-", ". ")):
                joined[-1] = first, max(last, stop), follows_name or is_name
            else:
                joined.append((start, stop, is_name))
        yield from ((start, stop, not is_name) for start, stop, is_name in joined)

    def untranslated(self, text: str) -> list[regex.Match[str]]:
        """The words that are copied as names are, since the model could only invent a translation."""
        lexicon = self._lexicon if self._copies_unknown else None
        return [word for word in CASED_WORD.finditer(text) if lexicon.lacks(word[0])] if lexicon else []

    def recased(self, sentence: str, start: int) -> str:
        """The sentence from `start` on, with capitals and title case undone. Its length stays."""
        text = sentence[start:]
        if not (self._protect and self._tokenizers.source.takes_raw_text) or text[1:].islower():
            return text
        words = [word[0] for each in sentence.split() if (word := CASED_WORD.search(each))]
        long = [word for word in words if len(word) > _SHORT_WORD]
        in_capitals = sentence.isupper() and (bool(long) or len(words) > 2)
        is_title = all(word[0].isupper() for word in long) and self._is_title(words[1:])

        def usual(found: regex.Match[str]) -> str:
            word, before = found[0], sentence[: start + found.start()]
            is_loud = self._lexicon and word.isupper() and len(word) > _SHORT_WORD
            if not (in_capitals or is_loud or (is_title and word.istitle())) or _IN_A_CODE.match(
                text, found.start()
            ):
                return word
            form = word.lower() if before.endswith(("'", "’")) else self._usual_case(word)
            form = form if CASED_WORD.search(before) else word[0] + form[1:]
            return form if len(form) == len(word) else word

        return CASED_WORD.sub(usual, text)

    def in_capitals(self, text: str) -> str:
        """Nothing is lost on the way: ß does not become SS."""
        is_turkic = primary(self._target_lang or "") in ("tr", "az")
        return (text.replace("i", "İ") if is_turkic else text).replace("ß", "ẞ").upper()

    def mended(self, tokens: list[int]) -> tuple[str, list[str]]:
        """The text of an output in which the model could not spell a character, and the words with holes."""
        target = self._tokenizers.target
        pieces, holes = [target.spellings()[token] for token in tokens], []
        for index in (index for index, token in enumerate(tokens) if token == target.unk_id):
            before = "".join(pieces[:index]).rpartition(" ")[2]
            rest = "".join(takewhile(str.isalpha, "".join(pieces[index + 1 :])))
            pieces[index] = "" if before[-1:].isalpha() else _alphabet(target).capital_before(rest)
            holes.append(f"{before}{pieces[index] or '�'}{rest}")
        return "".join(pieces), holes

    def _is_title(self, words: list[str]) -> bool:
        """Whether most of their capitals are on words that usually have none. A large model reads titles."""
        capitalised = [] if self.is_pretrained else [each for each in words if each[0].isupper()]
        return 2 * sum(self._usual_case(each).islower() for each in capitalised) > len(capitalised)

    def _usual_case(self, word: str) -> str:
        if self._lexicon:
            return self._lexicon.usual_case(word)
        # The form that training had most often takes the fewest tokens.
        forms = [word.lower(), word.capitalize(), word]
        sizes = list(map(len, self._tokenizers.source.encode(forms)))
        return forms[sizes.index(min(sizes))]


class _Alphabet:
    def __init__(self, tokenizer: Tokenizer):
        self._tokenizer = tokenizer
        self._letters = [piece for piece in tokenizer.pieces if len(piece) == 1 and piece.isalpha()]
        self._known: set[str] = {" "}

    def lacks(self, text: str) -> set[str]:
        if self._known.issuperset(text):
            return set()
        lacking = {each for each in set(text) - self._known if not self._has(each)}
        self._known |= set(text) - lacking
        return lacking

    def capital_before(self, rest: str) -> str:
        """A vocabulary may lack a capital, as T5's lacks Ä, and yet show the word: Veränderung."""
        letters = (each for each in self._letters if each.islower() and self.lacks(each.upper()))
        start = rest[:_TELLING_LETTERS]
        found = [each for each in letters if len(rest) > 1 and each + start in self._words]
        return found[0].upper() if len(found) == 1 else ""

    @cached_property
    def _words(self) -> str:
        return " ".join(self._tokenizer.pieces)

    def _has(self, character: str) -> bool:
        tokenizer = self._tokenizer
        (tokens,) = tokenizer.encode([character])
        if any(_BYTE.fullmatch(tokenizer.pieces[token]) for token in tokens if token < len(tokenizer.pieces)):
            # Bytes spell anything, but a model knows only those that it was trained on.
            is_rare = character.isalpha() and len(self._letters) > _LARGE_ALPHABET
            return is_rare or (character.isascii() and character.isalnum())
        # A tokenizer that normalises would turn ² into 2.
        is_whole = tokenizer.decode(tokens).strip().lower() == character.lower() or character.isspace()
        return tokenizer.unk_id not in tokens and (
            is_whole or not unicodedata.category(character).startswith(("No", "So"))
        )


@lru_cache(maxsize=16)
def _alphabet(tokenizer: Tokenizer) -> _Alphabet:
    return _Alphabet(tokenizer)
