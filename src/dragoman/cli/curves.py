"""Quality against latency, as a table and as a picture."""

import io
from pathlib import Path
from typing import Any

from dragoman import limits
from dragoman.errors import InputError

_COLUMNS = {
    "wait_k": ("k", "d"),
    "chunk_ms": ("Chunk ms", "d"),
    "bleu": ("BLEU", ".2f"),
    "chrf": ("chrF", ".2f"),
    "wer": ("WER", ".2f"),
    "cer": ("CER", ".2f"),
    "al": ("AL", ".2f"),
    "laal": ("LAAL", ".2f"),
    "dal": ("DAL", ".2f"),
    "ap": ("AP", ".3f"),
}
_PICTURES = (".png", ".svg", ".pdf")


def parse_latencies(knob: str, text: str | None) -> list[int | None]:
    """The values in `1,3,5`. With no text, the one offline case."""
    if text is None:
        return [None]
    most = limits.CHUNK_MS if knob == "chunk_ms" else limits.WAIT_K
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 10 and 1 <= int(part) <= most for part in parts):
        flag = "--" + knob.replace("_", "-")
        raise InputError(f"{flag} takes whole numbers from 1 to {most:,}, with commas between, not {text!r}")
    return list(map(int, parts))


def check_plot(path: Path, latencies: list[int | None]) -> None:
    if latencies == [None]:
        raise InputError("--plot needs latencies, such as --wait-k 1,3,5,7 or --chunk-ms 160,320,640")
    if path.suffix.lower() not in _PICTURES:
        raise InputError(f"a plot's name must end in one of {', '.join(_PICTURES)}", path)


def table(rows: list[dict[str, Any]]) -> str:
    columns = [
        [title, *(format(row[key], style) if key in row else "-" for row in rows)]
        for key, (title, style) in _COLUMNS.items()
        if any(key in row for row in rows)
    ]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    lines = ["  ".join(cells) for cells in zip(*aligned, strict=True)]
    return "\n".join(lines + ([f"Signature: {rows[0]['signature']}"] if "signature" in rows[0] else []))


def picture(rows: list[dict[str, Any]], kind: str) -> bytes:
    """The first measure of quality against AL."""
    from matplotlib.figure import Figure

    quality = next(key for key in ("bleu", "wer", "chrf", "cer") if key in rows[0])
    knob, label, unit = ("wait_k", "k = {}", "words") if "wait_k" in rows[0] else ("chunk_ms", "{} ms", "ms")
    points = sorted((row["al"], row[quality], row[knob]) for row in rows if "al" in row)
    figure = Figure((5.6, 3.4), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot([point[0] for point in points], [point[1] for point in points], "o-")
    for lag, score, value in points:
        axes.annotate(label.format(value), (lag, score), xytext=(5, -12), textcoords="offset points")
    axes.set(xlabel=f"Average lagging ({unit})", ylabel=_COLUMNS[quality][0])
    axes.margins(0.12)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(content := io.BytesIO(), format=kind)
    return content.getvalue()
