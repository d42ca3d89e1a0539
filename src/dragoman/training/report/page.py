"""The report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

import numpy as np

from dragoman.training.report.charts import COLOURS, GAP, MARKS, Line, Points, chart
from dragoman.training.report.reading import FP16_LIMIT, PEAKS, Entry, Record, mapping, number
from dragoman.training.report.summary import examples, facts, figure, headroom, label, printable

_INCIDENTS_LISTED = 50
_BRANCHES_DRAWN = 10
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2630; max-width: 1240px; margin: 0 auto;
  padding: 8px 18px 48px; overflow-wrap: break-word }
h1 { font-size: 26px } h1 small { font-weight: 400; font-size: 15px; white-space: nowrap }
h2 { font-size: 19px; margin: 32px 0 8px } p { margin: 6px 0 12px }
small, p, dt, th { color: #59636e }
dl, pre { background: #f4f6f9; border-radius: 8px; padding: 14px 18px }
dl { display: grid; grid-template-columns: auto minmax(0, 1fr); gap: 4px 24px } dd { margin: 0 }
dd:first-of-type { font-weight: 600 } pre { font-size: 13px; white-space: pre-wrap; columns: 260px }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 340px), 1fr));
  gap: 18px 24px }
figure { margin: 0; display: flex; flex-direction: column; justify-content: space-between }
svg { width: 100%; stroke-linejoin: round } svg text { font-family: inherit !important }
.key { display: inline-block; margin-right: 10px; font-size: 13px; color: #59636e } b { margin-right: 10px }
i { font-style: normal } .table { overflow-x: auto; margin-top: 12px }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { text-align: start; vertical-align: top; padding: 5px 16px 5px 0; border-bottom: 1px solid #e8ebef }
td .key { font-size: inherit; color: inherit; white-space: nowrap } strong { color: #c62828 }
.records td:nth-child(n + 4) { overflow-wrap: anywhere; min-width: 9em }
@media (max-width: 700px) {
  dl, .records :is(table, tbody, tr, td) { display: block } dd { margin-bottom: 6px }
  .table:not(.records) :is(th, td) { font-size: 12px; padding-right: 6px }
  .records tr:first-child, .records td:empty { display: none }
  .records tr { padding: 8px 0; border-bottom: 1px solid #e8ebef } .records td { border: 0; padding: 0 }
  .records td::before { content: attr(data-name) ": "; color: #59636e }
}
"""


def page(record: Record) -> str:
    recipe = "\n".join(map(_text, record.recipe.splitlines()))
    sections = {
        "Training": _training(record),
        "Incidents": _incidents(record),
        "Headroom": _headroom(record),
        "Sample outputs of the best model": _samples(record),
        "Recipe": recipe and f"<pre>{recipe}</pre>",
    }
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{_text(record.name)}: Dragoman run</title><style>{_STYLE}</style>",
            f"<h1>{_text(record.name)} <small>Dragoman run</small></h1><dl>",
            *(f"<dt>{name}</dt><dd>{_text(text)}</dd>" for name, text in facts(record).items()),
            "</dl>",
            *(f"<h2>{title}</h2>\n{body}" for title, body in sections.items() if body),
            "</html>\n",
        ]
    )


def _training(record: Record) -> str:
    names = record.holding
    # Perplexity repeats the loss, and an averaged model is scored only once.
    scores = [name for name in names if name.startswith("dev_") and not name.startswith("dev_averaged_")]
    scaled = any(entry["loss_scale"] != 1 for entry in names.get("loss_scale", []))
    panels = {
        "Loss": {"loss": "training", "dev_loss": "dev"},
        **{f"Dev {label(name[4:])}": {name: ""} for name in scores if name[4:] not in ("loss", "perplexity")},
        "Learning rate": {"lr": ""},
        "Gradient norm": {"grad_norm": ""},
        "Loss scale": {"loss_scale": ""} if scaled else {},
        "Tokens per second": {} if "audio_seconds_per_second" in names else {"tokens_per_second": ""},
        "Seconds of audio per second": {"audio_seconds_per_second": ""},
    }
    figures = [
        _figure(record, f"training{index}", title, lines)
        for index, (title, keys) in enumerate(panels.items())
        if (lines := [_line(record, name, key) for key, name in keys.items() if key in names])
    ]
    note = "By step."
    if record.abandoned:
        note += " Faint lines were undone by a rewind or a resume, and their highest values are cut off."
    if any(GAP in each for each in figures):
        note += " A cross marks a value that was not finite."
    marks = "".join(map(_kind, record.counts))
    return f'<p>{note}<br>{marks}</p><div class="charts">{"".join(figures)}</div>' if figures else ""


def _headroom(record: Record) -> str:
    if not record.peaks:
        return ""
    figures = []
    for name, peaks in record.peaks.items():
        highest = sorted(peaks, key=peaks.__getitem__, reverse=True)[: len(COLOURS)]
        lines = [_line(record, layer, name, layer) for layer in highest]
        figures.append(_figure(record, name, f"Largest {PEAKS[name]}", lines, FP16_LIMIT))
    rows = []
    for layer in {layer: None for peaks in record.peaks.values() for layer in peaks}:
        cells = [figure(peaks[layer]) if layer in peaks else "" for peaks in record.peaks.values()]
        peak = max(peaks.get(layer, 0) for peaks in record.peaks.values())
        room = f"<strong>{headroom(peak)}</strong>" if peak > FP16_LIMIT / 4 else headroom(peak)
        rows.append([_text(layer), *cells, room])
    heads = ["Layer", *(PEAKS[name].capitalize() for name in record.peaks), "fp16's limit"]
    return (
        f"<p>The layers that come closest to fp16's limit of {FP16_LIMIT:,} (dashed), then every layer's "
        f'largest values. Only fp16 overflows there.</p><div class="charts">{"".join(figures)}</div>'
    ) + _table(heads, rows)


def _incidents(record: Record) -> str:
    if not record.incidents:
        return ""
    listed = record.gravest(_INCIDENTS_LISTED)
    note = "".join(_kind(kind, f" ({count:,})") for kind, count in record.counts.items())
    if len(listed) < len(record.incidents):
        note += f"<br>{len(listed)} of {len(record.incidents):,} are listed; incidents.jsonl has them all."
    rows = [
        [
            f"{each.step:,}",
            _kind(each.kind),
            *map(_text, (each.where, each.cause, each.action, examples(each))),
        ]
        for each in listed
    ]
    return f"<p>{note}</p>" + _table(
        ["Step", "Kind", "Where", "Finding", "Action", "Examples"], rows, "records"
    )


def _samples(record: Record) -> str:
    keys = list({key: None for sample in record.samples for key in sample})
    rows = [[f"<bdi>{_text(sample.get(key, ''))}</bdi>" for key in keys] for sample in record.samples]
    return _table([key.capitalize() for key in keys], rows, "records") if keys else ""


def _line(record: Record, name: str, key: str, layer: str | None = None) -> Line:
    def points(entries: list[Entry]) -> Points:
        entries = [entry for entry in entries if key in entry]
        if layer is not None:
            entries = [entry for entry in entries if layer in mapping(entry[key])]
        values = [number(entry[key] if layer is None else entry[key][layer]) for entry in entries]
        return np.array([[entry["step"] for entry in entries], values], dtype=float).T

    abandoned = [points(branch) for branch in record.abandoned[-_BRANCHES_DRAWN:]]
    return Line(name, points(record.holding[key]), abandoned)


def _figure(record: Record, name: str, title: str, lines: Sequence[Line], limit: float = 0) -> str:
    marks: dict[str, list[int]] = {}
    for incident in record.incidents:
        marks.setdefault(incident.kind, []).append(incident.step)
    ends = [branch[-1]["step"] for branch in (record.course, *record.abandoned)]
    last_step = max(*ends, *map(max, marks.values()), 1)
    keys = "".join(_key("━", COLOURS[index], line.name) for index, line in enumerate(lines) if line.name)
    svg = chart(name, lines, marks, last_step, limit)
    return f"<figure><figcaption><b>{_text(title)}</b> {keys}</figcaption>{svg}</figure>"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]], style: str = "") -> str:
    """The cells are HTML. On a phone, the rows of a `records` table become labelled paragraphs."""
    heads = [_text(head) for head in heads]
    lines = ["".join(f"<th>{head}</th>" for head in heads)]
    for row in rows:
        lines.append(
            "".join(f'<td data-name="{head}">{cell}</td>' for head, cell in zip(heads, row, strict=True))
        )
    return f'<div class="table {style}"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>'


def _kind(kind: str, suffix: str = "") -> str:
    sign, _, colour = MARKS.get(kind, ("", "", "inherit"))
    return _key(sign, colour, label(kind) + suffix)


def _key(sign: str, colour: str, name: str) -> str:
    return f'<span class="key"><i style="color: {colour}">{sign}</i> {_text(name)}</span>'


def _text(value: object) -> str:
    return html.escape(printable(str(value)))
