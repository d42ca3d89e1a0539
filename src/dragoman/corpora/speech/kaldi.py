"""Kaldi data folders: wav.scp, and optionally text, segments and utt2spk."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from dragoman.audio.decoding import Clip
from dragoman.corpora.problems import Unusable
from dragoman.corpora.speech.utterance import BAD_TIMES, Entries, Utterance, duplicate_id, is_span, seconds
from dragoman.errors import InputError
from dragoman.text.lines import clean, read_lines

NO_AUDIO = "a transcript whose id has no audio"


class Keyed(NamedTuple):
    value: str
    line: int


def read_keyed(path: Path, encoding: str | None) -> dict[str, Keyed]:
    """Lines of an id, then the rest, which may be empty."""
    entries: dict[str, Keyed] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if fields := line.split(maxsplit=1):
            key = clean(fields[0])
            if key in entries:
                raise duplicate_id(key, (str(path), entries[key].line), (str(path), number))
            entries[key] = Keyed("".join(fields[1:]).strip(), number)
    return entries


def kaldi_entries(folder: Path, need_text: bool, encoding: str | None) -> Entries:
    def optional(name: str) -> dict[str, Keyed]:
        return read_keyed(folder / name, encoding) if (folder / name).exists() else {}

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


def _recordings(path: Path, encoding: str | None) -> dict[str, Keyed]:
    recordings = read_keyed(path, encoding)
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


def _segment(value: str, recordings: dict[str, Keyed]) -> Clip | str:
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
