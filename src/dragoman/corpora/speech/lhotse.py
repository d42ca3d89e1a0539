"""Lhotse cuts. Each supervision is an utterance."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from dragoman.audio.decoding import Clip
from dragoman.corpora.problems import Unusable
from dragoman.corpora.speech.times import BAD_TIMES, is_span, seconds
from dragoman.corpora.speech.utterance import Entries, Utterance
from dragoman.corpora.tables import Row
from dragoman.errors import InputError
from dragoman.text.lines import clean, one_line

AUGMENTED = "an augmented copy of a recording, such as one at another speed"


def is_lhotse(row: Row) -> bool:
    fields = row.fields or {}
    return "supervisions" in fields or str(fields.get("type")).endswith("Cut")


def lhotse_entries(rows: Iterable[Row], file: str) -> Entries:
    # A supervision that crosses the border of two cuts is listed in both.
    seen = set()
    for row in rows:
        if row.fields is None:
            yield Unusable(row.fault or "not a Lhotse cut", file, row.line)
            continue
        try:
            entries = list(_cut_entries(row.fields, file, row.line))
        except (LookupError, TypeError, AttributeError):
            entries = [Unusable("a Lhotse cut with a field that is missing or malformed", file, row.line)]
        for entry in entries:
            if isinstance(entry, Utterance):
                key = entry.id, entry.clip.path, round(entry.clip.start, 2)
                if key in seen:
                    continue
                seen.add(key)
            yield entry


def _cut_entries(cut: dict[str, Any], file: str, line: int) -> Entries:
    if fault := _fault(cut):
        yield Unusable(fault, file, line)
        return
    whole = {"id": cut["id"], "start": "0", "duration": cut["duration"]}
    for part in cut.get("supervisions") or [whole]:
        source, channel = _source(cut["recording"], part.get("channel", cut.get("channel", "0")))
        if source["type"] != "file":
            raise InputError(
                f"the audio has the source type {source['type']!r}, but only files are read: no command "
                "is run and no URL fetched. Write the audio to files with Lhotse's CutSet.save_audios",
                file,
                line,
            )
        # Rounding hides the error of the sum, which can be just below 0.
        start = round(seconds(cut["start"]) + seconds(part["start"]), 6) + 0.0
        end = start + seconds(part["duration"])
        if not is_span(start, end):
            yield Unusable(BAD_TIMES, file, line)
            continue
        text = None if part.get("text") is None else clean(one_line(part["text"]))
        clip = Clip(source["source"].strip(), start, end, channel)
        yield Utterance(clean(part["id"]), clip, text, file, line, clean(part.get("speaker") or "") or None)


def _fault(cut: dict[str, Any]) -> str | None:
    if cut.get("type", "MonoCut") not in ("MonoCut", "MultiCut", "Cut"):
        return "a mixed or padding cut, where only MonoCut and MultiCut are read"
    if "recording" not in cut:
        return "a cut with no recording (stored features are not read)"
    if any(transform["name"] != "Resample" for transform in cut["recording"].get("transforms") or []):
        return AUGMENTED
    return None


def _source(recording: dict[str, Any], wanted: str | list[str]) -> tuple[dict[str, Any], int | None]:
    """The source that holds a recording's channel, and the channel's place in it.

    Several channels are mixed if they make up one file. Otherwise the first stands for them.
    """
    channels = wanted if isinstance(wanted, list) else [wanted]
    source = [source for source in recording["sources"] if channels[0] in source["channels"]][0]  # noqa: RUF015
    is_mixed = len(channels) > 1 and sorted(channels) == sorted(source["channels"])
    return source, None if is_mixed else source["channels"].index(channels[0])
