"""A comparison's plots, as PNG and PDF. What each shows is gathered first, so an unchanged plot is not drawn again."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xpe.compare import Comparison
from xpe.files import replacing
from xpe.gather import Outcome
from xpe.metrics import METRICS
from xpe.settings import BASELINE, Arm, differences, digest
from xpe.store import Store

# Black, then Paul Tol's colour-blind-safe "muted" scheme.
PALETTE = ["#000000", "#AA4499", "#117733", "#DDCC77", "#88CCEE", "#CC6677", "#44AA99", "#332288", "#999933", "#882255"]
# An arm's colour is the sum of its differences' offsets, chosen so that no two arms of a built-in experiment meet.
OFFSETS: dict[str, dict[Any, int]] = {
    "layernorm": {False: 5},
    "activation": {"silu": 1, "none": 6},
    "hidden_ratio": {1.25: 2},
    "depth": {1: 4},
    "scale": {0.1: 1, 10: 2},
    "bridge": {"mlp": 1, "lstm": 2, "attention": 5, "wide_mlp": 4},
    "input_width": {None: 0},
    "ratio": {0: 3, 0.3: 4, 0.7: 5},
    "control": {
        **{"no_prompt": 5, "frozen_prompt": 4},
        **{"random_backbone": 1, "no_backbone": 5, "lstm_backbone": 2, "counts": 3, "trees": 7},
    },
}


def colour(arm: Arm) -> str:
    """A function of the arm alone, so it is the same in every plot. Source languages show as the line's style."""
    changes = differences(replace(arm, sources=None)).items()
    offsets = (OFFSETS.get(name, {}).get(value, 1 + int(digest([name, value]), 16) % 9) for name, value in changes)
    return PALETTE[sum(offsets) % len(PALETTE)]


def write_plots(comparison: Comparison, store: Store) -> list[Path]:
    """Returns the PNG files."""
    name = comparison.study.name
    return [png for suffix, plot in plots(comparison, store).items() for png in _save(plot, name + suffix, store)]


def plots(comparison: Comparison, store: Store) -> dict[str, dict[str, Any]]:
    """What each plot shows, by the suffix of its files. One with nothing to show has empty "series"."""
    study, (group, metric) = comparison.study, comparison.primary
    primary, score = comparison.rows(group, metric), f"{METRICS[metric].label}, {group}"
    curves, by_rate, by_size = {}, {}, {}
    for row in primary.dropna(subset="mean").itertuples():
        by_size[row.arm] = row.arm, [row.params], [row.mean], [np.nan_to_num(row.sd)]
        # Arms train at their own rates, and a curve shows the rate at least as much as the arm.
        if curve := _curve(comparison.outcomes[row.arm]):
            curves[row.arm] = f"{row.arm} (rate {row.lr:.2g})", *curve
        search = study.search(study.experiment.arms[row.arm])
        if len(search) > 1:
            scale = row.lr / comparison.outcomes[row.arm].rate
            dev = [[store.metrics(run).get("dev", {}) for run in runs] for runs in search.values()]
            means = [np.mean([scores.get(study.rate_metric, np.nan) for scores in seeds]) for seeds in dev]
            by_rate[row.arm] = row.arm, [rate * scale for rate in search], means
    counts = any(arm.control == "counts" for arm in study.experiment.arms.values())
    rate = "learning rate" + " (for the counts: pseudo-events)" * counts
    shown = {
        "": _differences(comparison, primary),
        "_early": _differences(comparison, comparison.rows("train", "early_loss")),
        "_effects": _differences(comparison, comparison.effects),
        "_curves": _by_arm(comparison, "curves", curves, "step", "training loss (nats), mean of seeds"),
        "_rates": _by_arm(comparison, "rates", by_rate, rate, f"dev {METRICS[study.rate_metric].label}"),
        "_params": _by_arm(comparison, "sizes", by_size, "trained parameters", f"{score}\n± sd of seeds"),
    }
    return {suffix: plot | {"title": study.name} for suffix, plot in shown.items()}


def write_overview(found: pd.DataFrame, store: Store) -> list[Path]:
    """Every claim's headline comparison, in a panel for each task."""
    panels = []
    for (task, metric), rows in found[found["group"] != "train"].groupby(["task", "metric"], sort=False):
        names = [table.rpartition(f"_{task}")[0].replace("_", " ") for table in rows["table"]]
        series = [
            _series(row, f"{name}: {row.comparison}", PALETTE[0])
            for name, row in zip(names, rows.itertuples(), strict=True)
        ]
        x = f"difference in {METRICS[metric].label}; {'higher' if metric == 'accuracy' else 'lower'} is better"
        panels.append(
            {"kind": "differences", "series": series, "x": x, "margin": METRICS[metric].margin, "title": task}
        )
    return _save({"series": panels, "kind": "panels"}, "findings", store)


def _series(row: Any, label: str, colour: str) -> list[Any]:
    return [
        label,
        colour,
        row.verdict,
        [row.diff, row.low, row.high] if row.seeds > 1 else [row.diff, -np.inf, np.inf],
        row.points if isinstance(row.points, list) else [],
    ]


def _curve(result: Outcome) -> tuple[list[int], list[float]] | None:
    points = pd.DataFrame([point for record in result.records for point in record["curves"]["train"]])
    if points.empty:
        return None
    loss = points.groupby("step")["loss"].mean()
    loss = loss.rolling(max(1, len(loss) // 15), center=True, min_periods=1).mean()
    return loss.index.tolist(), loss.tolist()


def _differences(comparison: Comparison, rows: pd.DataFrame) -> dict[str, Any]:
    rows, arms = rows[rows["arm"] != rows["reference"]], comparison.study.experiment.arms
    if rows.empty:
        return {"series": []}
    metric, group = rows["metric"].iloc[0], rows["group"].iloc[0]
    references = rows["reference"].dropna().unique()
    versus = (
        f"difference from “{references[0]}”" if len(references) == 1 else "difference" if len(references) else "effect"
    )
    series = [
        _series(
            row, f"{row.arm} − {row.reference}" if len(references) > 1 else row.arm, colour(arms.get(row.arm, BASELINE))
        )
        for row in rows.itertuples()
    ]
    return {
        "kind": "differences",
        "series": series,
        "x": f"{versus}: {METRICS[metric].label}, {group}",
        "margin": METRICS[metric].margin,
    }


def _by_arm(comparison: Comparison, kind: str, values: dict[str, Any], x: str, y: str) -> dict[str, Any]:
    """`values` maps an arm to its label and its points."""
    arms = comparison.study.experiment.arms
    sources = list(dict.fromkeys(arm.sources for arm in arms.values()))
    series = [[colour(arms[name]), sources.index(arms[name].sources), *v] for name, v in values.items()]
    return {"kind": kind, "series": series, "x": x, "y": y}


def _save(plot: dict[str, Any], stem: str, store: Store) -> list[Path]:
    png, pdf = (store.root / "plots" / f"{stem}.{suffix}" for suffix in ("png", "pdf"))
    if not plot["series"]:
        png.unlink(missing_ok=True)
        pdf.unlink(missing_ok=True)
        return []
    # Rounded, since the last bits differ between machines.
    shown = json.loads(json.dumps(plot, default=int), parse_float=lambda x: f"{float(x):z.7f}")
    stamp = digest([repr(shown), Path(__file__).with_name("figures.py").read_text("utf-8")])
    if not (png.exists() and pdf.exists() and stamp.encode() in png.read_bytes()):
        from xpe.figures import draw

        with replacing([pdf, png]) as (pdf_scratch, png_scratch):
            draw(plot, png_scratch, pdf_scratch, stamp)
    return [png]
