"""The one plotting style, and the kinds of figure drawn in it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter, Formatter, LogLocator, NullFormatter, StrMethodFormatter

from xpe.report.panels import ByArm, Differences, Panel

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
LINES = ("-", "--", ":", "-.")


def draw(panels: Sequence[Panel], png: Path | BinaryIO, pdf: Path | None = None, stamp: str = "") -> None:
    with matplotlib.rc_context(STYLE):
        heights = [1.1 + 0.33 * len(panel.series) if isinstance(panel, Differences) else 3.2 for panel in panels]
        figure = Figure((7, 0.2 + sum(heights)), dpi=150)
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for axes, panel in zip(grid.flat, panels, strict=True):
            if isinstance(panel, Differences):
                _differences(axes, panel)
            else:
                {"curves": _curves, "rates": _rates, "sizes": _sizes}[panel.kind](axes, panel)
            axes.set_xlabel(panel.x)
            axes.set_title(panel.title, loc="left")
        ConstrainedLayoutEngine().execute(figure)  # a figure that owns the engine is drawn twice for each save
        figure.savefig(png, format="png", metadata={"Comment": stamp})
        if pdf:
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})


def _differences(axes: Axes, panel: Differences) -> None:
    axes.axvspan(-panel.margin, panel.margin, color="0.92", linewidth=0)
    axes.axvline(0, color="0.5", linewidth=0.8)
    for y, each in enumerate(panel.series):
        if np.isfinite(each.high - each.low):
            axes.plot([each.low, each.high], [y, y], color=each.colour, linewidth=2, solid_capstyle="butt")
        axes.plot(each.estimate, y, "D", color=each.colour, markersize=5)
        below = np.full(len(each.points), y + 0.27)
        axes.plot(each.points, below, "o", color=each.colour, markersize=3, markerfacecolor="none")
        axes.annotate(each.verdict, (1.02, y), xycoords=("axes fraction", "data"), va="center")
    axes.set_yticks(range(len(panel.series)), [each.label for each in panel.series])
    axes.set_ylim(len(panel.series) - 0.4, -0.6)
    axes.figure.supxlabel("Lines: 95% intervals. Circles: seeds. Grey band: the margin of equivalence.", size=8)


def _curves(axes: Axes, panel: ByArm, marked: bool = False) -> None:
    for each in panel.series:
        marker, line = MARKERS[each.variant % 4] if marked else "none", LINES[each.variant % 4]
        axes.plot(each.x, each.y, color=each.colour, marker=marker, markersize=4, linestyle=line, linewidth=1.2)
    _label(axes, panel, axes.lines)


def _rates(axes: Axes, panel: ByArm) -> None:
    _curves(axes, panel, marked=True)
    _log_axis(axes, panel, StrMethodFormatter("{x:g}"))


def _sizes(axes: Axes, panel: ByArm) -> None:
    """Arms of about one size stand side by side, or they would hide each other."""
    _log_axis(axes, panel, EngFormatter(sep=""))
    low, high = axes.get_xlim()
    step = (high / low) ** (1 / 70)
    sizes, bars = [each.x[0] for each in panel.series], []
    for i, (each, own) in enumerate(zip(panel.series, sizes, strict=True)):
        alike = [j for j, size in enumerate(sizes) if own / step < size < own * step]
        at, marker = own * step ** (alike.index(i) - (len(alike) - 1) / 2), MARKERS[each.variant % 4]
        bars.append(axes.errorbar(at, each.y, each.spread, fmt=marker, color=each.colour, markersize=4, linewidth=0.8))
        if at != own:
            axes.figure.supxlabel("Arms of one size are drawn side by side.", size=8)
    _label(axes, panel, [bar[0] for bar in bars])


def _log_axis(axes: Axes, panel: ByArm, numbers: Formatter) -> None:
    values = [x for each in panel.series for x in each.x]
    low, high = min(values) / 2.3, max(values) * 2.3  # always takes in two ticks
    axes.set(xscale="log", xlim=(low, high))
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5)))
    axes.xaxis.set_major_formatter(numbers)
    axes.xaxis.set_minor_formatter(NullFormatter())


def _label(axes: Axes, panel: ByArm, handles: Iterable[Artist]) -> None:
    axes.set_ylabel(panel.y)
    axes.legend(list(handles), [each.label for each in panel.series], loc="upper left", bbox_to_anchor=(1, 1))
