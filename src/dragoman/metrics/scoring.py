"""Scores output against references, by whichever metrics are asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dragoman.errors import InputError
from dragoman.metrics import wer
from dragoman.metrics.bleu import bleu, bleu_tokenizer_for, chrf

METRICS = ("bleu", "chrf", "wer", "cer")
_ERROR_COUNTS = {"wer": ("words", wer.word_errors), "cer": ("characters", wer.character_errors)}
_ERROR_KINDS = ("substitutions", "deletions", "insertions")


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
            bleu(["a"], ["a"], self.bleu_tokenizer)

    def scores(
        self, hypotheses: Sequence[str], references: Sequence[str], usual: Sequence[str], language: str | None
    ) -> dict[str, Any]:
        """By the metrics asked for, or else the usual ones. The signature is BLEU's, or else chrF's."""
        hypotheses, references, metrics = (
            self._folded(hypotheses),
            self._folded(references),
            self.metrics or usual,
        )
        scores: dict[str, Any] = {}
        if "bleu" in metrics:
            tokenizer = self.bleu_tokenizer or bleu_tokenizer_for(language, references)
            scores["bleu"], scores["signature"] = bleu(hypotheses, references, tokenizer)
        if "chrf" in metrics:
            scores["chrf"], signature = chrf(hypotheses, references)
            scores.setdefault("signature", signature)
        if self.normalize and "signature" in scores:
            scores["signature"] += "|normalized:yes"
        for name, (unit, count) in _ERROR_COUNTS.items():
            if name in metrics:
                errors = count(hypotheses, references)
                scores[name] = errors.rate
                scores[unit] = {"total": errors.reference_length} | {
                    kind: getattr(errors, kind) for kind in _ERROR_KINDS
                }
        return scores

    def error_report(self, ids: Sequence[str], hypotheses: Sequence[str], references: Sequence[str]) -> str:
        by_character = "cer" in self.metrics and "wer" not in self.metrics
        return wer.error_report(ids, self._folded(hypotheses), self._folded(references), by_character)

    def _folded(self, texts: Sequence[str]) -> Sequence[str]:
        return list(map(wer.normalize, texts)) if self.normalize else texts


def describe(scores: Mapping[str, Any]) -> str:
    formats = {"bleu": "BLEU {:.2f}", "chrf": "chrF {:.2f}", "perplexity": "Perplexity {:.3f}"}
    lines = [text.format(scores[name]) for name, text in formats.items() if name in scores]
    for name, (unit, _) in _ERROR_COUNTS.items():
        if counts := scores.get(unit):
            kinds = ", ".join(f"{counts[kind]:,} {kind}" for kind in _ERROR_KINDS)
            lines.append(f"{name.upper()} {scores[name]:.3f}% ({kinds} in {counts['total']:,} {unit})")
    if "al" in scores:
        unit = "ms" if "chunk_ms" in scores else "words"
        lags = ", ".join(f"{name.upper()} {scores[name]:.2f}" for name in ("al", "laal", "dal"))
        lines.append(f"{lags} {unit}; AP {scores['ap']:.3f}")
    return "\n".join(lines + ([f"Signature: {scores['signature']}"] if "signature" in scores else []))
