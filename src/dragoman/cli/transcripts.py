"""Where `dragoman transcribe` puts its results, and in what form."""

from __future__ import annotations

import enum
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dragoman.cli.options import json_line
from dragoman.documents.subtitles import LINE_WIDTH, Piece, check_width, pieces_of, srt, vtt
from dragoman.errors import InputError
from dragoman.output import format_of
from dragoman.storage import user_path
from dragoman.text.lines import excerpt

if TYPE_CHECKING:
    from dragoman import Transcript
    from dragoman.corpora.speech.utterance import Utterance

# The utterances for each file. None is standard output.
Outputs = dict[str | None, list["Utterance"]]

log = logging.getLogger(__name__)


class Format(enum.StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    SRT = "srt"
    VTT = "vtt"
    EAF = "eaf"
    TEXTGRID = "textgrid"


@dataclass(frozen=True)
class Writer:
    format: Format
    line_width: int

    @classmethod
    def of(
        cls, output: str | None, asked: Format | None, line_width: int | None, n_best: int | None
    ) -> Writer:
        advice = f"choose another name, or give --format; it takes {', '.join(Format)}"
        named = None if is_folder(output) else output
        chosen = asked or Format(Format.JSONL if n_best else format_of(named, list(Format), advice))
        writer = cls(chosen, LINE_WIDTH if line_width is None else line_width)
        check_width(writer.line_width)
        if n_best is not None and chosen is not Format.JSONL:
            raise InputError(f"--n-best writes JSON Lines, so it cannot go with --format {chosen}")
        if line_width is not None and not writer.writes_subtitles:
            raise InputError("--line-width is for subtitles; give --format srt or vtt")
        return writer

    @property
    def writes_subtitles(self) -> bool:
        return self.format in (Format.SRT, Format.VTT)

    @property
    def writes_tiers(self) -> bool:
        return self.format in (Format.EAF, Format.TEXTGRID)

    @property
    def is_timed(self) -> bool:
        """Such a file is for one recording."""
        return self.writes_subtitles or self.writes_tiers

    @property
    def suffix(self) -> str:
        return {Format.TEXT: ".txt", Format.TEXTGRID: ".TextGrid"}.get(self.format, f".{self.format}")

    def texts(self, results: Iterable[Transcript]) -> Iterator[str]:
        if not self.writes_subtitles:
            return map(self._line, results)
        pieces = (piece for each in results for piece in pieces_of(" " + each.text, each.words))
        # A manifest may list the segments of its recording in any order.
        return self.subtitles(sorted(pieces, key=lambda piece: piece.start))

    def subtitles(self, pieces: Iterable[Piece]) -> Iterator[str]:
        return (srt if self.format is Format.SRT else vtt)(pieces, self.line_width)

    def _line(self, result: Transcript) -> str:
        if self.format is Format.TEXT:
            return result.text + "\n"
        more = {"language": result.language} | ({"error": result.error} if result.error else {})
        more |= {} if result.transcript is None else {"transcript": result.transcript}
        return json_line(
            result, id=result.id, text=result.text, words=[each.fields() for each in result.words], **more
        )


def is_folder(output: str | None) -> bool:
    return bool(output and (output.endswith(("/", os.sep)) or user_path(output).is_dir()))


def make_room(file: str | None) -> None:
    folder = Path(file or "").parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot be made a folder: {error.strerror}", folder) from None


def outputs_in(
    output: str | None, inputs: Sequence[str], utterances: list[Utterance], writer: Writer
) -> Outputs:
    """In a folder, the files that are there already are left out."""
    by_recording: dict[Path, list[Utterance]] = {}
    for each in utterances:
        by_recording.setdefault(Path(each.clip.path), []).append(each)
    folders = [Path(os.path.abspath(user_path(each))) for each in inputs if user_path(each).is_dir()]  # noqa: PTH100
    is_new_name = output not in (None, "-") and not (Path(output).suffix or user_path(output).exists())
    wants_folder = writer.is_timed and (folders or len(by_recording) > 1)
    if output is None or not (is_folder(output) or (is_new_name and wants_folder)):
        if writer.is_timed and len(by_recording) > 1:
            kind = "subtitles" if writer.writes_subtitles else "tiers"
            raise InputError(
                f"{kind} are for one recording, but there are {len(by_recording):,}; give -o FOLDER/"
            )
        return {output: utterances}
    names = [f"{user_path(output) / name}{writer.suffix}" for name in _names([*by_recording], folders)]
    owners: dict[str, Path] = {}
    for name, recording in zip(names, by_recording, strict=True):
        if (other := owners.setdefault(name.casefold(), recording)) != recording:
            raise InputError(f"would be written for both {other} and {recording}; rename one", name)
    outputs: Outputs = {
        name: own for name, own in zip(names, by_recording.values(), strict=True) if not os.path.lexists(name)
    }
    if done := [name for name in names if name not in outputs]:
        log.warning(
            f"{len(done):,} of {len(names):,} recordings are done already, to judge by their names. "
            f"These files stay as they are: {excerpt(', '.join(done), 200)}"
        )
    return outputs


def _names(recordings: list[Path], folders: list[Path]) -> list[Path]:
    """Each one's place in the folder that holds them all, with no suffix unless two would then be alike."""
    # A folder that was named counts too, so that a new recording in it does not move the others.
    holding = [folder for folder in folders if any(each.is_relative_to(folder) for each in recordings)]
    root = os.path.commonpath([*holding, *(each.parent for each in recordings)] or [Path()])
    stems = [each.relative_to(root).with_suffix("") for each in recordings]
    counts = Counter(str(each).casefold() for each in stems)
    return [
        stem if counts[str(stem).casefold()] == 1 else each.relative_to(root)
        for stem, each in zip(stems, recordings, strict=True)
    ]
