"""A comparison as the tables that people read, with their notes."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from xpe.compare import Comparison
from xpe.files import write
from xpe.markup import escape_markdown, to_csv, to_latex, to_markdown
from xpe.metrics import METRICS

MATCHED = (
    "Where a comparison's arms chose different rates, all of them ran at each. "
    "Better or worse needs the same sign at every rate, and significance at one."
)


@dataclass(frozen=True)
class Table:
    numbers: pd.DataFrame
    shown: pd.DataFrame  # rounded text
    notes: str

    @property
    def markdown(self) -> str:
        return f"{to_markdown(self.shown)}\n\n{escape_markdown(self.notes)}\n"


def tables(comparison: Comparison) -> dict[str, Table]:
    """A study's published layout, table and contrasts, as far as it has them, by the suffix of their files."""
    experiment, table, effects = comparison.study.experiment, comparison.table, comparison.effects
    about, parts = describe(comparison), {}
    if experiment.published:
        parts["_published"] = *beside_published(comparison), [experiment.note]
    parts[""] = table, display(table, "arm"), footnotes(comparison)
    if len(effects):
        parts["_effects"] = (
            effects,
            display(effects, "effect"),
            [*_settling(effects), *_withheld(effects), experiment.note],
        )
    if len(comparison.matched):
        parts["_matched"] = comparison.matched, display(comparison.matched, "comparison"), [MATCHED]
    return {
        suffix: Table(numbers, shown, " ".join(about + remarks).strip())
        for suffix, (numbers, shown, remarks) in parts.items()
    }


def write_tables(comparison: Comparison, folder: Path) -> str:
    """Returns the Markdown."""
    claim, pages = f"Claim under test: {comparison.study.experiment.claim}", []
    for suffix, table in tables(comparison).items():
        stem, numbers = comparison.study.name + suffix, table.numbers.drop(columns="points", errors="ignore")
        pages.append(table.markdown)
        write(folder / f"{stem}.csv", to_csv(numbers.assign(precision=_precision(comparison))))
        write(folder / f"{stem}.md", pages[-1])
        write(folder / f"{stem}.tex", to_latex(table.shown, f"{claim} {table.notes}", stem))
    return "\n".join(pages)


def number(value: float, metric: str, sign: str = "") -> str:
    if pd.isna(value):
        return ""
    return f"{value:{sign}z.{METRICS[metric].digits}f}".replace("-", "−").replace("inf", "∞")


def interval(row: Any) -> str:
    return "" if pd.isna(row.low) else f"[{number(row.low, row.metric, '+')}, {number(row.high, row.metric, '+')}]"


def versus(row: Any) -> str:
    return row.arm if pd.isna(row.reference) else f"{row.arm} − {row.reference}"


def rates(row: Any) -> str:
    """The arm's rate, and its reference's where that is another."""
    if pd.isna(row.lr):
        return "differ" if row.rates_differ else ""
    own = f"{row.lr:.2g}†" if row.lr_at_edge else f"{row.lr:.2g}"
    return own if pd.isna(row.reference_lr) or row.reference_lr == row.lr else f"{own} v {row.reference_lr:.2g}"


def display(frame: pd.DataFrame, first: str) -> pd.DataFrame:
    """The table as people read it: rounded text, without the columns that are empty."""
    rows = []
    for row in frame.itertuples():
        spread = number(row.sd, row.metric)
        needed = "" if pd.isna(row.seeds_needed) else f" ({row.seeds_needed:,.0f})".replace("inf", "∞")
        rows.append(
            {
                "group": row.group,
                "metric": METRICS[row.metric].label if frame["metric"].nunique() > 1 else "",
                first: versus(row) if first == "comparison" else row.arm,
                "mean ± sd": number(row.mean, row.metric) + (spread and f" ± {spread}"),
                "published": number(row.published, row.metric),
                "difference": number(row.diff, row.metric, "+"),
                "95% interval": interval(row),
                "p (Holm)": "" if pd.isna(row.p_holm) else "<0.001" if row.p_holm < 0.001 else f"{row.p_holm:.3f}",
                "verdict": "" if pd.isna(row.verdict) else row.verdict + ("‡" if pd.notna(row.withheld) else needed),
                "parameters": "" if pd.isna(row.params) else f"{row.params:,}",
                "rate": rates(row),
            }
        )
    shown = pd.DataFrame(rows)
    return shown.loc[:, (shown != "").any()]


def beside_published(comparison: Comparison) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The paper's layout, as numbers and as text: a row for each source and target, and a column for each method."""
    experiment, (primary, metric) = comparison.study.experiment, comparison.primary
    rows = comparison.table.query("metric == @metric and group != 'source'")
    rows = rows.assign(**rows["arm"].str.extract("(?P<method>.*?)(?:, (?P<source>.*))?$").fillna(""))
    order = pd.MultiIndex.from_product([rows["source"].unique(), dict.fromkeys([primary, *rows["group"]])])
    wide = rows.pivot(index=["source", "group"], columns="method", values=["mean", "published"])
    wide = wide.loc[[key for key in order if key in wide.index]]
    numbers = {"source": [source for source, _ in wide.index], "target": [target for _, target in wide.index]}
    shown = {("", "source → target"): [" → ".join(filter(None, key)) for key in wide.index]}
    ours = f"Ours, {_backbone(comparison).rpartition('/')[2]}"
    for side, heading in {"mean": ours, "published": f"Published, {experiment.published_on}".strip(", ")}.items():
        for method in rows["method"].unique():
            numbers[f"{method} {side}"] = wide[side, method].tolist()
            shown[heading, method] = [number(value, metric) or "–" for value in wide[side, method]]
    return pd.DataFrame(numbers), pd.DataFrame(shown)


def describe(comparison: Comparison) -> list[str]:
    study, records = comparison.study, _records(comparison)
    task, backbone, recipe = study.setting.task, study.setting.backbone, study.setting.recipe
    readout = f", {recipe.readout} readout" if recipe.readout else ""
    batch = f"{recipe.batch} texts" if task.kind == "text" else f"{recipe.batch} × {recipe.length} events"
    notes = [
        f"Test {METRICS[task.metric].label} on {task.name}.",
        f"Backbone: {_backbone(comparison)}, {backbone.layers} layers{readout}.",
        f"{recipe.steps:,} steps of {batch}; seeds: {study.seeds}.",
    ]
    if "+" in (precision := _precision(comparison)):
        notes.append(f"This table mixes precisions ({precision}).")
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
    if truncated := max((record["truncated"] for record in records), default=0):
        notes.append(f"Rows truncated to fit: {truncated}.")
    return notes


def footnotes(comparison: Comparison) -> list[str]:
    experiment, table = comparison.study.experiment, comparison.table
    notes = [_references(comparison)]
    if (table["lr"] != table["reference_lr"].fillna(table["lr"]))[table["lr"].notna()].any():
        notes.append("A second rate is the reference's.")
    if table["lr_at_edge"].any():
        notes.append("† The rate is at the edge of its grid.")
    if any(arm.control == "counts" for arm in experiment.arms.values()):
        labelled = (table["metric"] == "average_precision").any()
        notes.append("The rate of the counts is their number of pseudo-events.")
        notes += ["A label is never an input, so here the counts are the prior."] * bool(labelled)
    return [*notes, *_settling(table), *_withheld(table), experiment.note]


def _references(comparison: Comparison) -> str:
    experiment, compared = comparison.study.experiment, defaultdict(list)
    for name in experiment.pairs:
        compared[experiment.reference(name)].append(name)
    if len(compared) < 2:
        return "".join(f"Differences are from the reference arm ({reference})." for reference in compared)
    in_blocks = [name for reference, names in compared.items() for name in (reference, *names)]
    if in_blocks == list(experiment.arms):
        return f"An arm's reference is the nearest above it of: {'; '.join(compared)}."
    each = (f"{reference} (for {'; '.join(names)})" for reference, names in compared.items())
    return f"Differences are from {' and from '.join(each)}."


def _withheld(frame: pd.DataFrame) -> list[str]:
    reasons = frame.groupby("withheld", sort=False)["arm"].unique()
    return [f"‡ No verdict for {'; '.join(arms)}: {reason}." for reason, arms in reasons.items()]


def _settling(frame: pd.DataFrame) -> list[str]:
    note = (
        "In brackets: the seeds that would settle it if the estimate held; ∞ where the test set is too small for any."
    )
    return [note] * bool(frame["seeds_needed"].notna().any())


def _backbone(comparison: Comparison) -> str:
    name = comparison.study.setting.backbone.name
    return Path(name).name if Path(name).is_absolute() else name


def _records(comparison: Comparison) -> list[dict[str, Any]]:
    return [record for result in comparison.outcomes.values() for record in result.records]


def _precision(comparison: Comparison) -> str:
    used = {each for record in _records(comparison) if record["precision"] for each in record["precision"].split("+")}
    return "+".join(sorted(used))
