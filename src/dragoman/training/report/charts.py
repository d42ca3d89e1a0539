"""Line charts as inline SVG. Titles and legends are left to the page, so matplotlib sees only numbers."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

from dragoman.training.report.reading import RETURNED

Points = NDArray[np.float64]  # rows of step and value

COLOURS = ("#2563b0", "#e07b00", "#12896b", "#9b59b6", "#7a6a53")
LIMIT_COLOUR = "#c62828"
GAP = "not-finite"  # in the id of the crosses that stand for such values
# For each kind of incident: its sign on the page, its marker, and its colour.
MARKS = {
    "divergence": ("◆", "D", LIMIT_COLOUR),
    "forward_overflow": ("▲", "^", "#8e24aa"),
    "bad_example": ("■", "s", "#00838f"),
    "out_of_memory": ("✚", "P", "#6d4c41"),
    "spike": ("●", "o", "#e09b00"),
    "gradient_overflow": ("❙", "|", "#78838f"),
    RETURNED: ("▼", "v", "#43a047"),
}
_BUCKETS = 200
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


@dataclass
class Line:
    name: str
    points: Points
    abandoned: list[Points]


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


def chart(
    name: str, lines: Sequence[Line], marks: Mapping[str, list[int]], last_step: int, limit: float = 0
) -> str:
    """`name` sets the chart's ids apart from the others on the page. A `limit` is drawn as a dashed line."""
    # From the defaults, since the user's own settings may ask for LaTeX or a dark theme.
    settings = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(settings | _STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.8, 2.6))
        axes = figure.add_axes((0.125, 0.1, 0.84, 0.75))
        axes.set_xlim(0, 1.02 * max(last_step, 1))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(_tick)
        _draw_lines(axes, lines, limit)
        _draw_marks(axes, marks, last_step)
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg")
    svg = re.sub(r"(?s)^.*?<svg.*?(viewBox=\S+ \S+ \S+ \S+).*?</defs>", r"<svg \1>", buffer.getvalue())
    return re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{name}-", svg)


def _draw_lines(axes: Axes, lines: Sequence[Line], limit: float) -> None:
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
        axes.axhline(limit, color=LIMIT_COLOUR, linewidth=1, linestyle="--")
        axes.set_ylim(min(positive.min(initial=1.0), 1.0) / 2, 3 * values.max(initial=limit))
    for line, colour in zip(lines, COLOURS, strict=False):
        for steps, heights in (thin(branch).T for branch in line.abandoned):
            axes.plot(steps, heights.clip(0, ceiling), color=colour, linewidth=1, alpha=0.4)
        steps, heights = thin(line.points).T
        dots = "." if np.isfinite(heights).sum() <= 40 else ""
        axes.plot(steps, heights.clip(-1e38, 1e38), color=colour, linewidth=1.3, marker=dots, markersize=5)
        if len(gaps := steps[np.isnan(heights)]):
            top, place = np.full(len(gaps), 0.97), axes.get_xaxis_transform()
            axes.plot(gaps, top, "x", color=colour, markersize=4, transform=place, gid=f"{GAP}-{colour[1:]}")


def _draw_marks(axes: Axes, marks: Mapping[str, list[int]], last_step: int) -> None:
    """In three rows above the plot, so that kinds at the same step seldom hide each other."""
    on_top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False, "linestyle": ""}
    for row, kind in enumerate(kind for kind in MARKS if kind in marks):
        _, marker, colour = MARKS[kind]
        steps = list({step * _BUCKETS // max(last_step, 1): step for step in marks[kind]}.values())
        heights = [1.04 + 0.055 * (row % 3)] * len(steps)
        axes.plot(steps, heights, marker=marker, markersize=4.5, color=colour, zorder=9 - row, **on_top)
        if kind == "divergence":
            for step in steps:
                axes.axvline(step, color=colour, linewidth=0.7, alpha=0.35)


def _tick(value: float, _: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"
