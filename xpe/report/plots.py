"""An analysis's plots, as PNG and PDF. What each shows is gathered first, so an unchanged plot is not drawn again."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xpe.files import replacing
from xpe.report.analysis import EARLY_LOSS, Analysis
from xpe.report.cells import versus
from xpe.report.palette import PALETTE, colour
from xpe.report.panels import ByArm, Differences, Interval, Panel, Series
from xpe.runs.metrics import METRICS
from xpe.runs.store import Store
from xpe.settings import BASELINE, digest


def write_plots(analysis: Analysis, store: Store) -> list[Path]:
    """Returns the PNG files."""
    name = analysis.study.name
    return [png for suffix, panel in plots(analysis, store).items() for png in _save([panel], name + suffix, store)]


def plots(analysis: Analysis, store: Store) -> dict[str, Panel]:
    """What each plot shows, by the suffix of its files. One with nothing to show has no series."""
    primary = analysis.rows(*analysis.primary)
    scored = list(primary.dropna(subset="mean").itertuples())
    return {
        "": _differences(analysis, primary),
        "_early": _differences(analysis, analysis.rows(*EARLY_LOSS)),
        "_effects": _differences(analysis, analysis.effects),
        "_curves": _curves(analysis, scored),
        "_rates": _rates(analysis, scored, store),
        "_params": _sizes(analysis, scored),
    }


def write_overview(found: pd.DataFrame, store: Store) -> list[Path]:
    """Every claim's headline comparison, in a panel for each task."""
    panels = []
    for (task, name), rows in found[found["group"] != "train"].groupby(["task", "metric"], sort=False):
        metric, series = METRICS[name], []
        for row in rows.itertuples():
            experiment = row.table.rpartition(f"_{task}")[0].replace("_", " ")
            series.append(_interval(row, f"{experiment}: {row.comparison}", PALETTE[0]))
        x = f"difference in {metric.label}; {'higher' if metric.higher_is_better else 'lower'} is better"
        panels.append(Differences(task, x, metric.margin or 0.0, series))
    return _save(panels, "findings", store)


def _interval(row: Any, label: str, shade: str) -> Interval:
    low, high = (row.low, row.high) if row.seeds > 1 else (-np.inf, np.inf)  # one seed's is the metric's whole range
    verdict = f"{row.verdict}\n(rates differ)" if row.rates_differ and pd.notna(row.withheld) else row.verdict
    return Interval(label, shade, verdict, row.diff, low, high, row.points if isinstance(row.points, list) else [])


def _differences(analysis: Analysis, rows: pd.DataFrame) -> Differences:
    study, rows = analysis.study, rows[rows["arm"] != rows["reference"]]
    if rows.empty:
        return Differences(study.name, "", 0.0, [])
    metric, group = METRICS[rows["metric"].iloc[0]], rows["group"].iloc[0]
    references = rows["reference"].dropna().unique()
    what = "difference" if len(references) else "effect"
    if len(references) == 1:
        what = f"difference from “{references[0]}”"
    series = []
    for row in rows.itertuples():
        label = versus(row) if len(references) > 1 else row.arm
        series.append(_interval(row, label, colour(study.experiment.arms.get(row.arm, BASELINE))))
    return Differences(study.name, f"{what}: {metric.label}, {group}", metric.margin or 0.0, series)


def _curves(analysis: Analysis, rows: list[Any]) -> ByArm:
    series = []
    for row in rows:
        points = pd.DataFrame(
            [point for record in analysis.outcomes[row.arm].records for point in record.training_curve]
        )
        if not points.empty:
            loss = points.groupby("step")["loss"].mean()
            loss = loss.rolling(max(1, len(loss) // 15), center=True, min_periods=1).mean()
            # Arms train at their own rates, and a curve shows the rate at least as much as the arm.
            label = f"{row.arm} (rate {row.lr:.2g})"
            series.append(Series(label, *_look(analysis, row.arm), loss.index.tolist(), loss.tolist()))
    return ByArm("curves", analysis.study.name, "step", "training loss (nats), mean of seeds", series)


def _rates(analysis: Analysis, rows: list[Any], store: Store) -> ByArm:
    study, series = analysis.study, []

    def dev_score(run: Any) -> float:
        record = store.record(run)
        return record.dev[study.rate_metric] if record and record.dev else np.nan

    for row in rows:
        search = study.search(study.experiment.arms[row.arm])
        if len(search) > 1:
            scale = row.lr / analysis.outcomes[row.arm].rate
            means = [float(np.mean(list(map(dev_score, runs)))) for runs in search.values()]
            series.append(Series(row.arm, *_look(analysis, row.arm), [rate * scale for rate in search], means))
    others = {arm.control: arm.departure.rate_means for arm in study.experiment.arms.values()}
    x = "learning rate" + "".join(f" (for the {name}: {means})" for name, means in others.items() if means)
    return ByArm("rates", study.name, x, f"dev {METRICS[study.rate_metric].label}", series)


def _sizes(analysis: Analysis, rows: list[Any]) -> ByArm:
    group, metric = analysis.primary
    series = [
        Series(row.arm, *_look(analysis, row.arm), [row.params], [row.mean], [np.nan_to_num(row.sd)]) for row in rows
    ]
    y = f"{METRICS[metric].label}, {group}\n± sd of seeds"
    return ByArm("sizes", analysis.study.name, "trained parameters", y, series)


def _look(analysis: Analysis, name: str) -> tuple[str, int]:
    """An arm's colour, and the variant of its line."""
    arms = analysis.study.experiment.arms
    source_sets = list(dict.fromkeys(arm.sources for arm in arms.values()))
    return colour(arms[name]), source_sets.index(arms[name].sources)


def _save(panels: Sequence[Panel], stem: str, store: Store) -> list[Path]:
    png, pdf = (store.root / "plots" / f"{stem}.{suffix}" for suffix in ("png", "pdf"))
    if not any(panel.series for panel in panels):
        png.unlink(missing_ok=True)
        pdf.unlink(missing_ok=True)
        return []
    # Rounded, since the last bits differ between machines.
    shown = json.loads(json.dumps(list(map(asdict, panels)), default=int), parse_float=lambda x: f"{float(x):z.7f}")
    stamp = digest([repr(shown), Path(__file__).with_name("figures.py").read_text("utf-8")])
    if not (png.exists() and pdf.exists() and stamp.encode() in png.read_bytes()):
        from xpe.report.figures import draw

        with replacing([pdf, png]) as (pdf_scratch, png_scratch):
            draw(panels, png_scratch, pdf_scratch, stamp)
    return [png]
