"""One reading of the user's files: training and development pairs, and what is wrong with them."""

import hashlib
import json
import stat
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from dragoman.config.schema import DataConfig
from dragoman.corpora.problems import Problems
from dragoman.corpora.text.pairs import Pair, ParallelText
from dragoman.errors import InputError
from dragoman.iteration import blocks, spread
from dragoman.storage import TOKEN_STORE, read_bytes, write_file
from dragoman.text.languages import language_of_file
from dragoman.text.lines import clean, expand, read_lines

_MOST_HELD_OUT = 1000
_NOTES = f"{TOKEN_STORE}/corpus.json"
_NOTES_BYTES = 2**30
_FILE_KEYS = ("source", "target", "pairs", "text", "dev_source", "dev_target", "dev_pairs", "dev_text")


def plain_text(patterns: Sequence[str], encoding: str | None) -> Iterator[Pair]:
    """Each line that is not blank, as the target of a pair with no source."""
    for file in expand(patterns):
        lines = enumerate(map(clean, read_lines(file, encoding)), start=1)
        pairs = (Pair("", text, str(file), number) for number, text in lines if text)
        if not (first := next(pairs, None)):
            raise InputError("there is no text in this file", file)
        yield first
        yield from pairs


def named_languages(config: DataConfig) -> list[str]:
    """Those that the training files name by themselves, if they leave no choice. A pipe is not read."""
    if config.text:
        return list(filter(None, [language_of_file(expand(config.text)[0])]))
    tables = [str(file) for file in expand(config.pairs)[:1] if file.is_file()]
    with suppress(InputError):
        text = ParallelText(
            config.source, config.target, tables, encoding=config.encoding, columns=config.columns
        )
        if not config.source:
            next(iter(text), None)
        return list(filter(None, [text.source_lang, text.target_lang]))
    return []


class Spool:
    """Cleaned pairs in a temporary file: a pipe can be read only once, and memory cannot hold a corpus."""

    def __init__(self, pairs: Iterable[Pair], folder: Path | None, unit: str):
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.count = self.text_bytes = 0
        content, places = hashlib.sha256(), hashlib.sha256()
        for block in blocks(pairs):
            text = "".join(f"{pair.source}\n{pair.target}\n" for pair in block).encode()
            record = json.dumps(block).encode() + b"\n"
            content.update(text)
            places.update(record)
            self._file.write(record)
            self.count += len(block)
            self.text_bytes += len(text)
        self._size = self._file.tell()
        self.identity = f"{self.count:,} {unit}s with checksum {content.hexdigest()[:16]}"
        self.identity_with_places = places.hexdigest()

    def __iter__(self) -> Iterator[Pair]:
        return (pair for record in self.records() for pair in self.pairs_of(record))

    @staticmethod
    def pairs_of(record: bytes) -> Iterator[Pair]:
        return map(Pair._make, json.loads(record))

    def records(self) -> Iterator[bytes]:
        """Each holds a block of pairs."""
        offset = 0
        # Each pass keeps its own offset, so that two can run side by side.
        while offset < self._size:
            self._file.seek(offset)
            record = self._file.readline()
            offset += len(record)
            yield record

    def close(self) -> None:
        self._file.close()

    def pick(self, indices: Collection[int]) -> list[Pair]:
        return [pair for index, pair in enumerate(self) if index in indices]


class Corpus:
    """Files that have not changed since the run last read them are read only if their text is needed."""

    def __init__(
        self, config: DataConfig, most_dev_pairs: int, folder: Path | None, problems: Problems, rank: int = 0
    ):
        """Only the process of `rank` 0 reads the files. The others take its notes from the run's `folder`."""
        self.problems = problems
        self.has_source = not config.text
        self.unit = "pair" if self.has_source else "line"
        self.held_out = not (config.dev_source or config.dev_target or config.dev_pairs or config.dev_text)
        self.source_lang, self.target_lang = config.source_lang, config.target_lang
        self._config, self._most_dev_pairs = config, most_dev_pairs
        self._encoding, self._scratch = config.encoding, folder
        self._spool: Spool | None = None
        self._left_out: Collection[tuple[str, str]] = ()
        self._stamp = stamp_of(config, most_dev_pairs)
        if folder and (notes := recall(folder, self._stamp, config, rank)):
            self.identity, self.places = notes.identity, notes.places
            self.dev, self.dev_count = notes.dev, notes.dev_count
            self.source_lang, self.target_lang = notes.languages
        else:
            self._read_all()

    @property
    def spool(self) -> Spool:
        return self._spool or self._read_all()

    def training_pairs(self, records: Iterable[bytes] | None = None) -> Iterator[Pair]:
        """All of them, or those in some of the spool's records."""
        pairs = (pair for record in records or self.spool.records() for pair in Spool.pairs_of(record))
        return (pair for pair in pairs if pair[:2] not in self._left_out)

    def remember(self, folder: Path) -> None:
        if self._spool:
            asked, found = ((each.source_lang, each.target_lang) for each in (self._config, self))
            notes = Notes(
                stamp=self._stamp,
                asked=asked,
                languages=found,
                identity=self.identity,
                places=self.places,
                dev=self.dev,
                dev_count=self.dev_count,
            )
            write_file(folder / _NOTES, notes.model_dump_json().encode())

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def _read_all(self) -> Spool:
        config = self._config
        self._spool = spool = self._read(config.source, config.target, config.pairs, config.text)
        self.identity, self.places = {"training data": spool.identity}, spool.identity_with_places
        if self.held_out:
            self.identity["development data"] = "held out of the training data"
            self._hold_out(self._most_dev_pairs)
        else:
            files = (config.dev_source, config.dev_target, config.dev_pairs, config.dev_text)
            with closing(self._read(*files)) as dev:
                self.identity["development data"] = dev.identity
                self.dev, self.dev_count = dev.pick(spread(dev.count, self._most_dev_pairs)), dev.count
                self._note_overlap(dev)
        return spool

    def _read(
        self, source: Sequence[str], target: Sequence[str], pairs: Sequence[str], lines: Sequence[str]
    ) -> Spool:
        if lines:
            self.target_lang = self.target_lang or self.source_lang or language_of_file(expand(lines)[0])
            return Spool(plain_text(lines, self._encoding), self._scratch, self.unit)
        text = ParallelText(
            source,
            target,
            pairs,
            source_lang=self.source_lang,
            target_lang=self.target_lang,
            encoding=self._encoding,
            columns=self._config.columns,
            problems=self.problems,
        )
        spool = Spool(text, self._scratch, self.unit)
        self.source_lang, self.target_lang = text.source_lang, text.target_lang
        return spool

    def _hold_out(self, most: int) -> None:
        """Take out a few pairs, and every copy of them, so that the development score is honest."""
        count = self.spool.count
        size = min(most, _MOST_HELD_OUT, max(1, count // 50, min(count // 10, 100)))
        chosen = self.spool.pick(set(np.random.default_rng(0).choice(count, size, replace=False).tolist()))
        candidates = {pair[:2]: pair for pair in chosen}
        copies = Counter(pair[:2] for pair in self.spool if pair[:2] in candidates)
        # A pair that is repeated often is one that training should see: take the rarest first.
        self.dev, removed = [], 0
        for text, number in sorted(copies.items(), key=lambda item: item[1]):
            if (self.dev and removed + number > 2 * size) or number == count:
                break
            self.dev.append(candidates[text])
            removed += number
        if not self.dev:
            raise InputError(f"one {self.unit} is too few to both train and validate on", chosen[0].file)
        self.dev_count, self._left_out = len(self.dev), {pair[:2] for pair in self.dev}

    def _note_overlap(self, dev: Spool) -> None:
        hashes = {hash(pair[:2]) for pair in dev}
        shared = hashes.intersection(hash(pair[:2]) for pair in self.spool)
        for pair in dev:
            if hash(pair[:2]) in shared:
                kind = (
                    f"a development {self.unit} that is also in the training data, which flatters the score"
                )
                self.problems.add(kind, pair.file, pair.line, dropped=False, text=pair.text)


Languages = tuple[str | None, str | None]


class Notes(BaseModel):
    stamp: str | None
    asked: Languages
    languages: Languages
    identity: dict[str, str]
    places: str
    dev: list[Pair]
    dev_count: int


def stamp_of(config: DataConfig, most_dev_pairs: int) -> str | None:
    """Changes whenever a file does. None if there is no telling, as with a pipe."""
    try:
        found = [[(str(path), path.stat()) for path in expand(getattr(config, key))] for key in _FILE_KEYS]
    except (InputError, OSError):
        return None
    if not all(stat.S_ISREG(status.st_mode) for files in found for _, status in files):
        return None
    marks = [
        [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in files] for files in found
    ]
    return hashlib.sha256(
        ascii((marks, config.encoding, most_dev_pairs, *config.column)).encode()
    ).hexdigest()


def recall(run: Path, stamp: str | None, config: DataConfig, rank: int) -> Notes | None:
    try:
        notes = Notes.model_validate_json(read_bytes(run / _NOTES, _NOTES_BYTES))
    except (InputError, ValidationError):
        notes = None
    if rank:
        # The leader has just written them, perhaps from files that only it can read.
        if not notes:
            raise InputError("every machine must see this run's folder, but one cannot", run)
        return notes
    asked = (config.source_lang, config.target_lang)
    is_current = notes and stamp and notes.stamp == stamp and asked in (notes.asked, notes.languages)
    return notes if is_current else None
