"""Scores output against references, by whichever metrics are asked for."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import regex
from sacrebleu.metrics import CHRF
from sacrebleu.metrics.base import Score, Signature
from sacrebleu.significance import PairedTest

from dragoman.errors import InputError
from dragoman.metrics import wer
from dragoman.metrics.bleu import bleu, bleu_metric, bleu_tokenizer_for, chrf, length_ratio
from dragoman.text.glossary import Glossary, term_pattern

METRICS = {"bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++", "wer": "WER", "cer": "CER"}
_WORD_ORDERS = {"chrf": 0, "chrf++": 2}
_ERROR_COUNTS = {"wer": ("words", wer.word_errors), "cer": ("characters", wer.character_errors)}
_ERROR_KINDS = ("substitutions", "deletions", "insertions")
# sacreBLEU holds every resample in memory, so a very large test set gets fewer than its usual number.
_RESAMPLES, _FEWEST_RESAMPLES, _RESAMPLED_LINES = 1000, 100, 10**7
_FEWEST_TESTED_LINES = 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scoring:
    metrics: Sequence[str] = ()
    bleu_tokenizer: str | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        # A mistyped name should not wait for the decoding.
        if metric := min(set(self.metrics) - set(METRICS), default=None):
            raise InputError(f"the metric {metric!r} is unknown; choose from {', '.join(METRICS)}")
        if self.bleu_tokenizer:
            bleu_metric(self.bleu_tokenizer)

    def scores(
        self,
        hypotheses: Sequence[str],
        references: Sequence[str],
        usual: Sequence[str],
        language: str | None,
        sources: Sequence[str] = (),
    ) -> dict[str, Any]:
        """By the metrics asked for, or else the usual ones. `signature` is the first of `signatures`."""
        hypotheses, references = self._folded(hypotheses), self._folded(references)
        metrics, tokenizer = self.metrics or usual, self._tokenizer(language, references)
        scores: dict[str, Any] = {}
        signatures = {}
        if "bleu" in metrics:
            scores["bleu"], signatures["bleu"] = bleu(hypotheses, references, tokenizer)
        for name, word_order in _WORD_ORDERS.items():
            if name in metrics:
                scores[name], signatures[name] = chrf(hypotheses, references, word_order)
        if signatures:
            scores["length_ratio"] = length_ratio(hypotheses, references, tokenizer)
            if sources:
                scores["copy_chrf"], _ = chrf(self._folded(sources), references)
            signatures = {
                name: text + "|normalized:yes" * self.normalize for name, text in signatures.items()
            }
            scores |= {"signature": next(iter(signatures.values())), "signatures": signatures}
        for name, (unit, count) in _ERROR_COUNTS.items():
            if name in metrics:
                errors = count(hypotheses, references)
                scores[name] = errors.rate
                scores[unit] = {"total": errors.reference_length} | {
                    kind: getattr(errors, kind) for kind in _ERROR_KINDS
                }
        return scores

    def p_values(
        self,
        systems: Sequence[Sequence[str]],
        references: Sequence[str],
        usual: Sequence[str],
        language: str | None,
    ) -> list[dict[str, float]]:
        """For each system after the first, by metric: sacreBLEU's paired bootstrap against the first."""
        references, lines = self._folded(references), len(references)
        if lines < _FEWEST_TESTED_LINES:
            log.warning(f"The p-values mean little: a bootstrap needs more than {lines} lines to draw from.")
        known: dict[str, Any] = {"bleu": bleu_metric(self._tokenizer(language, references))}
        known |= {name: CHRF(word_order=order) for name, order in _WORD_ORDERS.items()}
        known |= {name: _ErrorRate(name, count) for name, (_, count) in _ERROR_COUNTS.items()}
        metrics = {name: known[name] for name in self.metrics or usual}
        resamples = max(_FEWEST_RESAMPLES, min(_RESAMPLES, _RESAMPLED_LINES // lines))
        named = [("", self._folded(each)) for each in systems]
        found: dict[str, Any] = PairedTest(named, metrics, [references], "bs", resamples)()[1]
        del found["System"]
        first, *later = (dict(zip(metrics, row, strict=True)) for row in zip(*found.values(), strict=True))
        # Of a system that differs in nothing, sacreBLEU gives its smallest p-value.
        return [
            {name: 1.0 if each.score == first[name].score else each.p_value for name, each in row.items()}
            for row in later
        ]

    def _tokenizer(self, language: str | None, references: Sequence[str]) -> str:
        return self.bleu_tokenizer or bleu_tokenizer_for(language, references)

    def error_report(self, ids: Sequence[str], hypotheses: Sequence[str], references: Sequence[str]) -> str:
        by_character = "cer" in self.metrics and "wer" not in self.metrics
        return wer.error_report(ids, self._folded(hypotheses), self._folded(references), by_character)

    def _folded(self, texts: Sequence[str]) -> Sequence[str]:
        return list(map(wer.normalize, texts)) if self.normalize else texts


@dataclass(frozen=True)
class _ErrorRate:
    """WER or CER, with as much of a sacreBLEU metric as its bootstrap uses."""

    name: str
    count: Callable[[Sequence[str], Sequence[str]], wer.Errors]

    def _extract_corpus_statistics(self, hypotheses: list[str], references: list[list[str]]) -> list[Any]:
        errors = (self.count([one], [other]) for one, other in zip(hypotheses, *references, strict=True))
        return [(each.total, each.reference_length) for each in errors]

    def _aggregate_and_compute(self, statistics: list[Any]) -> Score:
        return self._compute_score_from_stats(list(map(sum, zip(*statistics, strict=True))))

    def _compute_score_from_stats(self, sums: Sequence[float]) -> Score:
        return Score(self.name, 100 * sums[0] / max(1, sums[1]))

    def get_signature(self) -> Signature:
        return Signature({"num_refs": 1})


def term_accuracy(sources: Sequence[str], hypotheses: Sequence[str], glossary: Glossary) -> dict[str, float]:
    """The percentage of the terms in the sources that have a translation of their own in the output."""
    used = []
    for source, output in zip(sources, hypotheses, strict=True):
        wanted = [targets for *_, targets in glossary.terms_in(source)]
        # The longest first, or a short term could take a word of it.
        for targets in sorted(wanted, key=lambda targets: -len(targets[0])):
            output, found = regex.subn("|".join(map(term_pattern, targets)), "\0", output, count=1)
            used.append(found)
    if not used:
        log.warning("No term of the glossary is in the source, so there is no term accuracy.")
    return {"term_accuracy": 100 * sum(used) / len(used)} if used else {}


def signature_lines(scores: Mapping[str, Any]) -> list[str]:
    signatures = enumerate(scores.get("signatures", {}).items())
    return [
        f"Signature{f' of {METRICS[name]}' if later else ''}: {text}" for later, (name, text) in signatures
    ]


def describe(scores: Mapping[str, Any]) -> str:
    formats = {
        "bleu": "BLEU {:.2f}",
        "chrf": "chrF {:.2f}",
        "chrf++": "chrF++ {:.2f}",
        "copy_chrf": "Copying the source would score chrF {:.2f}",
        "length_ratio": "Length ratio {:.3f}",
        "term_accuracy": "Term accuracy {:.2f}%",
        "perplexity": "Perplexity {:.3f}",
    }
    lines = [text.format(scores[name]) for name, text in formats.items() if name in scores]
    for name, (unit, _) in _ERROR_COUNTS.items():
        if counts := scores.get(unit):
            kinds = ", ".join(f"{counts[kind]:,} {kind}" for kind in _ERROR_KINDS)
            lines.append(f"{name.upper()} {scores[name]:.3f}% ({kinds} in {counts['total']:,} {unit})")
    if "al" in scores:
        unit = "ms" if "chunk_ms" in scores else "words"
        lags = ", ".join(f"{name.upper()} {scores[name]:.2f}" for name in ("al", "laal", "dal"))
        lines.append(f"{lags} {unit}; AP {scores['ap']:.3f}")
    return "\n".join(lines + signature_lines(scores))
