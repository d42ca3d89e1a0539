"""Parts a corpus into the pairs to keep and those to reject, a block at a time."""

from __future__ import annotations

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from dragoman.config.schema import DataConfig
from dragoman.corpora.problems import Problems, Unusable
from dragoman.corpora.tables import TOTAL_ROW, Table
from dragoman.corpora.text.columns import Columns, Direction
from dragoman.corpora.text.corpus import Corpus
from dragoman.corpora.text.pairs import Pair
from dragoman.errors import InputError, place
from dragoman.inference.translation.translator import Translator
from dragoman.iteration import blocks, cores, ordered_map
from dragoman.output import refuse_overwriting, writing
from dragoman.tasks.judging import Judge, Texts, letters
from dragoman.tasks.setup import Findings
from dragoman.text.lines import expand
from dragoman.text.scripts import word_spans

_SAMPLE_PAIRS, _SAMPLE_BYTES, _BLOCK_PAIRS, _PAIRS_A_WORKER = 40_000, 2**23, 256, 100_000
_KINDS = {
    "misaligned": "sides that do not seem to translate each other",
    "swapped": "source and target that seem to be swapped",
    "wrong-language": "a side that seems to be in another language",
}

Languages = tuple[str | None, str | None]
WriteRows = Callable[[Iterable[Iterable[str]]], None]


class Cleaning(ExitStack):
    """The files in `out` appear when it is left without an error."""

    def __init__(self, data: DataConfig, problems: Problems, model: Translator | None, out: Path | None):
        super().__init__()
        self._problems, self._model, self._out = problems, model, out
        self._inputs = set(map(str, expand([*data.source, *data.target, *data.pairs])))
        self._dev = expand([*data.dev_source, *data.dev_target, *data.dev_pairs])
        self._counts = Counter[str]()
        self._notes: list[str] = []
        self._reject = self._table("rejected.tsv", ["place", "reason", "source", "target"])
        problems.on_drop = self._unread

    def findings(self, corpus: Corpus, check: Callable[[], Findings]) -> Findings:
        """Those of `check`, and ours."""
        self._problems.on_drop = None
        found, languages = check(), (corpus.source_lang, corpus.target_lang)
        sides = zip(("source", "target"), languages, strict=True)
        keep = self._table("kept.tsv", [f"{side} ({code})" if code else side for side, code in sides])
        for block in self._judged(corpus, languages):
            keep(pair[:2] for pair, reason in block if not reason)
            self._reject((place(pair.file, pair.line), reason, *pair[:2]) for pair, reason in block if reason)
            for pair, reason in block:
                self._counts[reason] += 1
                if kind := _KINDS.get(reason):
                    self._problems.add(kind, pair.file, pair.line, dropped=False, text=pair.text)
        kept, rejected = self._counts.pop("", 0), self._counts.total()
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self._counts.most_common())
        facts = {"Kept": f"{kept:,}", "Rejected": f"{rejected:,}" + f" ({reasons})" * bool(rejected)}
        facts["Written"] = f"to {self._out}" if self._out else "nothing; --out FOLDER writes both"
        counts = {"kept": kept, "rejected": rejected, "reasons": dict(self._counts)}
        facts = facts if rejected or self._out else {}
        return Findings(found.facts | facts, self._problems.messages(), self._notes, counts)

    def _judged(self, corpus: Corpus, languages: Languages) -> Iterator[list[tuple[Pair, str]]]:
        def translate(sources: Texts) -> Texts:
            assert self._model
            found = self._model.translate(
                sources, source_lang=languages[0], target_lang=languages[1], beam=1, protect=False
            )
            return [each.text for each in found]

        if self._model:
            translate([])  # A model for other languages is refused before the work.
        spool, draw = corpus.spool, random.Random(0)
        share = min(_SAMPLE_PAIRS / spool.count, _SAMPLE_BYTES / spool.text_bytes)
        sample = [*dict.fromkeys(pair[:2] for pair in spool if draw.random() < share)]
        draw.shuffle(sample)
        sources, targets = zip(*sample, strict=True)
        judge = Judge(sources, targets, translate if self._model else None)
        self._notes += [f"Bad pairs may have been missed: {doubt}." for doubt in judge.doubts]
        is_header = Columns(Direction(*languages), {}).later_headers(Table("", iter([])))

        def judged(block: list[Pair]) -> list[tuple[Pair, str]]:
            reasons = judge.reasons([pair.source for pair in block], [pair.target for pair in block])
            for index, pair in enumerate(block):
                # In a table, these would not be read back as pairs.
                if is_header(*pair[:2]) or TOTAL_ROW.fullmatch("\t".join(pair[:2])):
                    reasons[index] = "header or total"
                elif _is_copy(pair) and (languages[0] != languages[1] or not languages[0]):
                    reasons[index] = "untranslated"
            return list(zip(block, reasons, strict=True))

        workers = 0 if self._model else min(cores(), spool.count // _PAIRS_A_WORKER)
        return ordered_map(judged, blocks(spool, _BLOCK_PAIRS), workers)

    def _unread(self, row: Unusable) -> None:
        if row.file in self._inputs:
            self._counts[row.kind] += 1
            self._reject([(place(row.file, row.line), row.kind, row.text, "")])

    def _table(self, name: str, header: list[str]) -> WriteRows:
        if not self._out:
            return lambda rows: None
        try:
            self._out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot be made a folder: {error.strerror}", self._out) from None
        refuse_overwriting(self._out / name, [*self._inputs, *self._dev])
        write = self.enter_context(writing(self._out / name))
        write(_line(header))
        return lambda rows: write("".join(map(_line, rows)))


def _line(cells: Iterable[str]) -> str:
    """A space keeps a spreadsheet from taking a cell for a formula, and our readers trim it."""
    safe = (f" {cell}" if cell.startswith(("=", "+", "-", "@")) else cell for cell in cells)
    quoted = ('"' + cell.replace('"', '""') + '"' if re.search('["\t\r\n]', cell) else cell for cell in safe)
    return "\t".join(quoted) + "\n"


def _is_copy(pair: Pair) -> bool:
    """A name, or a word or two, is often the same in both languages."""
    return (text := letters(pair.source)) == letters(pair.target) and len(list(word_spans(text))) > 2
