"""The one plotting style, and the two kinds of figure drawn in it."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, StrMethodFormatter

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
    "text.parse_math": False,  # a name with two dollar signs stays text
}


def draw(plot: dict[str, Any], pdf: Path, png: Path, stamp: str) -> None:
    with matplotlib.rc_context(STYLE):
        panels = plot["series"] if plot["kind"] == "panels" else [plot]
        heights = [1.1 + 0.33 * len(each["series"]) if each["kind"] == "differences" else 3.2 for each in panels]
        figure = Figure((7, 0.2 + sum(heights)), layout="constrained")
        for axes, each in zip(
            figure.subplots(len(panels), squeeze=False, height_ratios=heights).flat, panels, strict=True
        ):
            (_differences if each["kind"] == "differences" else _lines)(axes, each)
            axes.set_xlabel(each["x"])
            axes.set_title(each["title"], loc="left")
        figure.savefig(png, format="png", dpi=150, metadata={"Comment": stamp})
        figure.set_layout_engine("none")  # the layout is settled; finding it is half the cost of a save
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})


def _differences(axes: Axes, plot: dict[str, Any]) -> None:
    labels = []
    axes.axvspan(-plot["margin"], plot["margin"], color="0.92", linewidth=0)
    axes.axvline(0, color="0.5", linewidth=0.8)
    for y, (label, colour, verdict, (diff, low, high), points) in enumerate(plot["series"]):
        labels.append(label)
        if np.isfinite(high - low):
            axes.plot([low, high], [y, y], color=colour, linewidth=2)
        axes.plot(diff, y, "D", color=colour, markersize=5)
        axes.plot(points, np.full(len(points), y + 0.27), "o", color=colour, markersize=3, markerfacecolor="none")
        axes.annotate(verdict, (1.02, y), xycoords=("axes fraction", "data"), va="center")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.figure.supxlabel("Lines: 95% intervals. Circles: seeds. Grey band: the margin of equivalence.", size=7)


def _lines(axes: Axes, plot: dict[str, Any]) -> None:
    handles = []
    for _, colour, variant, x, y, *spread in plot["series"]:
        marker = "os^v"[variant % 4] if plot["marked"] else ""
        style = ["-", "--", ":", "-."][variant % 4] if len(x) > 1 else ""
        handles += axes.plot(x, y, color=colour, marker=marker, markersize=4, linestyle=style, linewidth=1.2)
        if spread:
            axes.errorbar(x, y, spread[0], fmt="none", color=colour, linewidth=0.8, capsize=2)
    if plot["marked"]:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.set_xlim(low / 1.5, high * 1.5)
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5)))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if high > 1000 else StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_ylabel(plot["y"])
    axes.legend(handles, [series[0] for series in plot["series"]], loc="upper left", bbox_to_anchor=(1, 1))
