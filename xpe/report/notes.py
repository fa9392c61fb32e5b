"""The sentences below a table."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import pandas as pd

from xpe.report.analysis import Analysis
from xpe.report.gather import Outcome, precision
from xpe.report.settings import backbone_name
from xpe.runs.metrics import METRICS
from xpe.runs.study import Study

MATCHED = (
    "Where a comparison's arms chose different rates, all of them must run at each. "
    "Better or worse needs the same sign at every rate, and significance at one."
)
SETTLING = (
    "In brackets: the seeds that would give a new study an 80% chance of a verdict, if the estimate is true; "
    "∞ where the test set is too small for any."
)
PLAIN_RATE = "No search varies a plain prompt's rate apart from its readout's, so a gap to it may be one of rate."


def compares_a_plain_prompt(study: Study) -> bool:
    plain = [arm.ratio == 0 for arm in study.experiment.arms.values()]
    return any(plain) and not all(plain)


def describe_setting(study: Study) -> str:
    backbone, recipe = study.setting.backbone, study.setting.recipe
    departures = [arm.departure for arm in study.experiment.arms.values()]
    bare = all(each.prompt == "none" for each in departures)
    readout = f", {departures[0].read_at if bare else recipe.readout} readout" if recipe.readout else ""
    batch = f"{recipe.batch} texts" if recipe.readout else f"{recipe.batch} × {recipe.length} events"
    prompt = f"{recipe.prompt} prompt tokens; " if recipe.prompt and not bare else ""
    text = f"{backbone_name(study.setting)}, {backbone.layers} layers{readout}; {prompt}"
    text += f"{recipe.steps:,} steps of {batch}; seeds: {study.seeds}."
    if study.setting.task.kind == "transactions" and not study.cross_checked:
        text += " These runs predate a fix: the order of any events with the same time could leak their content."
    return text


def setting(analysis: Analysis) -> list[str]:
    """What all of a study's tables say first."""
    study, records, task = analysis.study, analysis.records, analysis.study.setting.task
    metric = METRICS[study.metric]
    notes = [f"Test {metric.label} on {task.name}; {metric.direction}.", f"Backbone: {describe_setting(study)}"]
    if study.verdict_metric and (shares := [each.constant("unseen").get(study.metric) for each in records if each.dev]):
        notes.append(f"Positives are {shares[0]:.2%} of the test events, which is the average precision of a guess.")
    if study.margin:
        notes.append(f"The margin of equivalence is ±{study.margin:g}.")
    notes += on_rounding(analysis.outcomes)
    if task.languages:
        notes.append(f"Target languages scored: {', '.join(study.tuned_on or task.languages)}.")
    if task.left_out:
        notes.append(f"Rows left out: {task.left_out}.")
    if study.left_out:
        notes.append(f"Left out, since they belong to the other testbed: {', '.join(study.left_out)}.")
    if study.rate_metric != "nll" and len(study.setting.rates) > 1:
        notes.append(f"Rates were chosen by dev {study.rate_metric}.")
    if truncated := max((record.truncated for record in records), default=0):
        notes.append(f"Rows truncated to fit: {truncated}.")
    return notes


def on_rounding(outcomes: Mapping[str, Outcome]) -> list[str]:
    """Training amplifies rounding. A device's is confounded with the arm where two arms share no device."""
    used = precision(outcomes)
    notes = [f"This table mixes precisions ({used})."] if "+" in used else []
    arms = defaultdict(list)
    for name, outcome in outcomes.items():
        if devices := {record.device for record in outcome.records if record.precision}:
            arms[tuple(sorted(devices))].append(name)
    if any(set(a).isdisjoint(b) for a, b in combinations(arms, 2)):
        each = (f"{' and '.join(devices)} (for {'; '.join(names)})" for devices, names in arms.items())
        notes.append(f"The arms ran on different devices, which round differently: {', '.join(each)}.")
    return notes


def on_arms(analysis: Analysis) -> list[str]:
    experiment, table = analysis.study.experiment, analysis.table
    notes = [_references(analysis)]
    compared = table.dropna(subset=["lr", "reference_lr"])
    if (compared["lr"] != compared["reference_lr"]).any():
        notes.append("A second rate is the reference's.")
    if table["lr_at_edge"].any():
        notes.append("† The rate is at the edge of its grid.")
    if compares_a_plain_prompt(analysis.study):
        notes.append(PLAIN_RATE)
    trained = [record for record in analysis.records if record.dev and len(record.curves.get("dev", ())) > 1]
    if last := sum(record.dev["step"] == record.steps for record in trained if record.dev):
        notes.append(f"Dev chose the last checkpoint in {last} of {len(trained)} runs.")
    if len(answered := table.dropna(subset="answered_in")):
        sources = "; ".join(f"{row.arm} in {row.answered_in}" for row in answered.itertuples())
        notes.append(f"These verdicts are those of the tables whose claims they decide: {sources}.")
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
