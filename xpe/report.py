"""Tables, plots and REPORT.md, from the records in a results folder. It needs no model, no data and no torch."""

from collections.abc import Iterator, Sequence
from urllib.parse import quote

import pandas as pd
from tabulate import tabulate

from xpe.compare import Comparison, compare
from xpe.files import write
from xpe.plan import plan
from xpe.plots import write_plots
from xpe.settings import BASELINE, digest
from xpe.store import Store
from xpe.study import Study, load_studies
from xpe.tables import escape_markdown, interval, number, to_markdown, write_tables

GUIDE = """\
An effect is an arm's score minus its reference's, with a 95% interval over seeds and test units. Accuracy is in \
points (higher is better); losses are in nats (lower is better). The verdict is on the arm, not on the claim: \
`equivalent` when the interval lies within ±1 point or ±0.01 nats, `better` or `worse` when the Holm-adjusted p is \
below 0.05, and otherwise `inconclusive`. Where several comparisons speak to a claim, the largest is shown. \
A verdict says little where a control does as well as the baseline."""
ON_TEXT = """\
On text the prompt is the same for every row, so the bridge changes only how the prompt is optimised. \
On transactions, everything that the backbone reads passes through the bridge."""


def write_report(store: Store, fresh: Sequence[Study] = ()) -> str:
    """Rebuild everything. Returns the verdicts for a terminal: those of `fresh`, or else of every study."""
    with store.lock("report"):
        for folder in ("", "tables", "plots"):
            for leftover in (store.root / folder).glob("*.tmp"):  # of a report that was killed
                leftover.unlink()
        comparisons = [compare(study, store) for study in load_studies(store)]
        claims = pd.DataFrame([row for each in comparisons for row in _claims(each, comparisons)])
        page = [f"# Results: {store.root.name}", to_markdown(claims), GUIDE]
        if any(each.study.setting.task.kind == "text" for each in comparisons):
            page.append(ON_TEXT)
        if holes := list(_holes([each.study for each in comparisons], store)):
            page += ["## Missing and diverged runs", "\n".join(f"- {escape_markdown(hole)}" for hole in holes)]
        for each in comparisons:
            page += [f"## {escape_markdown(each.study.name)}", escape_markdown(each.study.experiment.claim)]
            page.append(write_tables(each, store.root / "tables").strip())
            page += [f"![{escape_markdown(png.stem)}](plots/{quote(png.name)})" for png in write_plots(each, store)]
        write(store.root / "REPORT.md", "\n\n".join(page) + "\n")
    if fresh:
        claims = claims[claims["table"].isin([study.name for study in fresh])]
    brief = claims[["table", "comparison", "effect", "95% interval", "verdict"]]
    return tabulate(brief.to_numpy(), list(brief), disable_numparse=True) + f"\n\nReport: {store.root / 'REPORT.md'}"


def _claims(comparison: Comparison, everything: list[Comparison]) -> Iterator[dict[str, str]]:
    """The row for a study's claim, and one for its second verdict if it has one."""
    study, experiment = comparison.study, comparison.study.experiment
    rows = pd.concat([comparison.table, comparison.effects]) if len(comparison.effects) else comparison.table
    rows = rows[rows["arm"] != rows["reference"]] if len(experiment.arms) > 1 else rows
    if experiment.headline:
        rows = rows[rows["arm"].isin(experiment.headline)]
    for group, metric in [comparison.primary, *[("train", "early_loss")] * experiment.stability]:
        candidates = rows[(rows["group"] == group) & (rows["metric"] == metric)]
        # A comparison that could not be made comes first, so that the headline hides no hole.
        for row in candidates.sort_values("diff", key=abs, ascending=False, na_position="first").head(1).itertuples():
            name = row.arm if pd.isna(row.reference) else f"{row.arm} − {row.reference}"
            unit = {"accuracy": "points", "nll": "nats", "early_loss": "nats of early loss"}[metric]
            yield {
                "table": study.name,
                "claim": experiment.claim,
                "comparison": name + (f" (largest of {len(candidates)})" if len(candidates) > 1 else ""),
                "effect": "" if pd.isna(row.diff) else f"{number(row.diff, metric, '+')} {unit}",
                "95% interval": interval(row),
                "verdict": row.verdict,
                "best control − baseline": _best_control(study, everything),
            }


def _best_control(study: Study, everything: list[Comparison]) -> str:
    for other in everything:
        arms, (group, metric) = other.study.experiment.arms, other.primary
        rows = other.table[(other.table["group"] == group) & (other.table["metric"] == metric)].dropna(subset="diff")
        controls = [row for row in rows.itertuples() if arms[row.arm].control and arms[row.reference] == BASELINE]
        if controls and digest(other.study.setting) == digest(study.setting):
            row = (max if metric == "accuracy" else min)(controls, key=lambda row: row.diff)
            return f"{row.arm}: {number(row.diff, metric, '+')} {interval(row)}, {row.verdict}"
    return "not run"


def _holes(studies: list[Study], store: Store) -> Iterator[str]:
    waiting = 0
    for item in plan(studies, store):
        name = f"{item.label}, seed {item.run.seed}, rate {item.run.lr:.2g} (run {item.run.id})"
        if item.ready and (record := store.record(item.run)):
            if record["status"] == "diverged":
                yield f"{name} diverged by step {record['steps']}."
        elif item.ready and (failure := store.failure(item.run)):
            yield f"{name} failed: {failure['cause']}"
        else:
            waiting += 1
    if waiting:
        yield f"Runs not finished yet: {waiting}."
