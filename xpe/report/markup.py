"""A frame as CSV, Markdown or LaTeX. Names stay text in all three."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import pandas as pd
from tabulate import tabulate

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
    "–": "--",
    "“": "``",
    "”": "''",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
    "\n": " ",
}


def to_csv(frame: pd.DataFrame) -> str:
    """A spreadsheet would run text that starts like a formula, so such text gets a leading apostrophe."""
    formula = r"^([=@\t\r]|[+-](?s:.*[^\d.]))"  # a signed number is harmless
    texts = {name: column for name, column in frame.items() if not pd.api.types.is_numeric_dtype(column)}
    safe = {name: column.astype("string").str.replace(formula, r"'\1", regex=True) for name, column in texts.items()}
    return frame.assign(**safe).to_csv(index=False, float_format="%.8g", lineterminator="\n")


def to_markdown(shown: pd.DataFrame) -> str:
    """Markdown has no spanning headings, so a span is named in its first column."""
    spans, names = _spanned(shown)
    firsts = [f"{span}: " if span and i == spans.index(span) else "" for i, span in enumerate(spans)]
    header = [escape_markdown(first + name) for first, name in zip(firsts, names, strict=True)]
    return tabulate(shown.map(escape_markdown).to_numpy(), header, "github", disable_numparse=True)


def escape_markdown(text: str) -> str:
    """Escape what could be markup; an underscore inside a word, or a bracket that opens no link, cannot."""
    return re.sub(r"[\\`*|<&~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", text).replace("\n", " ")


def to_latex(shown: pd.DataFrame, caption: str, label: str) -> str:
    """A booktabs table. A column named (span, name) gets its span as a heading above it."""
    # The group and the metric head their block of rows, which keeps the table within a page's width.
    headings = [name for name in ("group", "metric") if name in shown]
    columns = [name for name in shown if name not in headings]
    spans, names = _spanned(columns)
    align = "".join(
        "l" if name in ("arm", "effect", "comparison", "verdict", "source → target") else "r" for name in names
    )
    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table}[htbp]", r"\centering\scriptsize"]
    gap = 8 if any(spans) else 3  # a heading that is wider than its columns would stretch the last one alone
    lines += [rf"\setlength{{\tabcolsep}}{{{gap}pt}}", rf"\caption{{{_latex(caption)}}}"]
    lines += [rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', label)}}}", r"\smallskip"]
    lines += [rf"\begin{{tabular}}{{@{{}}{align}@{{}}}}", r"\toprule", *_spans(spans), _line(names)]
    for heading, block in shown.groupby(headings, sort=False) if headings else [((), shown)]:
        title = rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{\itshape {_latex(', '.join(heading))}}} \\"
        lines.append(r"\midrule")
        if heading:
            lines.append(title)
        lines += map(_line, block[columns].to_numpy())
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _spanned(columns: Iterable[Any]) -> tuple[list[str], list[str]]:
    pairs = [("", name) if isinstance(name, str) else name for name in columns]
    return [span for span, _ in pairs], [name for _, name in pairs]


def _latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def _line(cells: Iterable[str]) -> str:
    return " & ".join(map(_latex, cells)) + r" \\"


def _spans(spans: Iterable[str]) -> list[str]:
    cells, rules, at = [], "", 1
    for span, alike in groupby(spans):
        n = len(list(alike))
        cells.append(rf"\multicolumn{{{n}}}{{c}}{{{_latex(span)}}}")
        if span:
            rules += rf"\cmidrule(l){{{at}-{at + n - 1}}}"
        at += n
    return [" & ".join(cells) + r" \\", rules] if rules else []
