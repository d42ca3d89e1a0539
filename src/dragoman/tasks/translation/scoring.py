"""Scores translations against references."""

from __future__ import annotations

from collections.abc import Sequence

from dragoman.errors import InputError
from dragoman.metrics.bleu import bleu, bleu_tokenizer_for, chrf

METRICS = ("bleu", "chrf")


def score(
    hypotheses: Sequence[str],
    references: Sequence[str],
    metrics: Sequence[str] = (),
    language: str | None = None,
    bleu_tokenizer: str | None = None,
) -> dict[str, float | str]:
    """The metrics asked for, or all. The signature is BLEU's, or else chrF's."""
    if metric := min(set(metrics) - set(METRICS), default=None):
        raise InputError(f"the metric {metric!r} is unknown; choose from {', '.join(METRICS)}")
    results = {}
    if "bleu" in (metrics or METRICS):
        results["bleu"] = bleu(
            hypotheses, references, bleu_tokenizer or bleu_tokenizer_for(language, references)
        )
    if "chrf" in (metrics or METRICS):
        results["chrf"] = chrf(hypotheses, references)
    signatures = [signature for _, signature in results.values()]
    return {**{name: value for name, (value, _) in results.items()}, "signature": signatures[0]}
