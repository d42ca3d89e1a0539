"""One reading of the user's files: training and development pairs, and what is wrong with them."""

import hashlib
import json
import logging
import stat
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from dragoman.config.schema import DataConfig
from dragoman.corpora.problems import Problems
from dragoman.corpora.text.directions import directions_of
from dragoman.corpora.text.pairs import Pair, ParallelText
from dragoman.errors import InputError
from dragoman.iteration import blocks, spread
from dragoman.storage import TOKEN_STORE, read_bytes, write_file
from dragoman.text.languages import Languages, described, language_of_file, same_language, standard
from dragoman.text.lines import clean, expand, read_lines

_MOST_HELD_OUT = 1000
_NOTES = f"{TOKEN_STORE}/corpus.json"
_NOTES_BYTES = 2**30
_FILE_KEYS = ("source", "target", "pairs", "text", "dev_source", "dev_target", "dev_pairs", "dev_text")

log = logging.getLogger(__name__)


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
    named = list(map(language_of_file, expand([*config.source, *config.target])))
    for file in filter(Path.is_file, expand(config.pairs)):
        with suppress(InputError):
            text = ParallelText(pairs=[str(file)], encoding=config.encoding, columns=config.columns)
            next(iter(text), None)
            named += [text.source_lang, text.target_lang]
    return list(filter(None, named))


class Spool:
    """Cleaned pairs in a temporary file: a pipe can be read only once, and memory cannot hold a corpus."""

    def __init__(self, parts: Iterable[Iterable[Pair]], folder: Path | None, unit: str):
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.count = 0
        self.part_counts, self.part_bytes = Counter[int](), Counter[int]()
        self.direction_of_part = Counter[int]()  # known only once all have been read
        content, places = hashlib.sha256(), hashlib.sha256()
        for part, block in ((part, block) for part, pairs in enumerate(parts) for block in blocks(pairs)):
            text = "".join(f"{pair.source}\n{pair.target}\n" for pair in block).encode()
            record = json.dumps([part, [pair[:4] for pair in block]]).encode() + b"\n"
            content.update(text)
            places.update(record)
            self._file.write(record)
            self.count += len(block)
            self.part_counts[part] += len(block)
            self.part_bytes[part] += len(text)
        self._size = self._file.tell()
        self.identity = f"{self.count:,} {unit}s with checksum {content.hexdigest()[:16]}"
        self.identity_with_places = places.hexdigest()

    def __iter__(self) -> Iterator[Pair]:
        return (pair for record in self.records() for pair in self.pairs_of(record))

    def pairs_of(self, record: bytes) -> Iterator[Pair]:
        part, rows = json.loads(record)
        direction = self.direction_of_part[part]
        return (Pair(source, target, file, line, direction) for source, target, file, line in rows)

    def by_direction(self, by_part: Counter[int]) -> Counter[int]:
        totals = Counter[int]()
        for part, amount in by_part.items():
            totals[self.direction_of_part[part]] += amount
        return totals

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

    def pick(self, indices: Mapping[int, Collection[int]]) -> list[Pair]:
        """By direction, and by place within it."""
        places = {direction: count() for direction in indices}
        wanted = (pair for pair in self if pair.direction in indices)
        return [pair for pair in wanted if next(places[pair.direction]) in indices[pair.direction]]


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
        # With several directions, these are only what the user gave.
        self.source_lang, self.target_lang = config.source_lang, config.target_lang
        self._config, self._most_dev_pairs = config, most_dev_pairs
        self._encoding, self._scratch = config.encoding, folder
        self._spool: Spool | None = None
        self._left_out: Collection[tuple[str, str]] = ()
        self._opposites: dict[int, int] = {}  # of each direction, if all pairs are also read backwards
        self._stamp = stamp_of(config, most_dev_pairs)
        if folder and (notes := recall(folder, self._stamp, config, rank)):
            self.identity, self.places = notes.identity, notes.places
            self.dev, self.dev_count = notes.dev, notes.dev_count
            self.source_lang, self.target_lang = notes.languages
            self.directions = notes.directions
        else:
            self._read_all()

    @property
    def is_multilingual(self) -> bool:
        return len(self.directions) > 1

    @property
    def text_bytes(self) -> Counter[int]:
        """Of both sides, by direction."""
        sizes = self.spool.by_direction(self.spool.part_bytes)
        return sizes + Counter(
            {opposite: sizes[direction] for direction, opposite in self._opposites.items()}
        )

    @property
    def spool(self) -> Spool:
        return self._spool or self._read_all()

    def training_pairs(self, records: Iterable[bytes] | None = None) -> Iterator[Pair]:
        """All of them, or those in some of the spool's records."""
        pairs = (pair for record in records or self.spool.records() for pair in self.spool.pairs_of(record))
        kept = (pair for pair in pairs if pair[:2] not in self._left_out)
        return (
            (each for pair in kept for each in (pair, self._backwards(pair)))
            if self._config.both_directions
            else kept
        )

    def remember(self, folder: Path) -> None:
        if self._spool:
            asked, found = ((each.source_lang, each.target_lang) for each in (self._config, self))
            notes = Notes(
                stamp=self._stamp,
                asked=asked,
                languages=found,
                directions=self.directions,
                identity=self.identity,
                places=self.places,
                dev=self.dev,
                dev_count=self.dev_count,
            )
            write_file(folder / _NOTES, notes.model_dump_json().encode())

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def _backwards(self, pair: Pair) -> Pair:
        return Pair(pair.target, pair.source, pair.file, pair.line, self._opposites[pair.direction])

    def _read_all(self) -> Spool:
        config = self._config
        spool, found = self._read(config.source, config.target, config.pairs, config.text, [])
        self._spool, self.directions = spool, [*dict.fromkeys(found)]
        spool.direction_of_part.update(dict(enumerate(map(self.directions.index, found))))
        self.identity, self.places = {"training data": spool.identity}, spool.identity_with_places
        if config.both_directions:
            self._add_opposites()
        elif opposed := [
            each for each in self.directions if each[::-1] in self.directions and len({*each}) > 1
        ]:
            log.info(
                f"The files go both ways, {described(*opposed)}. If not, --source and --target are swapped."
            )
        if self.is_multilingual:
            counts = spool.by_direction(spool.part_counts)
            parts = (f"{described(each)}: {counts[index]:,}" for index, each in enumerate(self.directions))
            self.identity["training data"] += f" ({', '.join(parts)})"
        else:
            self.source_lang, self.target_lang = found[0]

        most, self.dev, self.dev_count = max(1, self._most_dev_pairs // len(self.directions)), [], 0
        self.identity["development data"] = "held out of the training data"
        if not self.held_out:
            self._read_dev(most)
        self._mirror_dev()
        if lacking := sorted(set(spool.direction_of_part.values()) - {pair.direction for pair in self.dev}):
            if not self.held_out:
                names = described(*(self.directions[each] for each in lacking))
                log.warning(f"There are no development files for {names}, so some pairs are held out.")
            self._hold_out(lacking, most)
            self._mirror_dev()
        return spool

    def _read(
        self,
        source: Sequence[str],
        target: Sequence[str],
        pairs: Sequence[str],
        lines: Sequence[str],
        trained: Sequence[Languages] | None,
    ) -> tuple[Spool, list[Languages]]:
        """With the direction of each part. Unless `trained` is None, they may differ."""
        if lines:
            language = self.target_lang or self.source_lang or language_of_file(expand(lines)[0])
            spool = Spool([plain_text(lines, self._encoding)], self._scratch, self.unit)
            return spool, [(self.source_lang, language)]
        text = ParallelText(
            source,
            target,
            pairs,
            source_lang=self.source_lang,
            target_lang=self.target_lang,
            encoding=self._encoding,
            columns=self._config.columns,
            problems=self.problems,
            earlier=trained,
        )
        spool = Spool(text.parts(), self._scratch, self.unit)
        if trained is None:
            return spool, [(text.source_lang, text.target_lang)]
        # Files that name no language go the way that those of training were read.
        forward = [
            each for index, each in enumerate(trained) if index in self.spool.direction_of_part.values()
        ]
        named = [
            (file, forward[0] if len(forward) == 1 and each == (None, None) else each)
            for file, each in text.named
        ]
        return spool, directions_of(named, trained)

    def _read_dev(self, most: int) -> None:
        config, trained = self._config, self.directions if self.is_multilingual else None
        dev, found = self._read(
            config.dev_source, config.dev_target, config.dev_pairs, config.dev_text, trained
        )
        with closing(dev):
            if trained:
                dev.direction_of_part.update(dict(enumerate(map(trained.index, found))))
            else:
                self.directions, (self.source_lang, self.target_lang) = found, found[0]
            self.identity["development data"] = dev.identity
            counts = dev.by_direction(dev.part_counts)
            self.dev = dev.pick({direction: spread(each, most) for direction, each in counts.items()})
            self.dev_count = dev.count
            self._note_overlap(dev)

    def _add_opposites(self) -> None:
        for index, (source, target) in enumerate(list(self.directions)):
            if not (source and target) or same_language(source, target):
                raise InputError(
                    f"--both-directions needs two languages, but the data is {described((source, target))}; "
                    "give --source-lang and --target-lang"
                )
            self.directions[index] = source, target = standard(source), standard(target)
            if (target, source) not in self.directions:
                self.directions.append((target, source))
        self._opposites = dict(enumerate(self.directions.index(each[::-1]) for each in self.directions))

    def _mirror_dev(self) -> None:
        """With both directions, one that has no development pairs takes those of its opposite."""
        present = {pair.direction for pair in self.dev}
        backwards = map(self._backwards, self.dev if self._opposites else ())
        mirrored = [pair for pair in backwards if pair.direction not in present]
        self.dev, self.dev_count = self.dev + mirrored, self.dev_count + len(mirrored)

    def _hold_out(self, directions: list[int], most: int) -> None:
        """Take out a few pairs of each, and every copy of them, so that the development score is honest."""
        counts, sizes, indices = self.spool.by_direction(self.spool.part_counts), {}, {}
        for direction in directions:
            total = counts[direction]
            sizes[direction] = size = min(most, _MOST_HELD_OUT, max(1, total // 50, min(total // 10, 100)))
            indices[direction] = set(np.random.default_rng(0).choice(total, size, replace=False).tolist())
        chosen, held = self.spool.pick(indices), list[Pair]()
        candidates = {(pair.direction, pair[:2]): pair for pair in chosen}
        copies = Counter(key for pair in self.spool if (key := (pair.direction, pair[:2])) in candidates)
        removed = Counter[int]()
        # A pair that is repeated often is one that training should see: take the rarest first.
        for (direction, text), number in sorted(copies.items(), key=lambda item: item[1]):
            is_enough = removed[direction] and removed[direction] + number > 2 * sizes[direction]
            if not (is_enough or number == counts[direction]):
                held.append(candidates[direction, text])
                removed[direction] += number
        if few := [pair for pair in chosen if not removed[pair.direction]]:
            raise InputError(f"one {self.unit} is too few to both train and validate on", few[0].file)
        self.dev, self.dev_count = self.dev + held, self.dev_count + len(held)
        self._left_out = {text for pair in held for text in self._guises(pair)}

    def _guises(self, pair: Pair) -> list[tuple[str, str]]:
        """To a model of several directions, a pair that is written backwards is no stranger."""
        return [pair[:2], (pair.target, pair.source)][: 1 + self.is_multilingual]

    def _note_overlap(self, dev: Spool) -> None:
        hashes = {hash(pair[:2]) for pair in dev}
        shared = hashes.intersection(hash(text) for pair in self.spool for text in self._guises(pair))
        for pair in dev:
            if hash(pair[:2]) in shared:
                kind = (
                    f"a development {self.unit} that is also in the training data, which flatters the score"
                )
                self.problems.add(kind, pair.file, pair.line, dropped=False, text=pair.text)


class Notes(BaseModel):
    stamp: str | None
    asked: Languages
    languages: Languages
    directions: list[Languages]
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
        ascii((marks, config.encoding, most_dev_pairs, config.both_directions, *config.column)).encode()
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
