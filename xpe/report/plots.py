"""An analysis's plots, as PNG and PDF. What each shows is gathered first, so an unchanged plot is not drawn again."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xpe.files import replacing
from xpe.report.analysis import EARLY_LOSS, Analysis
from xpe.report.cells import versus
from xpe.report.palette import PALETTE, colour
from xpe.report.panels import ByArm, Differences, Interval, Panel, Series
from xpe.report.settings import backbone_name
from xpe.report.trend import trend
from xpe.runs.metrics import METRICS, RECALLS
from xpe.runs.rates import chosen_rate
from xpe.runs.store import Store
from xpe.settings import BASELINE, Arm, digest


def write_plots(analysis: Analysis, store: Store) -> list[Path]:
    """Returns the PNG files."""
    name = analysis.study.name
    return [png for suffix, panel in plots(analysis, store).items() for png in _save([panel], name + suffix, store)]


def plots(analysis: Analysis, store: Store) -> dict[str, Panel]:
    """What each plot shows, by the suffix of its files. One with nothing to show has no series."""
    primary, experiment = analysis.rows(*analysis.primary), analysis.study.experiment
    scored = list(primary.dropna(subset="mean").itertuples())
    references = {experiment.reference(name) for name in experiment.pairs}
    other = f"“{references.pop()}”" if len(references) == 1 else "its reference"
    return {
        "": _differences(analysis, primary, f"Does any arm differ from {other}?"),
        "_early": _differences(analysis, analysis.rows(*EARLY_LOSS), f"Does any arm start better than {other}?"),
        "_effects": _differences(analysis, analysis.effects, "Which effects differ from zero?"),
        "_trend": trend(analysis, _setting(analysis)),
        "_pr": _precision(analysis, scored, store),
        "_curves": _curves(analysis, scored),
        "_rates": _rates(analysis, list(primary.dropna(subset="lr").itertuples()), store),
        "_params": _sizes(analysis, scored if len(scored) > 1 else []),
    }


def write_overview(found: pd.DataFrame, store: Store) -> list[Path]:
    """Every claim's comparison, in a panel for each setting."""
    panels = []
    final = found[(found["group"] != "train") & (found["arm"] != found["reference"])]
    for (setting, name, margin), rows in final.groupby(["setting", "metric", "margin"], sort=False):
        metric, series, several = METRICS[name], [], rows["experiment"].nunique() > 1
        for row in rows.itertuples():
            owner = f"{row.experiment.lstrip('0123456789_')}: " if several else ""
            interval = _interval(row, owner + row.comparison, PALETTE[0])
            series.append(interval if pd.isna(row.answer) else replace(interval, verdict=row.answer))
        x = f"difference ({metric.unit})"
        where = f"{setting}: {metric.label}"
        panels.append(Differences("Which claims hold?", where, x, margin, metric.higher_is_better, series))
    return _save(panels, "findings", store)


def _setting(analysis: Analysis) -> str:
    setting = analysis.study.setting
    backbone = backbone_name(setting).rpartition("/")[2]
    return f"{setting.task.name}, {analysis.primary.group}; {setting.backbone.layers} layers of {backbone}"


def _interval(row: Any, label: str, shade: str) -> Interval:
    low, high = (row.low, row.high) if row.seeds > 1 else (-np.inf, np.inf)  # one seed's is the metric's whole range
    verdict = f"{row.verdict}: rates differ" if row.rates_differ and pd.notna(row.withheld) else row.verdict
    return Interval(label, shade, verdict, row.diff, low, high, row.points if isinstance(row.points, list) else [])


def _differences(analysis: Analysis, rows: pd.DataFrame, question: str) -> Differences:
    arms, rows = analysis.study.experiment.arms, rows[rows["arm"] != rows["reference"]]
    name = rows["metric"].iloc[0] if len(rows) else analysis.primary.metric
    metric, several = METRICS[name], rows["reference"].nunique() > 1
    series = [
        _interval(row, versus(row) if several else row.arm, colour(arms.get(row.arm, BASELINE)))
        for row in rows.itertuples()
    ]
    margin = analysis.margin if name == analysis.primary.metric else metric.margin or 0.0
    x = f"difference in {metric.label}".replace("(%)", "(points)")
    return Differences(question, _setting(analysis), x, margin, metric.higher_is_better, series)


def _curves(analysis: Analysis, rows: list[Any]) -> ByArm:
    series = []
    for row in rows:
        records = analysis.outcomes[row.arm].records
        points = pd.DataFrame([point for record in records for point in record.training_curve])
        if not points.empty:
            loss = points.groupby("step")["loss"].mean()
            loss = loss.rolling(max(1, len(loss) // 15), center=True, min_periods=1).mean()
            # Arms train at their own rates, and a curve shows the rate at least as much as the arm.
            label = f"{row.arm} ({row.lr:.2g})"
            series.append(Series(label, _colour(analysis, row.arm), loss.index.tolist(), loss.tolist()))
    y, note = "training loss (nats)\nlower is better", "Moving means over seeds, with each arm's rate in brackets."
    return ByArm("curves", "How fast does each arm learn?", _setting(analysis), "step", y, series, note=note)


def _precision(analysis: Analysis, rows: list[Any], store: Store) -> ByArm:
    """With the trees' curve wherever they have run in this setting."""
    study, trees, series = analysis.study, Arm(control="trees"), []
    rates = {row.arm: (study.experiment.arms[row.arm], analysis.outcomes[row.arm].rate) for row in rows}
    if trees not in study.experiment.arms.values():
        rates["boosted trees (09)"] = trees, chosen_rate(study, trees, store)
    for name, (arm, rate) in rates.items() if study.verdict_metric else ():
        runs = [run for seed in range(study.seeds) if rate and store.finished(run := study.run(arm, seed, rate))]
        curves = [curve for run in runs if (curve := store.scores(run).get("unseen/precision")) is not None]
        if curves:
            series.append(Series(name, colour(arm), RECALLS.tolist(), np.mean(curves, axis=0).tolist()))
    has_trees = any(each.colour == colour(trees) for each in series)
    note = "Means over seeds." if has_trees else "Means over seeds. Experiment 09 adds the boosted trees."
    question, y = "How many alerts are true, at each recall?", "precision\nhigher is better"
    return ByArm("curves", question, _setting(analysis), "recall", y, series, note=note)


def _rates(analysis: Analysis, rows: list[Any], store: Store) -> ByArm:
    study, series = analysis.study, []

    def dev_score(run: Any) -> float:
        record = store.record(run)
        return record.dev[study.rate_metric] if record and record.dev else np.nan

    for row in rows:
        search = study.search(study.experiment.arms[row.arm])
        means = [float(np.mean(list(map(dev_score, runs)))) for runs in search.values()]
        if len(search) > 1 and not np.isnan(means).all():
            scale = row.lr / analysis.outcomes[row.arm].rate
            series.append(Series(row.arm, _colour(analysis, row.arm), [rate * scale for rate in search], means))
    others = {arm.control: arm.departure.rate_means for arm in study.experiment.arms.values()}
    x = "learning rate" + "".join(f" (for the {name}: {means})" for name, means in others.items() if means)
    metric = METRICS[study.rate_metric]
    y = f"dev {metric.label}\n{metric.direction}"
    return ByArm("rates", "Which rate suits each arm?", _setting(analysis), x, y, series)


def _sizes(analysis: Analysis, rows: list[Any]) -> ByArm:
    metric, series = METRICS[analysis.primary.metric], []
    for row in rows:
        sd = np.nan_to_num(row.sd)
        point = [row.params], [row.mean], [row.mean - sd], [row.mean + sd]
        series.append(Series(row.arm, _colour(analysis, row.arm), *point))
    margin = (rows[0].mean - analysis.margin, rows[0].mean + analysis.margin) if rows else None
    note = "Lines: ± sd of seeds. Grey band: the margin around the first arm. Arms of one size stand side by side."
    x, y = "trained parameters", f"{metric.label}\n{metric.direction}"
    return ByArm("sizes", "Do more parameters pay?", _setting(analysis), x, y, series, margin, note)


def _colour(analysis: Analysis, name: str) -> str:
    return colour(analysis.study.experiment.arms[name])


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
