"""A comparison as CSV, Markdown and LaTeX. Names stay text in all three."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from xpe.compare import Comparison
from xpe.files import write
from xpe.settings import CLASSICAL

UNITS = {
    "accuracy": "accuracy (%)",
    "nll": "NLL (nats per event)",
    "early_loss": "early loss (nats)",
    "early_peak_gradient": "early peak gradient norm",
}
LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "*": "{*}",
    "×": r"$\times$",
    "−": "$-$",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
    "\n": " ",
}


def write_tables(comparison: Comparison, folder: Path) -> str:
    """Write the study's table, and that of its contrasts if it has any. Returns their Markdown."""
    pages, name = [], comparison.study.name
    for stem, frame in ((name, comparison.table), (f"{name}_effects", comparison.effects)):
        if len(frame):
            notes = describe(comparison) + (footnotes(comparison) if stem == name else [])
            shown = display(frame, "arm" if stem == name else "effect")
            pages.append(f"{to_markdown(shown)}\n\n{escape_markdown(' '.join(notes))}\n")
            write(folder / f"{stem}.csv", to_csv(frame.drop(columns="points").assign(**_provenance(comparison))))
            write(folder / f"{stem}.md", pages[-1])
            write(folder / f"{stem}.tex", to_latex(shown, " ".join([comparison.study.experiment.claim, *notes]), stem))
    return "\n".join(pages)


def number(value: float, metric: str, sign: str = "") -> str:
    if pd.isna(value):
        return ""
    return f"{value:{sign}z.{1 if metric == 'accuracy' else 3}f}".replace("-", "−").replace("inf", "∞")


def interval(row: Any) -> str:
    return "" if pd.isna(row.diff) else f"[{number(row.low, row.metric, '+')}, {number(row.high, row.metric, '+')}]"


def display(frame: pd.DataFrame, first: str) -> pd.DataFrame:
    """The table as people read it: rounded text, without the columns that are empty."""
    rows = []
    for row in frame.itertuples():
        spread = number(row.sd, row.metric)
        rows.append(
            {
                "group": row.group,
                "metric": UNITS[row.metric] if frame["metric"].nunique() > 1 else "",
                first: row.arm,
                "mean ± sd": number(row.mean, row.metric) + (spread and f" ± {spread}"),
                "published": number(row.published, row.metric),
                "difference": number(row.diff, row.metric, "+"),
                "95% interval": interval(row),
                "p (Holm)": "" if pd.isna(row.p_holm) else "<0.001" if row.p_holm < 0.001 else f"{row.p_holm:.3f}",
                "verdict": "" if pd.isna(row.verdict) else row.verdict,
                "parameters": "" if pd.isna(row.params) else f"{row.params:,}",
                "rate": "" if pd.isna(row.lr) else f"{row.lr:.2g}" + "†" * bool(row.lr_at_edge),
            }
        )
    shown = pd.DataFrame(rows)
    return shown.loc[:, (shown != "").any()]


def describe(comparison: Comparison) -> list[str]:
    study, records = comparison.study, _records(comparison)
    task, backbone, recipe = study.setting.task, study.setting.backbone, study.setting.recipe
    name = Path(backbone.name).name if Path(backbone.name).is_absolute() else backbone.name
    readout = f", {recipe.readout} readout" if recipe.readout else ""
    notes = [
        f"Test {UNITS[task.metric]} on {task.name}. Backbone: {name}, {backbone.layers} layers{readout}.",
        f"{recipe.steps:,} steps of {recipe.batch}; seeds: {study.seeds}.",
    ]
    if "+" in (precision := _provenance(comparison)["precision"]):
        notes.append(f"This table mixes precisions ({precision}).")
    if task.languages:
        notes.append(f"Target languages are a fixed sample: {', '.join(task.languages)}.")
    if truncated := max((record["truncated"] for record in records), default=0):
        notes.append(f"Rows truncated to fit: {truncated}.")
    return notes


def footnotes(comparison: Comparison) -> list[str]:
    experiment, table = comparison.study.experiment, comparison.table
    references = dict.fromkeys(table["reference"])
    notes = [f"Differences are from the reference arm ({'; '.join(references)})."]
    if len(references) > 1:
        notes.append("An arm's reference is the nearest one above it.")
    if table["lr_at_edge"].any():
        notes.append("† The rate is at the edge of its grid.")
    if any(arm.control in CLASSICAL for arm in experiment.arms.values()):
        notes.append("The rate of the counts is their number of pseudo-events.")
    return [*notes, experiment.note] if experiment.note else notes


def to_csv(frame: pd.DataFrame) -> str:
    """A spreadsheet would run text that starts like a formula, so such text gets a leading apostrophe."""
    safe = frame.map(lambda cell: f"'{cell}" if isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) else cell)
    return safe.astype(frame.dtypes).to_csv(index=False, float_format="%.8g", lineterminator="\n")


def to_markdown(shown: pd.DataFrame) -> str:
    return tabulate(shown.map(escape_markdown).to_numpy(), list(shown), "github", disable_numparse=True)


def escape_markdown(text: str) -> str:
    """Escape what could be markup; an underscore inside a word, or a bracket that opens no link, cannot."""
    return re.sub(r"[\\`*|<&~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", text).replace("\n", " ")


def to_latex(shown: pd.DataFrame, caption: str, label: str) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(LATEX))

    def line(cells: Any) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    # The group and the metric head their block of rows, which keeps the table within a page's width.
    headings = [name for name in ("group", "metric") if name in shown]
    columns = [name for name in shown if name not in headings]
    align = "".join("l" if name in ("arm", "effect", "verdict") else "r" for name in columns)
    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table}[htbp]", r"\centering\scriptsize"]
    lines += [r"\setlength{\tabcolsep}{3pt}", rf"\caption{{{escape(caption)}}}"]
    lines += [rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', label)}}}", rf"\begin{{tabular}}{{@{{}}{align}@{{}}}}"]
    lines += [r"\toprule", line(columns)]
    for heading, block in shown.groupby(headings, sort=False):
        lines += [r"\midrule", rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{\itshape {escape(', '.join(heading))}}} \\"]
        lines += map(line, block[columns].to_numpy())
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _records(comparison: Comparison) -> list[dict[str, Any]]:
    return [record for result in comparison.results.values() for record in result.records]


def _provenance(comparison: Comparison) -> dict[str, str]:
    used = {each for record in _records(comparison) if record["precision"] for each in record["precision"].split("+")}
    return {"precision": "+".join(sorted(used))}
