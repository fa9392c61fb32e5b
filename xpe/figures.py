"""The one plotting style, and the kinds of figure drawn in it."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter, Formatter, LogLocator, NullFormatter, StrMethodFormatter

STYLE: Any = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # Times-like, as papers are, and far quicker to embed
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
    "text.parse_math": False,  # a name with two dollar signs stays text
}
MARKERS = "os^v"  # for each set of source languages


def draw(plot: dict[str, Any], png: Path | BinaryIO, pdf: Path | None = None, stamp: str = "") -> None:
    with matplotlib.rc_context(STYLE):
        panels = plot["series"] if plot["kind"] == "panels" else [plot]
        heights = [1.1 + 0.33 * len(each["series"]) if each["kind"] == "differences" else 3.2 for each in panels]
        figure = Figure((7, 0.2 + sum(heights)), dpi=150)
        for axes, each in zip(
            figure.subplots(len(panels), squeeze=False, height_ratios=heights).flat, panels, strict=True
        ):
            KINDS[each["kind"]](axes, each)
            axes.set_xlabel(each["x"])
            axes.set_title(each["title"], loc="left")
        ConstrainedLayoutEngine().execute(figure)  # a figure that owns the engine is drawn twice for each save
        figure.savefig(png, format="png", metadata={"Comment": stamp})
        if pdf:
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})


def _differences(axes: Axes, plot: dict[str, Any]) -> None:
    labels = []
    axes.axvspan(-plot["margin"], plot["margin"], color="0.92", linewidth=0)
    axes.axvline(0, color="0.5", linewidth=0.8)
    for y, (label, colour, verdict, (diff, low, high), points) in enumerate(plot["series"]):
        labels.append(label)
        if np.isfinite(high - low):
            axes.plot([low, high], [y, y], color=colour, linewidth=2, solid_capstyle="butt")
        axes.plot(diff, y, "D", color=colour, markersize=5)
        axes.plot(points, np.full(len(points), y + 0.27), "o", color=colour, markersize=3, markerfacecolor="none")
        axes.annotate(verdict, (1.02, y), xycoords=("axes fraction", "data"), va="center")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.figure.supxlabel("Lines: 95% intervals. Circles: seeds. Grey band: the margin of equivalence.", size=8)


def _curves(axes: Axes, plot: dict[str, Any], markers: str = "    ") -> None:
    for colour, variant, _, x, y in plot["series"]:
        style = ["-", "--", ":", "-."][variant % 4]
        axes.plot(x, y, color=colour, marker=markers[variant % 4], markersize=4, linestyle=style, linewidth=1.2)
    _label(axes, plot, axes.lines)


def _rates(axes: Axes, plot: dict[str, Any]) -> None:
    _curves(axes, plot, MARKERS)
    _log_axis(axes, plot, StrMethodFormatter("{x:g}"))


def _sizes(axes: Axes, plot: dict[str, Any]) -> None:
    """Arms of about one size stand side by side, or they would hide each other."""
    _log_axis(axes, plot, EngFormatter(sep=""))
    low, high = axes.get_xlim()
    step = (high / low) ** (1 / 70)
    sizes, bars = [x for _, _, _, (x,), *_ in plot["series"]], []
    for i, (colour, variant, _, (x,), y, spread) in enumerate(plot["series"]):
        alike = [j for j, size in enumerate(sizes) if x / step < size < x * step]
        at = x * step ** (alike.index(i) - (len(alike) - 1) / 2)
        bars.append(axes.errorbar(at, y, spread, fmt=MARKERS[variant % 4], color=colour, markersize=4, linewidth=0.8))
        if at != x:
            axes.figure.supxlabel("Arms of one size are drawn side by side.", size=8)
    _label(axes, plot, [bar[0] for bar in bars])


def _log_axis(axes: Axes, plot: dict[str, Any], numbers: Formatter) -> None:
    values = [x for _, _, _, xs, *_ in plot["series"] for x in xs]
    low, high = min(values) / 2.3, max(values) * 2.3  # always takes in two ticks
    axes.set(xscale="log", xlim=(low, high))
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5)))
    axes.xaxis.set_major_formatter(numbers)
    axes.xaxis.set_minor_formatter(NullFormatter())


def _label(axes: Axes, plot: dict[str, Any], handles: Iterable[Artist]) -> None:
    axes.set_ylabel(plot["y"])
    axes.legend(list(handles), [label for _, _, label, *_ in plot["series"]], loc="upper left", bbox_to_anchor=(1, 1))


KINDS: dict[str, Callable[[Axes, dict[str, Any]], None]] = {
    "differences": _differences,
    "curves": _curves,
    "rates": _rates,
    "sizes": _sizes,
}
