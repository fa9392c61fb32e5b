"""An analysis as the tables that people read."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from xpe.files import write
from xpe.report import cells, notes
from xpe.report.analysis import EARLY_LOSS, Analysis
from xpe.report.gather import precision
from xpe.report.latex import to_latex
from xpe.report.markup import escape_markdown, to_csv, to_markdown
from xpe.report.settings import backbone_name
from xpe.runs.metrics import METRICS


@dataclass(frozen=True)
class Table:
    numbers: pd.DataFrame
    shown: pd.DataFrame  # rounded text
    notes: str
    title: str
    printed: pd.DataFrame | None = None  # what LaTeX shows, if that is less
    rules: tuple[int, ...] = ()  # the rows that have a rule above them

    @property
    def markdown(self) -> str:
        return f"{to_markdown(self.shown, self.rules)}\n\n{escape_markdown(self.notes)}\n"

    def write(self, folder: Path, stem: str) -> None:
        printed = self.shown if self.printed is None else self.printed
        write(folder / f"{stem}.csv", to_csv(self.numbers))
        write(folder / f"{stem}.md", self.markdown)
        write(folder / f"{stem}.tex", to_latex(printed, self.title, self.notes, stem, self.rules))


def tables(analysis: Analysis) -> dict[str, Table]:
    """The tables that a study has, by the suffix of their files."""
    experiment, found = analysis.study.experiment, {}

    def add(
        suffix: str, numbers: pd.DataFrame, shown: pd.DataFrame, *remarks: str, printed: pd.DataFrame | None = None
    ) -> None:
        numbers = numbers.drop(columns="points", errors="ignore").assign(precision=precision(analysis.outcomes))
        text = " ".join(filter(None, [*notes.setting(analysis), *remarks]))
        found[suffix] = Table(numbers, shown, text, f"Claim under test: {experiment.claim}", printed)

    if experiment.published:
        add("_published", *beside_published(analysis), experiment.note)
    decisive = pd.concat([analysis.rows(*analysis.primary), analysis.rows(*EARLY_LOSS)])
    remarks = *notes.on_arms(analysis), experiment.note
    add("", analysis.table, display(analysis.table, "arm"), *remarks, printed=display(decisive, "arm"))
    if len(effects := analysis.effects):
        add("_effects", effects, display(effects, "effect"), *notes.on_verdicts(effects), experiment.note)
    if len(analysis.matched):
        add("_matched", analysis.matched, display(analysis.matched, "comparison"), notes.MATCHED)
    return found


def display(frame: pd.DataFrame, first: str) -> pd.DataFrame:
    """The table as people read it: rounded text, without the columns that are empty."""
    several_metrics = frame["metric"].nunique() > 1
    shown = pd.DataFrame(
        {
            "group": row.group,
            "metric": METRICS[row.metric].label if several_metrics else "",
            first: cells.versus(row) if first == "comparison" else row.arm,
            "mean ± sd": cells.mean(row),
            "published": cells.number(row.published, row.metric),
            "difference": cells.number(row.diff, row.metric, "+"),
            "95% interval": cells.interval(row),
            "p (Holm)": cells.p_value(row),
            "verdict": cells.verdict(row),
            "parameters": "" if pd.isna(row.params) else f"{row.params:,}",
            "rate": cells.rates(row),
        }
        for row in frame.itertuples()
    )
    return shown.loc[:, (shown != "").any()]


def beside_published(analysis: Analysis) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The paper's layout, as numbers and as text: a row for each source and target, and a column for each method."""
    experiment, (primary, metric) = analysis.study.experiment, analysis.primary
    rows = analysis.table.query("metric == @metric and group != 'source'")
    quoted = [
        {"arm": name, "group": group, "published": figure}
        for name, figures in experiment.published.items()
        for group, figure in figures.items()
        if name not in experiment.arms
    ]
    rows = pd.DataFrame([*rows.to_dict("records"), *quoted])
    rows = rows.assign(**rows["arm"].str.extract("(?P<method>.*?)(?:, (?P<source>.*))?$").fillna(""))
    order = pd.MultiIndex.from_product([rows["source"].unique(), dict.fromkeys([primary, *rows["group"]])])
    wide = rows.pivot(index=["source", "group"], columns="method", values=["mean", "published"])
    wide = wide.loc[[key for key in order if key in wide.index]]
    numbers = {"source": [source for source, _ in wide.index], "target": [target for _, target in wide.index]}
    shown = {("", "source → target"): [" → ".join(filter(None, key)) for key in wide.index]}
    ours = f"Ours, {backbone_name(analysis.study.setting).rpartition('/')[2]}"
    for side, heading in {"mean": ours, "published": f"Published, {experiment.published_on}".strip(", ")}.items():
        for method in rows.loc[rows["arm"].isin(experiment.arms) | (side == "published"), "method"].unique():
            numbers[f"{method} {side}"] = wide[side, method].tolist()
            if side == "mean" or wide[side, method].notna().any():
                shown[heading, method] = [cells.number(value, metric) or "–" for value in wide[side, method]]
    quoted_groups = {primary}.union(*experiment.published.values())
    return pd.DataFrame(numbers), pd.DataFrame(shown)[[target in quoted_groups for target in numbers["target"]]]
