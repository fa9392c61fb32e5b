"""The one plotting style, and the kinds of figure drawn in it: as wide as a paper's column, and legible in grey."""

import textwrap
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter, Formatter, LogLocator, NullFormatter, NullLocator, StrMethodFormatter

from xpe.report.fonts import FAMILIES, families_for
from xpe.report.panels import ByArm, Differences, Panel

WIDTH = 3.3  # inches
STYLE: Any = {
    "font.family": FAMILIES,
    "font.size": 8,
    "axes.titlesize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
    "text.parse_math": False,  # a name with two dollar signs stays text
}
MARKERS = "osD^vP<X>*hp"
LINES = ("-", "--", ":", "-.")
BAND = "0.9"


def draw(panels: Sequence[Panel], png: Path | BinaryIO, pdf: Path | None = None, stamp: str = "") -> None:
    """Several panels stand side by side, two to a row."""
    with families_for(repr(panels)) as families, matplotlib.rc_context(STYLE | {"font.family": families}):
        across = min(2, len(panels))
        heights = [max(map(_height, panels[i : i + across])) for i in range(0, len(panels), across)]
        figure = Figure((WIDTH * across, sum(heights)), dpi=200)
        parts = figure.subfigures(len(heights), across, squeeze=False, height_ratios=heights)
        for part, panel in zip(parts.flat, panels, strict=False):
            _panel(part, panel)
        ConstrainedLayoutEngine().execute(figure)  # a figure that owns the engine is drawn twice for each save
        figure.savefig(png, format="png", metadata={"Comment": stamp})
        if pdf:
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})


def _height(panel: Panel) -> float:
    if isinstance(panel, Differences):
        return 1.15 + 0.33 * len(panel.series)
    return 2.5 + 0.16 * ceil(len(panel.series) / _legend_columns(panel))


def _legend_columns(panel: ByArm) -> int:
    return 2 if max(len(each.label) for each in panel.series) <= 24 else 1


def _panel(part: SubFigure, panel: Panel) -> None:
    axes = part.subplots()
    part.suptitle(textwrap.fill(panel.question, 56), x=0.01, ha="left", size=9, weight="bold")
    axes.set_title(textwrap.fill(panel.setting, 60), loc="left", color="0.3")
    if isinstance(panel, Differences):
        _differences(axes, panel)
        return
    handles = {"curves": _curves, "rates": _rates, "sizes": _sizes, "trend": _trend}[panel.kind](axes, panel)
    if panel.margin:
        axes.axhspan(*panel.margin, color=BAND, linewidth=0, zorder=0)
    axes.set(xlabel=textwrap.fill(panel.x, 55), ylabel=panel.y)
    labels = [textwrap.shorten(each.label, 60, placeholder="…") or each.label[:60] for each in panel.series]
    title = {"title": textwrap.fill(panel.note, 70) or None, "title_fontsize": 6.5}
    part.figure.legend(handles, labels, loc="outside lower center", ncols=_legend_columns(panel), **title)


def _differences(axes: Axes, panel: Differences) -> None:
    """Each name stands above its interval, so that a long one takes no room from it."""
    axes.axvspan(-panel.margin, panel.margin, color=BAND, linewidth=0)
    axes.axvline(0, color="0.6", linewidth=0.6)
    edges = axes.get_yaxis_transform()
    for y, each in enumerate(panel.series):
        if np.isfinite(each.high - each.low):
            axes.plot([each.low, each.high], [y, y], color=each.colour, linewidth=1.8, solid_capstyle="butt")
        axes.plot(each.estimate, y, "D", color=each.colour, markeredgecolor="black", markeredgewidth=0.4, markersize=4)
        axes.plot(each.points, np.full(len(each.points), y + 0.2), "|", color="0.3", markersize=3, markeredgewidth=0.6)
        room = 66 - len(each.verdict)
        label = each.label if len(each.label) <= room else f"{each.label[: room - 1]}…"
        axes.text(0, y - 0.16, label, transform=edges, size=7.5, in_layout=False)
        axes.text(1, y - 0.16, each.verdict, transform=edges, size=7.5, ha="right", style="italic", in_layout=False)
    axes.set(yticks=[], ylim=(len(panel.series) - 0.55, -0.6))
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])  # the default leaves too little room for long decimals
    sides = ("worse", "better") if panel.higher_is_better else ("better", "worse")
    axes.set_xlabel(f"← {sides[0]}      {panel.x}      {sides[1]} →")
    axes.figure.supxlabel("Lines: 95% intervals. Ticks: seeds. Grey band: the margin of equivalence.", size=6.5)


def _curves(axes: Axes, panel: ByArm) -> list[Artist]:
    lines: list[Artist] = []
    for i, each in enumerate(panel.series):
        every = max(1, len(each.x) // 4)
        look: Any = {"marker": MARKERS[i % len(MARKERS)], "markersize": 3, "markevery": (i * 3 % every, every)}
        lines += axes.plot(each.x, each.y, color=each.colour, linestyle=LINES[i % len(LINES)], linewidth=1, **look)
    return lines


def _rates(axes: Axes, panel: ByArm) -> list[Artist]:
    lines = _curves(axes, panel)
    _log_axis(axes, panel, StrMethodFormatter("{x:g}"))
    return lines


def _trend(axes: Axes, panel: ByArm) -> list[Artist]:
    lines = _curves(axes, panel)
    for each, line in zip(panel.series, lines, strict=True):
        line.set(markevery=1)
        axes.fill_between(each.x, each.low, each.high, color=each.colour, alpha=0.25, linewidth=0)
    values = sorted({x for each in panel.series for x in each.x})
    if values[0] > 0 and values[-1] / values[0] > 5:
        axes.set_xscale("log")
    if len(values) <= 9:
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.xaxis.set_minor_locator(NullLocator())
    return lines


def _sizes(axes: Axes, panel: ByArm) -> list[Artist]:
    """Arms of about one size stand side by side, or they would hide each other."""
    _log_axis(axes, panel, EngFormatter(sep=""))
    low, high = axes.get_xlim()
    step = (high / low) ** (1 / 45)
    sizes = [each.x[0] for each in panel.series]
    points: list[Artist] = []
    for i, (each, own) in enumerate(zip(panel.series, sizes, strict=True)):
        alike = [j for j, size in enumerate(sizes) if own / step < size < own * step]
        at = own * step ** (alike.index(i) - (len(alike) - 1) / 2)
        axes.vlines(at, each.low, each.high, color=each.colour, linewidth=0.8)
        points += axes.plot(at, each.y, MARKERS[i % len(MARKERS)], color=each.colour, markersize=3.5)
    return points


def _log_axis(axes: Axes, panel: ByArm, numbers: Formatter) -> None:
    values = [x for each in panel.series for x in each.x]
    low, high = min(values) / 1.8, max(values) * 1.8
    axes.set(xscale="log", xlim=(low, high))
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 60 else (1, 2, 5)))
    axes.xaxis.set_major_formatter(numbers)
    axes.xaxis.set_minor_formatter(NullFormatter())
