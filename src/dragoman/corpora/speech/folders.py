"""Audio files with .txt files beside them, and LibriSpeech's folders."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from dragoman.audio.decoding import Clip
from dragoman.corpora.problems import Unusable
from dragoman.corpora.speech.kaldi import read_keyed
from dragoman.corpora.speech.paths import absolute, has_audio_suffix
from dragoman.corpora.speech.utterance import DerivedId, Entries, Utterance
from dragoman.errors import InputError
from dragoman.text.lines import clean, one_line, read_lines


def file_entry(path: Path, name: str, need_text: bool, encoding: str | None) -> Utterance | Unusable:
    """One audio file, with `name` as its id."""
    text = None
    if need_text:
        beside = (path.with_suffix(".txt"), path.with_name(f"{path.name}.txt"))
        transcript = next(filter(os.path.isfile, beside), None)
        if transcript is None:
            return Unusable("audio with no .txt file beside it, and no manifest", str(path), None)
        text = clean(one_line("\n".join(read_lines(transcript, encoding))))
    return Utterance(DerivedId(clean(name)), Clip(absolute(path)), text, str(path), None)


def folder_entries(root: Path, need_text: bool, encoding: str | None) -> Entries:
    for folder, names in _walk(root):
        audio = [folder / name for name in names if has_audio_suffix(name)]
        by_stem = {path.stem: path for path in reversed(audio)}
        listed = set()
        for chapter in (folder / name for name in names if name.endswith(".trans.txt")):
            for key, (text, line) in read_keyed(chapter, encoding).items():
                listed.add(key)
                clip = Clip(absolute(by_stem.get(key, folder / f"{key}.flac")))
                yield Utterance(key, clip, clean(text), str(chapter), line, key.partition("-")[0])
        for path in audio:
            if path.stem not in listed:
                yield file_entry(path, path.relative_to(root).with_suffix("").as_posix(), need_text, encoding)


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
