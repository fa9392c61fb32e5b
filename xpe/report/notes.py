"""The sentences below a table."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from xpe.report.analysis import Analysis
from xpe.runs.metrics import METRICS

MATCHED = (
    "Where a comparison's arms chose different rates, all of them ran at each. "
    "Better or worse needs the same sign at every rate, and significance at one."
)
SETTLING = (
    "In brackets: the seeds that would settle it if the estimate held; ∞ where the test set is too small for any."
)


def setting(analysis: Analysis) -> list[str]:
    """What all of a study's tables say first."""
    study, records = analysis.study, analysis.records
    task, backbone, recipe = study.setting.task, study.setting.backbone, study.setting.recipe
    readout = f", {recipe.readout} readout" if recipe.readout else ""
    batch = f"{recipe.batch} texts" if recipe.readout else f"{recipe.batch} × {recipe.length} events"
    notes = [
        f"Test {METRICS[task.metric].label} on {task.name}.",
        f"Backbone: {backbone_name(analysis)}, {backbone.layers} layers{readout}.",
        f"{recipe.steps:,} steps of {batch}; seeds: {study.seeds}.",
    ]
    if "+" in analysis.precision:
        notes.append(f"This table mixes precisions ({analysis.precision}).")
    if task.languages:
        notes.append(f"Target languages are a fixed sample: {', '.join(study.tuned_on or task.languages)}.")
    if task.left_out:
        notes.append(f"Rows left out: {task.left_out}.")
    if study.left_out:
        notes.append(f"Left out, since they belong to the other testbed: {', '.join(study.left_out)}.")
    if study.rate_metric != "nll" and len(study.setting.rates) > 1:
        notes.append(f"Rates were chosen by dev {study.rate_metric}.")
    if task.kind == "transactions" and not study.cross_checked:
        notes.append("These runs predate a fix: the order of any events with the same time could leak their content.")
    if truncated := max((record.truncated for record in records), default=0):
        notes.append(f"Rows truncated to fit: {truncated}.")
    return notes


def on_arms(analysis: Analysis) -> list[str]:
    experiment, table = analysis.study.experiment, analysis.table
    notes = [_references(analysis)]
    compared = table.dropna(subset=["lr", "reference_lr"])
    if (compared["lr"] != compared["reference_lr"]).any():
        notes.append("A second rate is the reference's.")
    if table["lr_at_edge"].any():
        notes.append("† The rate is at the edge of its grid.")
    controls = {arm.control: arm.departure for arm in experiment.arms.values()}
    labelled = (table["metric"] == "average_precision").any()
    for name, control in controls.items():
        if control.rate_means:
            notes.append(f"The rate of the {name} is their number of {control.rate_means}.")
        if control.on_labels and labelled:
            notes.append(control.on_labels)
    return notes + on_verdicts(table)


def on_verdicts(rows: pd.DataFrame) -> list[str]:
    notes = [SETTLING] if rows["seeds_needed"].notna().any() else []
    reasons = rows.groupby("withheld", sort=False)["arm"].unique()
    return notes + [f"‡ No verdict for {'; '.join(arms)}: {reason}." for reason, arms in reasons.items()]


def backbone_name(analysis: Analysis) -> str:
    name = analysis.study.setting.backbone.name
    return Path(name).name if Path(name).is_absolute() else name


def _references(analysis: Analysis) -> str:
    experiment, compared = analysis.study.experiment, defaultdict(list)
    for name in experiment.pairs:
        compared[experiment.reference(name)].append(name)
    if len(compared) < 2:
        return "".join(f"Differences are from the reference arm ({reference})." for reference in compared)
    in_blocks = [name for reference, names in compared.items() for name in (reference, *names)]
    if in_blocks == list(experiment.arms):
        return f"An arm's reference is the nearest above it of: {'; '.join(compared)}."
    each = (f"{reference} (for {'; '.join(names)})" for reference, names in compared.items())
    return f"Differences are from {' and from '.join(each)}."
