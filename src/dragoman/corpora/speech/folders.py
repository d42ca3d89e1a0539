"""Recordings whose transcripts are files beside them: plain text, subtitles, ELAN files or TextGrids."""

# ruff: noqa: PTH113

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from dragoman.audio.decoding import Clip
from dragoman.corpora.problems import Unusable
from dragoman.corpora.speech.annotations import (
    SUBTITLE_SUFFIXES,
    TIER_SUFFIXES,
    AnnotatedFile,
    annotated_entries,
    is_annotated,
)
from dragoman.corpora.speech.layouts import chapter_entries
from dragoman.corpora.speech.utterance import DerivedId, Entries, Utterance, absolute
from dragoman.errors import InputError
from dragoman.text.lines import clean, one_line, read_lines, uncompressed_name

_AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".w64", ".rf64", ".flac", ".mp3", ".mp2", ".mpga", ".ogg", ".oga", ".opus", ".sph"),
    *(".nist", ".aif", ".aiff", ".aifc", ".au", ".caf", ".m4a", ".m4b", ".aac", ".ac3", ".amr", ".wma"),
    *(".wv", ".ape", ".mka", ".weba", ".webm", ".mp4", ".m4v", ".mkv", ".mov", ".avi", ".3gp", ".flv"),
    *(".mpg", ".mpeg", ".wmv", ".ts", ".mts", ".m2ts", ".vob", ".ogv"),
)
_TABLE_SUFFIXES = (".tsv", ".csv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
_MOST_NAMED = 10


def has_audio_suffix(name: str) -> bool:
    return name.lower().endswith(_AUDIO_SUFFIXES)


def is_text(path: Path) -> bool:
    try:
        next(read_lines(path), None)
    except InputError:
        return False
    return True


def namesakes(path: Path) -> list[Path]:
    """The recordings beside an annotated file that have its name, sound before video."""
    endings = (each for suffix in ("", *_AUDIO_SUFFIXES) for each in (suffix, suffix.upper()))
    found = (path.with_name(path.stem + ending) for ending in endings)
    return [each for each in found if has_audio_suffix(each.name) and os.path.isfile(each)]


def annotations_beside(
    audio: Path, suffixes: Sequence[str] = TIER_SUFFIXES + SUBTITLE_SUFFIXES
) -> list[Path]:
    found = (next(filter(os.path.isfile, _beside(audio, suffix)), None) for suffix in suffixes)
    return [each for each in found if each]


@dataclass(frozen=True)
class Sidecars:
    """How to find what goes with a recording. `roles` are those to read: text, translation, or none."""

    columns: Mapping[str, str]
    roles: Sequence[str]
    encoding: str | None

    def possible(self, audio: Path) -> list[Path]:
        suffixes = [
            *filter(None, map(self._suffix, ("text", "translation"))),
            *TIER_SUFFIXES,
            *SUBTITLE_SUFFIXES,
        ]
        return [path for suffix in suffixes for path in _beside(audio, suffix)]

    def of_files(self, paths: Iterable[Path]) -> Entries:
        for path in paths:
            yield from self._entries(path, path.stem, self._annotated(annotations_beside(path), [path]))

    def of_annotated(self, path: Path) -> Entries:
        return self._tiers(AnnotatedFile(path, self.encoding, namesakes(path)))

    def of_folder(self, root: Path) -> Entries:
        folders = [(folder, names, self._recordings(folder, names)) for folder, names in _walk(root)]
        by_stem = defaultdict(list)
        for path in (path for *_, recordings in folders for path in recordings):
            by_stem[path.stem].append(path)
        # A project may keep its annotations in one folder, and its recordings in another.
        annotated = defaultdict[Path | None, list[AnnotatedFile]](list)
        for path in (folder / name for folder, names, _ in folders for name in filter(is_annotated, names)):
            alike = by_stem[path.stem]
            nearby = namesakes(path) or (alike if len(alike) == 1 else [])
            if nearby or path.suffix.lower() in TIER_SUFFIXES:
                for file in self._annotated([path], nearby):
                    annotated[file.recording].append(file)
        # A video and the sound that was taken from it are one recording.
        covered = {path.with_suffix("") for path in annotated if path}
        for folder, names, recordings in folders:
            listed, stems = set(), {path.stem: path for path in reversed(recordings)}
            reads_chapters = not self.roles or self._suffix("text") == ".txt"
            for chapter in (name for name in names if reads_chapters and name.endswith(".trans.txt")):
                for entry in chapter_entries(folder / chapter, stems, self.encoding):
                    listed.add(entry.id)
                    yield entry
            for path in recordings:
                own, name = annotated.pop(Path(absolute(path)), []), path.relative_to(root).with_suffix("")
                is_twin = not own and Path(absolute(path)).with_suffix("") in covered
                if path.stem not in listed and not is_twin:
                    yield from self._entries(path, name.as_posix(), own)
        for recording, files in annotated.items():
            for file in [_only(files)] if recording else files:
                yield from self._tiers(file)

    def _recordings(self, folder: Path, names: list[str]) -> list[Path]:
        if suffix := self.columns.get("audio"):
            return [folder / name for name in names if name.lower().endswith(suffix.lstrip("*").lower())]
        audio = (folder / name for name in names if has_audio_suffix(name))
        # TypeScript has the suffixes of MPEG-TS.
        return [path for path in audio if not (path.suffix in (".ts", ".mts") and is_text(path))]

    def _annotated(self, paths: list[Path], nearby: list[Path]) -> list[AnnotatedFile]:
        """Those that may hold what is wanted. None is opened where plain text would come before it."""
        name = self.columns.get("text")
        if (
            not (self.roles or name)
            or (nearby and self._found(nearby[0], "text"))
            or (name or "").startswith((".", "*."))
        ):
            return []
        suffixes = TIER_SUFFIXES if name else TIER_SUFFIXES + SUBTITLE_SUFFIXES
        return [
            AnnotatedFile(each, self.encoding, nearby) for each in paths if each.suffix.lower() in suffixes
        ]

    def _entries(self, audio: Path, name: str, annotated: list[AnnotatedFile]) -> Entries:
        files = {role: self._found(audio, role) for role in self.roles}
        text, translation = files.get("text"), files.get("translation")
        if text and is_annotated(text.name):
            yield from self._tiers(AnnotatedFile(text, self.encoding, [audio]))
        elif annotated and not text:
            yield from self._tiers(_only(annotated))
        elif translation and is_annotated(translation.name):
            entries = annotated_entries(AnnotatedFile(translation, self.encoding, [audio]), {}, ["text"])
            for each in entries:
                yield each._replace(text=None, translation=each.text) if isinstance(each, Utterance) else each
        elif missing := self._missing(text, translation):
            yield Unusable(
                f"audio with no {self._suffix(missing)} file beside it, and no manifest", str(audio), None
            )
        else:
            spoken, target = (self._read(each) if each else None for each in (text, translation))
            yield Utterance(
                DerivedId(clean(name)), Clip(absolute(audio)), spoken, str(audio), None, None, target
            )

    def _missing(self, text: Path | None, translation: Path | None) -> str | None:
        if "translation" in self.roles and "translation" in self.columns:
            return None if translation else "translation"
        return "text" if self.roles and not text else None

    def _tiers(self, file: AnnotatedFile) -> Entries:
        names = {role: name for role, name in self.columns.items() if not is_annotated(name)}
        other = file.recording and "translation" in self.roles and self._found(file.recording, "translation")
        if (
            file.recording
            and not other
            and is_annotated(self.columns.get("translation", ""))
            and self.roles[1:]
        ):
            cause = f"audio with no {self._suffix('translation')} file beside it"
            return iter([Unusable(cause, str(file.recording), None)])
        if other and not is_annotated(other.name):
            raise InputError(f"has no times, so it cannot translate the segments of {file.path.name}", other)
        return annotated_entries(
            file, names, self.roles, AnnotatedFile(other, self.encoding) if other else None
        )

    def _read(self, path: Path) -> str:
        return clean(one_line("\n".join(read_lines(path, self.encoding))))

    def _suffix(self, role: str) -> str | None:
        suffix = self.columns.get(role, ".txt" if role == "text" else "").lstrip("*")
        return f".{suffix}" if suffix[:1].isalnum() else suffix or None

    def _found(self, audio: Path, role: str) -> Path | None:
        suffix = self._suffix(role)
        return next(filter(os.path.isfile, _beside(audio, suffix)), None) if suffix else None


def _beside(audio: Path, suffix: str) -> list[Path]:
    endings = dict.fromkeys((suffix, suffix.upper(), suffix.replace("textgrid", "TextGrid")))
    return [audio.parent / f"{name}{ending}" for name in (audio.stem, audio.name) for ending in endings]


def _only(files: list[AnnotatedFile]) -> AnnotatedFile:
    if len(files) > 1:
        cause = f"annotates the same recording as {files[0].path}; name one kind of file by a glob"
        raise InputError(f"{cause}, such as '*{files[0].path.suffix}'", files[1].path)
    return files[0]


def advice(root: Path) -> str:
    """For a folder that cannot be read as it is: the tables in it, and the files beside its audio."""
    tables, suffixes = [], Counter[str]()
    for folder, names in _walk(root):
        stems = {name.partition(".")[0] for name in names if has_audio_suffix(name)}
        for name in filterfalse(has_audio_suffix, names):
            stem, dot, rest = name.partition(".")
            if stem in stems:
                suffixes[dot + rest] += 1
            elif uncompressed_name(name).suffix.lower() in _TABLE_SUFFIXES or name == "wav.scp":
                tables.append(str(folder / name))
    sentences = ""
    if tables:
        more = f" and {len(tables) - _MOST_NAMED:,} more" if len(tables) > _MOST_NAMED else ""
        sentences += (
            f". Name one of its tables, or several by a glob: {', '.join(tables[:_MOST_NAMED])}{more}"
        )
    if beside := ", ".join(suffix for suffix, _ in suffixes.most_common(_MOST_NAMED)):
        sentences += f". Beside the audio are {beside} files; choose with --column text=SUFFIX"
    return sentences


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, in order, with its files. Links are followed, and hidden names left out."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot be read: {error.strerror}", error.filename)

    seen = set()
    for folder, inner, names in os.walk(root, onerror=refuse, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen
        seen.add(real)
        inner[:] = sorted(name for name in inner if is_new and not name.startswith("."))
        if is_new:
            yield Path(folder), sorted(name for name in names if not name.startswith("."))
