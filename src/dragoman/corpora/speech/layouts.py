"""Data whose layout is fixed: LibriSpeech, Kaldi, and Lhotse's cuts."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dragoman.audio.decoding import Clip
from dragoman.corpora.problems import Unusable
from dragoman.corpora.speech.utterance import (
    BAD_TIMES,
    Entries,
    Utterance,
    absolute,
    duplicate_id,
    is_span,
    seconds,
)
from dragoman.corpora.tables import Row
from dragoman.errors import InputError
from dragoman.text.lines import clean, one_line, read_lines

NO_AUDIO = "a transcript whose id has no audio"
AUGMENTED = "an augmented copy of a recording, such as one at another speed"


class _Keyed(NamedTuple):
    value: str
    line: int


def chapter_entries(
    chapter: Path, recordings: Mapping[str, Path], encoding: str | None
) -> Iterator[Utterance]:
    """Of one of LibriSpeech's `.trans.txt` files. `recordings` are those of its folder, by name."""
    for key, (text, line) in _read_keyed(chapter, encoding).items():
        clip = Clip(absolute(recordings.get(key, chapter.parent / f"{key}.flac")))
        yield Utterance(key, clip, clean(text), str(chapter), line, key.partition("-")[0])


def _read_keyed(path: Path, encoding: str | None) -> dict[str, _Keyed]:
    """Lines of an id, then the rest, which may be empty."""
    entries: dict[str, _Keyed] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if fields := line.split(maxsplit=1):
            key = clean(fields[0])
            if key in entries:
                raise duplicate_id(key, (str(path), entries[key].line), (str(path), number))
            entries[key] = _Keyed("".join(fields[1:]).strip(), number)
    return entries


def kaldi_entries(folder: Path, need_text: bool, encoding: str | None) -> Entries:
    def optional(name: str) -> dict[str, _Keyed]:
        return _read_keyed(folder / name, encoding) if (folder / name).exists() else {}

    recordings = _recordings(folder / "wav.scp", encoding)
    if need_text and not (folder / "text").exists():
        raise InputError("this Kaldi folder has no file named text, and transcripts are needed", folder)
    texts, speakers = optional("text"), optional("utt2spk")
    is_cut = (folder / "segments").exists()
    listed = optional("segments") if is_cut else recordings
    file = str(folder / ("segments" if is_cut else "wav.scp"))
    for key, (value, line) in listed.items():
        clip = _segment(value, recordings) if is_cut else Clip(value)
        if isinstance(clip, str):
            yield Unusable(clip, file, line)
        elif not clip.path:
            yield Unusable("no audio file is named", file, line)
        else:
            text = clean(texts[key].value) if key in texts else None
            speaker = clean(speakers[key].value) if key in speakers else None
            yield Utterance(key, clip, text, file, line, speaker or None)
    for key, (_, line) in texts.items():
        if key not in listed:
            yield Unusable(NO_AUDIO, str(folder / "text"), line)


def _recordings(path: Path, encoding: str | None) -> dict[str, _Keyed]:
    recordings = _read_keyed(path, encoding)
    for value, line in recordings.values():
        if value.endswith("|"):
            raise InputError(
                "this is a command, and commands are never run. To convert the folder, replace each with "
                "a path: that of the file it reads (FLAC, MP3 and SPHERE are read as they are, at any "
                "rate), or of a WAV file in which you have saved its output",
                path,
                line,
            )
        if re.search(r"\.ark:\d+$", value):
            raise InputError(
                "audio inside a Kaldi archive is not read; save each recording as a file with wav-copy, "
                "and list those files",
                path,
                line,
            )
    return recordings


def _segment(value: str, recordings: dict[str, _Keyed]) -> Clip | str:
    """The clip, or why there is none."""
    fields = re.fullmatch(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+([0-9]{1,3}))?", value)
    if not fields:
        return "a segment that is not an id, a recording, a start, an end and perhaps a channel"
    recording = recordings.get(clean(fields[1]))
    if recording is None:
        return "a segment of a recording that is not in wav.scp"
    start, end = seconds(fields[2]), None if seconds(fields[3]) == -1 else seconds(fields[3])
    channel = int(fields[4]) if fields[4] else None
    return Clip(recording.value, start, end, channel) if is_span(start, end) else BAD_TIMES


def is_lhotse(row: Row) -> bool:
    fields = row.fields or {}
    return "supervisions" in fields or str(fields.get("type")).endswith("Cut")


def lhotse_entries(rows: Iterable[Row], file: str) -> Entries:
    """Each supervision is an utterance. One that crosses the border of two cuts is listed in both."""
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
    if fault := _cut_fault(cut):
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


def _cut_fault(cut: dict[str, Any]) -> str | None:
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
