"""gettext's PO files and templates. Only an empty `msgstr`, and the flags above it, are rewritten.

polib writes the strings. It does not read the file, as it takes a damaged one and knows too few escapes.
"""

import gettext
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import polib

from dragoman.documents.segments import Part, Segments, message_pieces, render
from dragoman.text.lines import excerpt

_STRING = r'"((?:[^"\\\r\n]|\\[abfnrtv"\\]|\\[0-3][0-7]{0,2}|\\x[0-9a-fA-F]{2})*+)"'
_FIELD = re.compile(rf"\s*+(msgctxt|msgid_plural|msgid|msgstr(?:\[[0-9]\])?)((?:\s*+{_STRING})++)")
_KEYS = re.compile(r"(msgctxt )?msgid (msgstr |msgid_plural (msgstr\[[0-9]\] )+)")
_COMMENTS = re.compile(r"(?:\s++|#[^\r\n]*+)*+")
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)")


class Message(NamedTuple):
    line: int
    comments: str  # as written, with the white space around them
    fields: dict[str, re.Match[str]]

    @property
    def is_fuzzy(self) -> bool:
        return re.search(r"(?<![^\r\n])[ \t]*#,[^\r\n]*\bfuzzy\b", self.comments) is not None

    def text(self, key: str) -> str:
        """The text of a field. Its escapes are C's, and stand for bytes."""
        written = "".join(re.findall(_STRING, self.fields[key][2])) if key in self.fields else ""
        return written.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


def read_messages(text: str, segments: Segments) -> tuple[dict[str, str], list[Message]]:
    """The header's fields, and each other message that is not obsolete."""
    messages = list(_messages(text, segments))
    header = "".join(each.text("msgstr") for each in messages if not each.text("msgid"))
    fields = {key.lower(): value.strip() for key, value in re.findall(r"(?m)^([\w-]+):(.*)", header)}
    # As in sr@latin and de_DE.UTF-8.
    fields["language"] = re.sub(r"[@.].*", "", fields.get("language", ""))
    return fields, [each for each in messages if each.text("msgid")]


def _messages(text: str, segments: Segments) -> Iterator[Message]:
    done, counted, line = 0, 0, 1
    while (comments := _COMMENTS.match(text, done)) and (start := comments.end()) < len(text):
        line, counted, done = line + text.count("\n", counted, start), start, start
        fields: dict[str, re.Match[str]] = {}
        keys = ""
        while (field := _FIELD.match(text, done)) and field[1] not in fields:
            if "msgstr" in keys and not field[1].startswith("msgstr"):
                break
            fields[field[1]], keys, done = field, f"{keys}{field[1]} ", field.end()
        if not _KEYS.fullmatch(keys):
            rest = text[done:].lstrip()
            cause = "this message lacks its msgid or msgstr, or has them out of order"
            if rest and not (field or rest.startswith("#")):
                line += text.count("\n", start, len(text) - len(rest))
                cause = f"{excerpt(rest.splitlines()[0], 60)} has a wrong keyword, quote or escape"
            segments.refuse(f"not a valid PO file: {cause}", line)
        # The comments before an obsolete message are its own.
        yield Message(line, re.sub(r"(?s)\A.*#~[ \t][^\n]*", "", comments[0]), fields)


def read_po(text: str, segments: Segments) -> Part:
    header, messages = read_messages(text, segments)
    segments.check_target(header["language"], _line_of('"Language:', text))
    forms = _plural_forms(header.get("plural-forms", ""), segments, _line_of('"Plural-Forms:', text))
    newline = "\r\n" if "\r\n" in text else "\n"
    parts: list[Part] = []
    done = 0
    for message in messages:
        sources = {key: source for key, source in _sources(message, forms).items() if not message.text(key)}
        if not sources or segments.skips(message.text("msgid"), message.line):
            continue
        written = {key: field[0].lstrip() for key, field in message.fields.items() if "msgstr" in key}
        start, end = (
            min(each.start() for each in message.fields.values()),
            message.fields[[*written][-1]].end(),
        )
        comments = message.comments if message.is_fuzzy else _with_fuzzy(message.comments, newline)
        parts += [text[done : start - len(message.comments)], comments]
        parts.append(text[start : message.fields[next(iter(written))].start()])
        for key in sorted(written | sources):
            translation = segments.add(message_pieces(sources[key], str), str) if key in sources else None
            parts += [
                newline,
                written[key] if translation is None else partial(_field, key, translation, newline),
            ]
        done = end
    return [*parts, text[done:]]


def _line_of(field: str, text: str) -> int:
    return text.count("\n", 0, max(0, text.find(field))) + 1


def _plural_forms(rule: str, segments: Segments, line: int) -> list[set[int]]:
    """For each form, the small numbers that take it. A template has no rule, and gets that of English."""
    if not (found := _PLURAL_FORMS.search(rule)):
        return [{1}, {0}]
    try:
        # It accepts arithmetic on n, and nothing else.
        form_of = gettext.c2py(found[2].strip())
        return [{n for n in range(200) if form_of(n) == form} for form in range(int(found[1]))]
    except (ValueError, ArithmeticError, SyntaxError):
        segments.refuse(f"Plural-Forms has a rule that cannot be used: {excerpt(found[2], 60)}", line)


def _sources(message: Message, forms: list[set[int]]) -> dict[str, str]:
    """What each `msgstr` translates."""
    one, many = message.text("msgid"), message.text("msgid_plural")
    if "msgstr" in message.fields:
        return {"msgstr": one}
    # Where 21 takes the form of 1, as in Russian, "One file" will not do.
    has_number = len(forms) > 1 and all(one.count(sign) == many.count(sign) for sign in "%{")
    return {key: many for key in message.fields if "[" in key} | {
        f"msgstr[{form}]": one if numbers == {1} or (has_number and 1 in numbers) else many
        for form, numbers in enumerate(forms)
    }


def _field(key: str, translation: Part, newline: str, texts: Sequence[str]) -> str:
    entry = str(polib.POEntry(msgstr=render(translation, texts)))
    return key + entry.partition("msgstr")[2].rstrip("\n").replace("\n", newline)


def _with_fuzzy(comments: str, newline: str) -> str:
    """Flags come after the other comments, but before the previous source."""
    if flags := re.search(r"(?m)^[ \t]*#,", comments):
        return f"{comments[: flags.end()]} fuzzy,{comments[flags.end() :]}"
    at = previous.start() if (previous := re.search(r"(?m)^#\|", comments)) else len(comments)
    return f"{comments[:at]}#, fuzzy{newline}{comments[at:]}"
