"""A run in words, for the terminal and the top of the page."""

from __future__ import annotations

import math
import re

from dragoman.training.logs import duration
from dragoman.training.report.reading import FP16_LIMIT, PEAKS, Incident, Record, mapping, number

_SPELLED_OUT = 5
_EXAMPLES_NAMED = 3
_ACRONYMS = {"bleu": "BLEU", "chrf": "chrF", "wer": "WER", "cer": "CER"}
# Control characters, line separators, overrides of the writing direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def summary(record: Record) -> str:
    lines = [f"{name + ':':16}{text}" for name, text in facts(record).items()]
    for incident in record.gravest(_SPELLED_OUT):
        where = f" in {incident.where}" if incident.where else ""
        named = f" ({examples(incident)})" if incident.examples else ""
        finding = f"{label(incident.kind)}{where}: {incident.cause}{named}"
        lines.append(f"  Step {incident.step:,}, {finding}; {incident.action}.")
    return "\n".join(map(printable, lines))


def facts(record: Record) -> dict[str, str]:
    found = {"Outcome": _outcome(record), "Best model": _best_model(record)}
    peaks = [(peak, name, layer) for name, layers in record.peaks.items() for layer, peak in layers.items()]
    if peaks:
        peak, name, layer = max(peaks)
        found["Least headroom"] = f"{layer}, {PEAKS[name]} {figure(peak)}: {headroom(peak)} fp16's limit"
    counts = ", ".join(f"{label(kind)} ({count:,})" for kind, count in record.counts.items())
    return found | {"Incidents": counts or "none"}


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def label(name: str) -> str:
    return " ".join(_ACRONYMS.get(word, word) for word in name.split("_"))


def figure(value: float) -> str:
    if not math.isfinite(value):
        return "not finite"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e8 else f"{value:.4g}"


def headroom(peak: float) -> str:
    return f"{figure(round(FP16_LIMIT / max(peak, 1e-3), 1))}× below" if peak < FP16_LIMIT else "over"


def examples(incident: Incident) -> str:
    more = " and more" if len(incident.examples) > _EXAMPLES_NAMED else ""
    return ", ".join(incident.examples[:_EXAMPLES_NAMED]) + more


def _outcome(record: Record) -> str:
    last = record.course[-1] if record.course else {"step": 0}
    seconds, epochs = number(last.get("seconds")), number(last.get("epoch"))
    spent = f", after {duration(seconds)}" if seconds >= 0 else ""
    spent += f" and {epochs:,.2f} epochs" if spent and epochs >= 0 else ""
    if record.finished:
        return f"finished at step {last['step']:,}{spent}"
    # A run that has logged steps beyond all its incidents was resumed after it failed.
    if any(each.step >= last["step"] for each in record.incidents) and (final := record.incidents[-1]).fatal:
        return f"failed at step {final.step:,}{spent}: {final.cause}"
    return f"not finished; last logged step {last['step']:,}{spent}" if record.course else "no steps logged"


def _best_model(record: Record) -> str:
    best = record.best
    if not isinstance(best.get("step"), int):
        return "none"
    averaged = f", average of {best['averaged']} checkpoints" if best.get("averaged") else ""
    dev, before = (
        ", ".join(f"{label(name)} {figure(number(value))}" for name, value in mapping(best.get(key)).items())
        for key in ("dev", "dev_before")
    )
    shown = f"step {best['step']:,}{averaged}" + (f"; dev {dev}" if dev else "")
    return shown + (f"; before training {before}" if before else "")
