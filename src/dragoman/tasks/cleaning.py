"""Parts a corpus into the pairs to keep and those to reject, a block at a time."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from dragoman.config.schema import DataConfig
from dragoman.corpora.problems import Problems, Unusable
from dragoman.corpora.tables import TOTAL_ROW, Table, tsv_line
from dragoman.corpora.text.columns import Columns
from dragoman.corpora.text.corpus import Corpus, Spool
from dragoman.corpora.text.directions import Direction
from dragoman.corpora.text.pairs import Pair
from dragoman.errors import InputError, place
from dragoman.inference.translation.translator import Translator
from dragoman.iteration import blocks, cores, ordered_map
from dragoman.output import refuse_overwriting, writing
from dragoman.tasks.judging import Judge, Translate, letters
from dragoman.tasks.setup import Findings
from dragoman.text.languages import Languages, described
from dragoman.text.lines import expand
from dragoman.text.scripts import word_spans

_SAMPLE_PAIRS, _SAMPLE_BYTES, _BLOCK_PAIRS, _PAIRS_A_WORKER = 40_000, 2**23, 256, 100_000
_KINDS = {
    "misaligned": "sides that do not seem to translate each other",
    "swapped": "source and target that seem to be swapped",
    "wrong-language": "a side that seems to be in another language",
}

WriteRows = Callable[[Iterable[Iterable[str]]], None]


class Cleaning(ExitStack):
    """The files in `out` appear when it is left without an error."""

    def __init__(self, data: DataConfig, problems: Problems, model: Translator | None, out: Path | None):
        super().__init__()
        self._problems, self._model, self._out = problems, model, out
        self._inputs = set(map(str, expand([*data.source, *data.target, *data.pairs])))
        self._dev = expand([*data.dev_source, *data.dev_target, *data.dev_pairs])
        self._counts = Counter[str]()
        self._notes, self._written = list[str](), list[str]()
        self._reject = self._table("rejected.tsv", ["place", "reason", "source", "target"])
        problems.on_drop = self._unread

    def findings(self, corpus: Corpus, check: Callable[[], Findings]) -> Findings:
        """Those of `check`, and ours."""
        self._problems.on_drop = None
        directions = {each: corpus.directions[each] for each in corpus.spool.direction_of_part.values()}
        # A model for other languages is refused before the work.
        translators = {each: self._translator(*languages) for each, languages in directions.items()}
        found = check()
        for direction, languages in directions.items():
            # A table has one pair of languages.
            name = "kept.{}-{}.tsv".format(*languages) if len(directions) > 1 else "kept.tsv"
            sides = zip(("source", "target"), languages, strict=True)
            keep = self._table(name, [f"{side} ({code})" if code else side for side, code in sides])
            for block in self._judged(corpus.spool, direction, languages, translators[direction]):
                keep(pair[:2] for pair, reason in block if not reason)
                self._reject((place(pair.file, pair.line), why, *pair[:2]) for pair, why in block if why)
                for pair, reason in block:
                    self._counts[reason] += 1
                    if kind := _KINDS.get(reason):
                        self._problems.add(kind, pair.file, pair.line, dropped=False, text=pair.text)
        if self._out and any(each[::-1] in {*directions.values()} - {each} for each in directions.values()):
            self._notes.append(
                "Tables of the same two languages are read one way; train with --both-directions."
            )
        earlier = {*map(str, self._out.glob("kept*.tsv"))} - {*self._written} if self._out else ()
        self._notes += [f"{name} is not from this check, and was left as it is." for name in sorted(earlier)]
        kept, rejected = self._counts.pop("", 0), self._counts.total()
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self._counts.most_common())
        facts = found.facts | {
            "Kept": f"{kept:,}",
            "Rejected": f"{rejected:,}" + f" ({reasons})" * bool(rejected),
        }
        facts["Written"] = ", ".join(self._written) or "nothing; --out FOLDER writes both"
        counts = {"kept": kept, "rejected": rejected, "reasons": dict(self._counts)}
        return Findings(facts, self._problems.messages(), self._notes, counts)

    def _translator(self, source_lang: str | None, target_lang: str | None) -> Translate | None:
        if not self._model:
            return None
        run = partial(self._model.translate, source_lang=source_lang, target_lang=target_lang, beam=1)
        run([])
        return lambda sources: [each.text for each in run(sources, protect=False)]

    def _judged(
        self, spool: Spool, direction: int, languages: Languages, translate: Translate | None
    ) -> Iterator[list[tuple[Pair, str]]]:
        def pairs() -> Iterator[Pair]:
            return (pair for pair in spool if pair.direction == direction)

        count, size = (spool.by_direction(each)[direction] for each in (spool.part_counts, spool.part_bytes))
        share, draw = min(_SAMPLE_PAIRS / count, _SAMPLE_BYTES / size), random.Random(0)
        sample = [*dict.fromkeys(pair[:2] for pair in pairs() if draw.random() < share)]
        draw.shuffle(sample)
        judge = Judge([source for source, _ in sample], [target for _, target in sample], translate)
        self._notes += [f"Bad pairs may remain in {described(languages)}: {each}." for each in judge.doubts]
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

        workers = 0 if translate else min(cores(), count // _PAIRS_A_WORKER)
        return ordered_map(judged, blocks(pairs(), _BLOCK_PAIRS), workers)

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
        write(tsv_line(header))
        self._written.append(str(self._out / name))
        return lambda rows: write("".join(map(tsv_line, rows)))


def _is_copy(pair: Pair) -> bool:
    """A name, or a word or two, is often the same in both languages."""
    return (text := letters(pair.source)) == letters(pair.target) and len(list(word_spans(text))) > 2
