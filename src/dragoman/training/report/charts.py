"""The report's charts, as inline SVG. The page has their words, so matplotlib sees only numbers."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

from dragoman.training.report.reading import RETURNED, Entry, RunLog
from dragoman.training.report.summary import FP16_LIMIT, label, unit

Points = NDArray[np.float64]  # rows of step and value

_COLOURS = ("#2563b0", "#e07b00", "#12896b", "#9b59b6", "#7a6a53")
_LIMIT_COLOUR = "#c62828"
# For each kind of incident: its sign on the page, its marker, and its colour.
MARKS = {
    "divergence": ("◆", "D", _LIMIT_COLOUR),
    "forward_overflow": ("▲", "^", "#8e24aa"),
    "bad_example": ("■", "s", "#00838f"),
    "out_of_memory": ("✚", "P", "#6d4c41"),
    "spike": ("●", "o", "#e09b00"),
    "gradient_overflow": ("❙", "|", "#78838f"),
    RETURNED: ("▼", "v", "#43a047"),
}
_BUCKETS = 200
_BRANCHES_DRAWN = 10
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab2bc",
    "grid.color": "#e8ebef",
    "xtick.color": "#59636e",
    "ytick.color": "#59636e",
}


class Chart(NamedTuple):
    title: str
    legend: dict[str, str]  # the colour of each line that has a name
    svg: Markup
    has_gaps: bool  # values that were not finite


class _Line(NamedTuple):
    points: Points
    abandoned: list[Points]


def training(run: RunLog) -> list[Chart]:
    # Perplexity repeats the loss, and an averaged model is scored only once.
    metrics = [tag[4:] for tag in run.tags if re.fullmatch("dev_(?!averaged_|loss$|perplexity$)[^/]*", tag)]
    panels = {
        "Loss": {"loss": "training", "dev_loss": "dev"},
        **{f"Dev {label(name)}{', %' if unit(name) else ''}": {f"dev_{name}": ""} for name in metrics},
        "Learning rate": {"lr": ""},
        "Gradient norm": {"grad_norm": ""},
        "Loss scale": {"loss_scale": ""} if run.scales_loss else {},
        "Tokens per second": {} if "audio_seconds_per_second" in run.tags else {"tokens_per_second": ""},
        "Seconds of audio per second": {"audio_seconds_per_second": ""},
    }
    return [
        _chart(run, f"training{index}", title, logged)
        for index, (title, names) in enumerate(panels.items())
        if (logged := {tag: name for tag, name in names.items() if tag in run.tags})
    ]


def headroom(run: RunLog) -> list[Chart]:
    """For each kind of peak, the layers that come closest to fp16's limit."""
    charts = []
    for index, (kind, peaks) in enumerate(run.peaks.items()):
        highest = sorted(peaks, key=peaks.__getitem__, reverse=True)[: len(_COLOURS)]
        names = {f"max_{kind}/{layer}": layer for layer in highest}
        charts.append(_chart(run, f"headroom{index}", f"Largest {label(kind)}", names, FP16_LIMIT))
    return charts


def _chart(run: RunLog, key: str, title: str, names: Mapping[str, str], limit: float = 0) -> Chart:
    """A line for each tag in `names`, and a dashed one at `limit`. `key` sets the ids apart on the page."""
    branches = run.abandoned[-_BRANCHES_DRAWN:]
    lines = [_Line(_points(run.entries, tag), [_points(each, tag) for each in branches]) for tag in names]
    ends = [branch[-1]["step"] for branch in (run.entries, *run.abandoned)]
    last_step = max(1, *ends, *(incident.step for incident in run.incidents))
    # From the defaults, since the user's own settings may ask for LaTeX or a dark theme.
    settings = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(settings | _STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.8, 2.6))
        axes = figure.add_axes((0.125, 0.1, 0.84, 0.75))
        axes.set_xlim(0, 1.02 * last_step)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(_tick)
        _draw_lines(axes, lines, limit)
        _draw_marks(axes, run, last_step)
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg")
    svg = re.sub(r"(?s)^.*?<svg.*?(viewBox=\S+ \S+ \S+ \S+).*?</defs>", r"<svg \1>", buffer.getvalue())
    svg = re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{key}-", svg)
    legend = {name: colour for name, colour in zip(names.values(), _COLOURS, strict=False) if name}
    return Chart(title, legend, Markup(svg), any(np.isnan(line.points).any() for line in lines))


def _points(entries: list[Entry], tag: str) -> Points:
    return np.array([(each["step"], each[tag]) for each in entries if tag in each], float).reshape(-1, 2)


def thin(points: Points) -> Points:
    """Keep the ends, and the lowest and highest point of each stretch. NaN counts as the highest."""
    if len(points) <= 2 * _BUCKETS:
        return points
    kept = {0, len(points) - 1}
    for stretch in np.array_split(np.arange(len(points)), _BUCKETS):
        values = points[stretch, 1]
        finite = np.isfinite(values)
        extremes = np.where(finite, values, np.inf).argmin(), np.where(finite, values, -np.inf).argmax()
        kept.update(stretch[[*extremes, values.argmax()]])
    return points[sorted(kept)]


def _draw_lines(axes: Axes, lines: Sequence[_Line], limit: float) -> None:
    values = np.concatenate([line.points[:, 1] for line in lines])
    values = values[np.isfinite(values)].clip(-1e38, 1e38)
    # An abandoned branch may stretch the axis only so far, or it would flatten the run itself.
    ceiling = max(3 * values.max(initial=0.0), 10 * limit) or 1.0
    positive = values[values > 0]
    if limit or (len(positive) == len(values) > 0 and values.max() > 100 * np.quantile(values, 0.25)):
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_locator(LogLocator(numticks=6))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.update_datalim([(0, 0)])
    axes.yaxis.set_major_formatter(_tick)
    if limit:
        axes.axhline(limit, color=_LIMIT_COLOUR, linewidth=1, linestyle="--")
        axes.set_ylim(min(positive.min(initial=1.0), 1.0) / 2, 3 * values.max(initial=limit))
    for line, colour in zip(lines, _COLOURS, strict=False):
        for steps, heights in (thin(branch).T for branch in line.abandoned):
            axes.plot(steps, heights.clip(0, ceiling), color=colour, linewidth=1, alpha=0.4)
        steps, heights = thin(line.points).T
        dots = "." if np.isfinite(heights).sum() <= 40 else ""
        axes.plot(steps, heights.clip(-1e38, 1e38), color=colour, linewidth=1.3, marker=dots, markersize=5)
        if len(gaps := steps[np.isnan(heights)]):
            top, place = np.full(len(gaps), 0.97), axes.get_xaxis_transform()
            axes.plot(gaps, top, "x", color=colour, markersize=4, transform=place)


def _draw_marks(axes: Axes, run: RunLog, last_step: float) -> None:
    """In three rows above the plot, so that kinds at the same step seldom hide each other."""
    top = axes.get_xaxis_transform()
    for row, kind in enumerate(kind for kind in MARKS if kind in run.counts):
        _, marker, colour = MARKS[kind]
        marked = (incident.step for incident in run.incidents if incident.kind == kind)
        steps = list({step * _BUCKETS // last_step: step for step in marked}.values())
        heights = [1.04 + 0.055 * (row % 3)] * len(steps)
        axes.plot(steps, heights, marker, ms=4.5, c=colour, zorder=9 - row, transform=top, clip_on=False)
        if kind == "divergence":
            for step in steps:
                axes.axvline(step, color=colour, linewidth=0.7, alpha=0.35)


def _tick(value: float, _: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"
