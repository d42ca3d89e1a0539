"""A run in words, for the terminal and the top of the page."""

import math
import re
from collections.abc import Mapping

from dragoman.messages import duration
from dragoman.training.guard.incidents import Incident
from dragoman.training.report.reading import BestModel, RunLog

FP16_LIMIT = 65_504
# A peak above this is a danger to any use of the model in fp16, whatever it was trained in.
NEAR_FP16_LIMIT = FP16_LIMIT / 4
_INCIDENTS_SPELLED_OUT = 5
_EXAMPLES_NAMED = 3
_ACRONYMS = {"bleu": "BLEU", "chrf": "chrF", "wer": "WER", "cer": "CER"}
# Control characters, line separators, overrides of the writing direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def summary(run: RunLog) -> str:
    lines = [f"{name + ':':16}{text}" for name, text in facts(run).items()]
    for incident in run.gravest(_INCIDENTS_SPELLED_OUT):
        where = f" in {incident.where}" if incident.where else ""
        named = f" ({examples(incident)})" if incident.examples else ""
        finding = f"{label(incident.kind)}{where}: {incident.cause}{named}"
        lines.append(f"  Step {incident.step:,}, {finding}; {incident.action}.")
    return "\n".join(map(printable, lines))


def facts(run: RunLog) -> dict[str, str]:
    found = {"Outcome": _outcome(run), "Best model": _best_model(run.best) if run.best else "none"}
    if peaks := [(peak, kind, layer) for kind in run.peaks for layer, peak in run.peaks[kind].items()]:
        peak, kind, layer = max(peaks)
        if run.scales_loss or peak > NEAR_FP16_LIMIT:
            found["Least headroom"] = f"{layer}, {label(kind)} {number(peak)}: {headroom(peak)} fp16's limit"
    counts = ", ".join(f"{label(kind)} ({count:,})" for kind, count in run.counts.items())
    return found | {"Incidents": counts or "none"}


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def label(name: str) -> str:
    return " ".join(_ACRONYMS.get(word, word) for word in name.split("_"))


def unit(metric: str) -> str:
    return "%" if metric.rpartition("_")[2] in ("accuracy", "wer", "cer") else ""


def number(value: float, unit: str = "") -> str:
    if not math.isfinite(value):
        return "not finite"
    return (f"{value:,.0f}" if 1000 <= abs(value) < 1e8 else f"{value:.4g}") + unit


def headroom(peak: float) -> str:
    return f"{number(round(FP16_LIMIT / max(peak, 1e-3), 1))}× below" if peak < FP16_LIMIT else "over"


def examples(incident: Incident) -> str:
    more = " and more" if len(incident.examples) > _EXAMPLES_NAMED else ""
    return ", ".join(incident.examples[:_EXAMPLES_NAMED]) + more


def _outcome(run: RunLog) -> str:
    last = run.entries[-1] if run.entries else {"step": 0}
    seconds, epochs = last.get("seconds", math.nan), last.get("epoch", math.nan)
    spent = f", after {duration(seconds)}" if seconds >= 0 else ""
    spent += f" and {epochs:,.2f} epochs" if spent and epochs >= 0 else ""
    if run.finished:
        return f"finished at step {last['step']:,}{spent}"
    # A run that has logged steps beyond all its incidents was resumed after it failed.
    if any(each.step >= last["step"] for each in run.incidents) and run.incidents[-1].repair == "stop":
        return f"failed at step {run.incidents[-1].step:,}{spent}: {run.incidents[-1].cause}"
    return f"not finished; last logged step {last['step']:,}{spent}" if run.entries else "no steps logged"


def _best_model(best: BestModel) -> str:
    averaged = f", average of {best.averaged} checkpoints" if best.averaged else ""
    dev = f"; dev {_metrics(best.dev)}" if best.dev else ""
    before = f"; before training {_metrics(best.dev_before)}" if best.dev_before else ""
    return f"step {best.step:,}{averaged}{dev}{before}"


def _metrics(metrics: Mapping[str, float]) -> str:
    """chrF is also given for each direction, if there are several."""
    shown = (name for name in metrics if "/" not in name or name.startswith("chrf/"))
    return ", ".join(f"{label(name.replace('/', '_'))} {number(metrics[name], unit(name))}" for name in shown)
