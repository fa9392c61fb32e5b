"""Tables, plots and REPORT.md, from the records in a results folder. It needs no model, no data and no torch."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from tabulate import tabulate

from xpe.files import write
from xpe.report.analysis import Analysis, analyse
from xpe.report.findings import findings, readable
from xpe.report.markup import escape_markdown, to_markdown
from xpe.report.plots import write_overview, write_plots
from xpe.report.tables import write_tables
from xpe.runs.catalogue import tidy
from xpe.runs.metrics import rank
from xpe.runs.plan import plan
from xpe.runs.store import Store
from xpe.runs.study import Study

GUIDE = """\
An effect is an arm's score minus its reference's, with a 95% interval over seeds and test units. Accuracy is in \
points (higher is better); losses are in nats (lower is better). The verdict is on the arm, not on the claim: \
`equivalent` when the interval lies within ±1 point or ±0.01 nats, `better` or `worse` when the Holm-adjusted p is \
below 0.05, and otherwise `inconclusive`. Where the arms chose different rates, `better` and `worse` must also hold \
at matched rates. Where several comparisons speak to a claim, the row shows the largest \
real effect, or else the largest open one. The seeds that would settle a comparison assume that its estimate holds. \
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
        analyses = [analyse(study, store) for study in tidy(store)]
        found = findings(analyses)
        claims = readable(found)
        page = [f"# Results: {store.root.name}", to_markdown(claims), GUIDE, *map(_image, write_overview(found, store))]
        if any(each.study.setting.recipe.prompt for each in analyses):
            page.append(ON_TEXT)
        if holes := list(_holes([each.study for each in analyses], store)):
            page += ["## Missing and diverged runs", "\n".join(f"- {escape_markdown(hole)}" for hole in holes)]
        for each in analyses:
            page += [f"## {escape_markdown(each.study.name)}", escape_markdown(each.study.experiment.claim)]
            page.append(write_tables(each, store.root / "tables").strip())
            if best := list(_best_runs(each)):
                page.append(to_markdown(pd.DataFrame(best, columns=["arm", "best run on dev", "seed"])))
            page += map(_image, write_plots(each, store))
        write(store.root / "REPORT.md", "\n\n".join(page) + "\n")
    if fresh:
        claims = claims[claims["table"].isin([study.name for study in fresh])]
    brief = claims[["table", "comparison", "effect", "95% interval", "verdict"]]
    doubted = found.loc[claims.index].dropna(subset="withheld")
    lines = [tabulate(brief.to_numpy(), list(brief), disable_numparse=True), ""]
    lines += [f"No verdict for {row.comparison} in {row.table}: {row.withheld}." for row in doubted.itertuples()]
    return "\n".join([*lines, f"Report: {store.root / 'REPORT.md'}"])


def _image(png: Path) -> str:
    return f"![{escape_markdown(png.stem)}](plots/{quote(png.name)})"


def _best_runs(analysis: Analysis) -> Iterator[tuple[str, str, str]]:
    """The folder to hand to `xpe predict` or `xpe export`, for each arm that trains weights."""
    study = analysis.study
    for name, outcome in analysis.outcomes.items():
        records = [record for record in outcome.records if not record.diverged and record.steps]
        records.sort(key=lambda record: rank(record.dev, study.setting.task.metric), reverse=True)
        best = {record.sources: record for record in records}
        for language, record in sorted(best.items()):
            label = f"{name} on {language}" if study.experiment.tune_on else name
            yield label, f"runs/{record.id}", str(record.seed)


def _holes(studies: list[Study], store: Store) -> Iterator[str]:
    waiting = 0
    for item in plan(studies, store):
        name = f"{item.label}, seed {item.run.seed}, rate {item.run.lr:.2g} (run {item.run.id})"
        if item.ready and (record := store.record(item.run)):
            if record.diverged:
                yield f"{name} diverged by step {record.steps}."
        elif item.ready and (failure := store.failure(item.run)):
            yield f"{name} failed: {failure.cause}"
        else:
            waiting += 1
    if waiting:
        yield f"Runs not finished yet: {waiting}."
