"""Tables, plots, REPORT.md and a page for each experiment, from the records in a results folder."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from xpe.files import write
from xpe.report.ablation import ablation_table
from xpe.report.analysis import Analysis, analyse_all
from xpe.report.findings import findings, findings_table, readable
from xpe.report.markup import escape_markdown, to_markdown
from xpe.report.plots import write_overview, write_plots
from xpe.report.settings import setting_names
from xpe.report.tables import tables
from xpe.report.terminal import summary
from xpe.runs.catalogue import tidy
from xpe.runs.metrics import rank
from xpe.runs.plan import plan
from xpe.runs.record import Record
from xpe.runs.store import Store
from xpe.runs.study import Study
from xpe.settings import BASELINE

MOST_HOLES = 8  # on the first page
GUIDE = """\
A claim `holds` or is `reversed` when the Holm-adjusted p of its comparison is below 0.05, at matched rates too where \
the arms chose different ones. There is `no difference` when the interval lies within the margin, and otherwise the \
claim is `open`. An answer says little where a control does as well as the baseline."""
ON_TEXT = """\
On text the prompt is the same for every row, so the bridge changes only how the prompt is optimised. \
On transactions, everything that the backbone reads passes through the bridge."""


def write_report(store: Store, fresh: Sequence[Study] = ()) -> str:
    """Rebuild everything. Returns a summary for a terminal: of `fresh`, or else of every study."""
    with store.lock("report"):
        for folder in ("", "tables", "plots", "pages"):
            for leftover in (store.root / folder).glob("*.tmp"):  # of a report that was killed
                leftover.unlink()
        analyses = analyse_all(tidy(store), store)
        found = findings(analyses)
        links = _write_pages(analyses, found, store)
        write(store.root / "REPORT.md", "\n\n".join(_first_page(analyses, found, links, store)) + "\n")
    names = [study.name for study in fresh]
    asked = [each for each in analyses if each.study.name in names]
    text = summary(asked, found[found["table"].isin(names)] if fresh else found)
    return "\n".join([text, *store.complaints(), f"Report: {store.root / 'REPORT.md'}"])


def _first_page(analyses: list[Analysis], found: pd.DataFrame, links: list[str], store: Store) -> Iterator[str]:
    answers = findings_table(found, analyses)
    answers.write(store.root / "tables", "findings")
    yield from (f"# Results: {store.root.name}", answers.markdown.strip(), GUIDE)
    if any(each.study.setting.recipe.prompt for each in analyses):
        yield ON_TEXT
    yield from map(_image, write_overview(found, store))
    for each in analyses:
        if each.study.experiment.only_quotes:
            yield from ("## Beside the published figures", tables(each)["_published"].markdown.strip())
    if ablation := ablation_table(analyses):
        ablation.write(store.root / "tables", "ablation")
        yield from ("## Ablation", ablation.markdown.strip())
    if best := list(_best_baselines(analyses)):
        yield from ("## The baseline's best run on dev", "\n".join(best))
    yield from ("## Experiments", "\n".join(links))
    damaged = (f"- {escape_markdown(line)}" for line in store.complaints())
    holes = chain(damaged, _holes([each.study for each in analyses], store))
    if first := list(islice(holes, MOST_HOLES)):
        more = ["- The experiments' pages list the rest."] if next(holes, None) else []
        yield from ("## Missing and diverged runs", "\n".join([*first, *more]))


def _write_pages(analyses: list[Analysis], found: pd.DataFrame, store: Store) -> list[str]:
    """Returns a link to each."""
    by_file: dict[str, list[Analysis]] = {}
    for each in analyses:
        by_file.setdefault(f"{each.study.experiment_name.casefold()}.md", []).append(each)
    for stale in (store.root / "pages").glob("*.md"):
        if stale.name not in by_file:
            stale.unlink()
    links = []
    for file, own in by_file.items():
        name, claim = map(escape_markdown, (own[0].study.experiment_name, own[0].study.experiment.claim))
        rows = readable(found[found["table"].isin([each.study.name for each in own])])
        rows = rows.loc[:, (rows != "").any()]
        parts = [f"# {name}", claim, to_markdown(rows), *(part for each in own for part in _section(each, store))]
        write(store.root / "pages" / file, "\n\n".join(parts) + "\n")
        links.append(f"- [{name}](pages/{quote(file)}): {claim}")
    return links


def _section(analysis: Analysis, store: Store) -> Iterator[str]:
    study = analysis.study
    yield f"## {escape_markdown(study.name)}"
    for suffix, table in tables(analysis).items():
        table.write(store.root / "tables", study.name + suffix)
        yield table.markdown.strip()
    best = [
        (f"{name} on {record.sources}" if study.tuned_on else name, f"runs/{record.id}", str(record.seed))
        for name in analysis.outcomes
        for record in _best_runs(analysis, name)
    ]
    if best:
        yield to_markdown(pd.DataFrame(best, columns=["arm", "best run on dev", "seed"]))
    if holes := list(_holes([study], store)):
        yield "\n".join(holes)
    yield " ".join(_image(png, "../") for png in write_plots(analysis, store))


def _image(png: Path, up: str = "") -> str:
    return f"![{escape_markdown(png.stem)}]({up}plots/{quote(png.name)})"


def _best_runs(analysis: Analysis, name: str) -> list[Record]:
    """What to hand to `xpe predict` or `xpe export`: an arm's best run with weights, for each language if tuned."""
    records = [record for record in analysis.outcomes[name].records if not record.diverged and record.steps]
    records.sort(key=lambda record: rank(record.dev, analysis.study.setting.task.metric), reverse=True)
    return [record for _, record in sorted({record.sources: record for record in records}.items())]


def _best_baselines(analyses: list[Analysis]) -> Iterator[str]:
    """For each setting. Where no study has the baseline, the first arm stands in."""
    for setting, label in setting_names(each.study.setting for each in analyses).items():
        own = [each for each in analyses if each.study.setting == setting]
        arms = [(each, name, arm) for each in own for name, arm in each.study.experiment.arms.items()]
        for each, name, arm in sorted(arms, key=lambda found: found[2] != BASELINE):
            if best := _best_runs(each, name):
                which = label if arm == BASELINE else f"{label}, {name}"
                yield f"- {escape_markdown(which)}: runs/{best[0].id}"
                break


def _holes(studies: list[Study], store: Store) -> Iterator[str]:
    waiting = 0
    for item in plan(studies, store):
        name = f"{item.label}, seed {item.run.seed}, rate {item.run.lr:.2g} (run {item.run.id})"
        if item.ready and (record := store.record(item.run)):
            if record.diverged:
                yield f"- {escape_markdown(name)} diverged by step {record.steps}."
        elif item.ready and (failure := store.failure(item.run)):
            yield f"- {escape_markdown(f'{name} failed: {failure.cause}')}"
        else:
            waiting += 1
    if waiting:
        yield f"- Runs not finished yet: {waiting}."
