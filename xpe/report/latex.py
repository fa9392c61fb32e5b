"""A frame as a booktabs table, for an article of one column or two. Names stay text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Any

import pandas as pd

from xpe.report.markup import spanned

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
    "§": r"\S{}",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
    "\n": " ",
}
WORDS = ("arm", "claim", "task", "answer", "effect", "comparison", "verdict", "source → target")  # aligned left
HEADINGS = ("group", "metric")  # they head their block of rows, which keeps the table narrow
COLUMN, PAGE = 52, 112  # the characters that fit across each
PARAGRAPH, NARROWEST = 30, 18  # the characters of a column that wraps


def to_latex(shown: pd.DataFrame, caption: str, notes: str, label: str, rules: Collection[int] = ()) -> str:
    """A column named (span, name) gets its span as a heading above it. `rules` go above those rows."""
    parts = list(_side_by_side(shown))
    kind = "table" if max(map(_width, parts)) <= COLUMN else "table*"
    lines = [r"% Needs \usepackage{booktabs}."]
    for i, part in enumerate(parts):
        name = re.sub("[^A-Za-z0-9]+", "-", f"{label}-{i + 1}" if i else label)
        lines += [rf"\begin{{{kind}}}[tp]", r"\centering\scriptsize", r"\setlength{\tabcolsep}{3pt}"]
        lines += [rf"\caption{{{_latex(caption + ' (continued)' * bool(i))}}}", rf"\label{{tab:{name}}}"]
        lines += [r"\smallskip", *_tabular(part, rules), r"\par\smallskip"]
        lines += [rf"\parbox{{\linewidth}}{{\raggedright {_latex(notes)}}}", rf"\end{{{kind}}}"]
    return "\n".join([*lines, ""])


def _side_by_side(shown: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """As many spans as fit across a page, each time with the columns that have none."""
    spans = spanned(shown)[0]

    def only(chosen: list[str]) -> pd.DataFrame:
        return shown.iloc[:, [i for i, span in enumerate(spans) if not span or span in chosen]]

    chosen: list[str] = []
    for span in dict.fromkeys(filter(None, spans)):
        if chosen and _width(only([*chosen, span])) > PAGE:
            yield only(chosen)
            chosen = []
        chosen.append(span)
    yield only(chosen)


def _widths(shown: pd.DataFrame) -> dict[Any, int]:
    pairs = zip(shown, spanned(shown)[1], strict=True)
    return {column: max(map(len, [name, *shown[column]])) for column, name in pairs if column not in HEADINGS}


def _width(shown: pd.DataFrame, paragraph: int = PARAGRAPH) -> int:
    """A heading may be wider than the columns below it."""
    widths, below = _widths(shown), Counter[str]()
    for span, width in zip(spanned(widths)[0], widths.values(), strict=True):
        below[span] += min(width, paragraph) + 2
    return sum(max(width, min(len(span), PARAGRAPH) + 2) for span, width in below.items())


def _tabular(shown: pd.DataFrame, rules: Collection[int]) -> Iterator[str]:
    headings, widths = [name for name in HEADINGS if name in shown], _widths(shown)
    spans, names = spanned(widths)
    paragraph = next((n for n in range(PARAGRAPH, NARROWEST, -1) if _width(shown, n) <= PAGE), NARROWEST)
    wrapped = [width > paragraph for width in widths.values()]
    align = ["l" if name in WORDS else "r" for name in names]

    def line(cells: Iterable[str]) -> str:
        boxed = (
            rf"\parbox[t]{{{paragraph / 2:g}em}}{{\raggedright {_latex(cell)}\strut}}" if wraps else _latex(cell)
            for cell, wraps in zip(cells, wrapped, strict=True)
        )
        return " & ".join(boxed) + r" \\"

    yield from [rf"\begin{{tabular}}{{@{{}}{''.join(align)}@{{}}}}", r"\toprule", *_spans(spans), line(names)]
    shown = shown.reset_index(drop=True)
    for heading, block in shown.groupby(headings, sort=False) if headings else [((), shown)]:
        yield r"\midrule"
        if heading:
            yield rf"\multicolumn{{{len(names)}}}{{@{{}}l}}{{\itshape {_latex(', '.join(heading))}}} \\"
        for i, cells in zip(block.index, block[list(widths)].to_numpy(), strict=True):
            if i in rules:
                yield r"\midrule"
            yield line(cells)
    yield from [r"\bottomrule", r"\end{tabular}"]


def _latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def _spans(spans: Iterable[str]) -> list[str]:
    """A long heading is broken at its commas, or it would stretch its last column."""
    cells, rules, at = [], "", 1
    for span, alike in groupby(spans):
        n, text = len(list(alike)), _latex(span)
        if len(span) > PARAGRAPH:
            text = r"\shortstack{" + text.replace(", ", r",\\{}") + "}"
        cells.append(rf"\multicolumn{{{n}}}{{c}}{{{text}}}")
        if span:
            rules += rf"\cmidrule(l){{{at}-{at + n - 1}}}"
        at += n
    return [" & ".join(cells) + r" \\", rules] if rules else []
