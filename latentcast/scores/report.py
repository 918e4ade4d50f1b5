"""A verification as one HTML page, with its plots inside it and no scripts."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from latentcast.scores import text
from latentcast.scores.results import CONFIDENCE, Comparison, Score, Spectrum, Verification
from latentcast.times import HOUR, format_duration

# Past this many, as with scores by station, the other regions of a field are only in its table.
MAX_PLOTTED_REGIONS = 6
_SPECTRA_LEADS = 4
_COLOURS = {"persistence": "#999999", "climatology": "#009e73", "reference": "#d55e00"}
_FORECAST = "#0072b2"

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .5rem 0 }
th, td { padding: .2rem .6rem; text-align: right; white-space: nowrap;
         border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
.better { background: #b8dcf2 } .worse { background: #f6c9a8 }
"""


def as_html(verification: Verification) -> str:
    sources = [f"{role.capitalize()}: {name}" for role, name in verification.sources.items()]
    parts = [
        "<h1>Verification</h1>",
        _list([*sources, text.summary(verification), *verification.notes]),
    ]
    if any(score.reference for score in verification.scores):
        parts += [
            "<h2>Scorecard</h2>",
            "<p>By how much the forecast's RMSE is lower than the reference's. ▲ is better and ▼ "
            f"worse, with {CONFIDENCE:.0%} confidence for each cell on its own.</p>",
            _scorecard(verification.scores),
        ]
    spectra = defaultdict(list)
    for spectrum in verification.spectra:
        spectra[spectrum.field, spectrum.region].append(spectrum)
    for title, scores in text.by_field(verification).items():
        parts.append(f"<h2>{escape(title)}</h2>")
        for region in list(dict.fromkeys(score.region for score in scores))[:MAX_PLOTTED_REGIONS]:
            in_region = [score for score in scores if score.region == region]
            image = _plots(in_region, spectra[scores[0].field, region])
            parts += [
                f"<h3>Region: {escape(region)}</h3>",
                f'<img alt="{escape(f"Scores of {title} by lead in {region}")}" src="{image}">',
            ]
        headings, *rows = text.table(scores)
        parts.append(_table(headings, ([_cell(value) for value in row] for row in rows)))
    parts.append(_list(text.legend(verification)))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>Verification of {escape(verification.sources['forecast'])}</title>\n"
        f"<style>{_STYLE}</style></head>\n<body>\n" + "\n".join(parts) + "\n</body></html>\n"
    )


def _list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def _cell(value: str) -> str:
    return f"<td>{escape(value)}</td>"


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = "\n".join(f"<tr>{''.join(cells)}</tr>" for cells in rows)
    return f'<div class="wide"><table><tr>{head}</tr>\n{body}</table></div>'


def _scorecard(scores: Sequence[Score]) -> str:
    leads = sorted({score.lead for score in scores if score.reference})
    rows: dict[str, dict[object, Comparison]] = defaultdict(dict)
    for score in scores:
        if score.reference:
            rows[f"{score.field}, {score.region}"][score.lead] = score.reference
    return _table(
        ["field, region", *map(format_duration, leads)],
        ([_cell(name), *(_mark(row.get(lead)) for lead in leads)] for name, row in rows.items()),
    )


def _mark(comparison: Comparison | None) -> str:
    if not comparison or comparison.skill is None:
        return _cell(text.MISSING)
    verdict = comparison.verdict
    sign = {"better": "▲ ", "worse": "▼ "}.get(verdict, "")
    hint = text.interval(comparison) if comparison.interval else verdict
    return (
        f'<td class="{verdict if sign else ""}" title="{hint}">{sign}{comparison.skill:+.1%}</td>'
    )


def _plots(scores: Sequence[Score], spectra: Sequence[Spectrum]) -> str:
    """One field in one region, as a data URL."""
    units = scores[0].units.replace("$", r"\$")
    panels = {f"RMSE ({units})": "rmse", f"Bias ({units})": "bias"}
    if any(score.acc is not None for score in scores):
        panels["Anomaly correlation"] = "acc"
    count = len(panels) + bool(spectra)
    figure = Figure(figsize=(3.5 * count, 3), layout="constrained")
    axes = figure.subplots(1, count)
    hours = [score.lead / HOUR for score in scores]
    for panel, (title, name) in zip(axes, panels.items(), strict=False):
        values = np.array([getattr(score, name) for score in scores], float)
        panel.plot(hours, values, ".-", color=_FORECAST, label="forecast", zorder=3)
        panel.set(title=title, xlabel="lead (h)")
        panel.xaxis.set_major_locator(MaxNLocator(6, steps=[1.2, 2.4, 4.8, 6, 7.2], integer=True))
    for name, colour in _COLOURS.items():
        rivals = [getattr(score, name) for score in scores]
        if any(rivals):
            rmse = [rival.rmse if rival else np.nan for rival in rivals]
            axes[0].plot(hours, rmse, ".--", color=colour, label=name)
    axes[0].set_ylim(bottom=0)
    axes[0].legend(fontsize="small")
    axes[1].axhline(0, color="black", linewidth=0.6)
    if spectra:
        _plot_spectra(axes[-1], spectra)
    for panel in axes:
        panel.grid(alpha=0.3)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def _plot_spectra(panel: Axes, spectra: Sequence[Spectrum]) -> None:
    """A few leads from first to last. Wavenumber 0, the mean, has no place on a log axis."""
    picks = np.unique(np.linspace(0, len(spectra) - 1, _SPECTRA_LEADS).round().astype(int))
    waves = spectra[0].wavenumbers[1:]
    truth = np.mean([spectra[pick].truth[1:] for pick in picks], axis=0)
    panel.plot(waves, truth, color="black", linewidth=2, label="truth")
    for pick, shade in zip(picks, np.linspace(0.15, 0.85, len(picks)), strict=True):
        label, colour = format_duration(spectra[pick].lead), colormaps["viridis"](shade)
        panel.plot(waves, spectra[pick].forecast[1:], color=colour, label=label)
    panel.set(title="Zonal power", xlabel="waves per 360°", xscale="log")
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_formatter(NullFormatter())
    panel.set_yscale("log" if truth.any() else "linear")
    panel.legend(fontsize="small")
