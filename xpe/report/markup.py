"""A frame as CSV or Markdown. Names stay text in both."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd
from tabulate import tabulate


def to_csv(frame: pd.DataFrame) -> str:
    """A spreadsheet would run text that starts like a formula, so such text gets a leading apostrophe."""
    formula = r"^([=@\t\r]|[+-](?s:.*[^\d.]))"  # a signed number is harmless
    texts = {name: column for name, column in frame.items() if not pd.api.types.is_numeric_dtype(column)}
    safe = {name: column.astype("string").str.replace(formula, r"'\1", regex=True) for name, column in texts.items()}
    return frame.assign(**safe).to_csv(index=False, float_format="%.8g", lineterminator="\n")


def to_markdown(shown: pd.DataFrame, rules: Collection[int] = ()) -> str:
    """Markdown has no spanning headings and no rules, so a span is named in its first column, and a rule is a row."""
    spans, names = spanned(shown)
    firsts = [f"{span}: " if span and i == spans.index(span) else "" for i, span in enumerate(spans)]
    header = [escape_markdown(first + name) for first, name in zip(firsts, names, strict=True)]
    rows = []
    for i, cells in enumerate(shown.map(escape_markdown).to_numpy()):
        rows += [["───"] * len(cells), list(cells)] if i in rules else [list(cells)]
    return tabulate(rows, header, "github", disable_numparse=True)


def escape_markdown(text: str) -> str:
    """Escape what could be markup; an underscore inside a word, or a bracket that opens no link, cannot."""
    return re.sub(r"[\\`*|<&~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", text).replace("\n", " ")


def spanned(columns: Iterable[Any]) -> tuple[list[str], list[str]]:
    """The spans and the names of columns that are each a name or a (span, name)."""
    pairs = [("", name) if isinstance(name, str) else name for name in columns]
    return [span for span, _ in pairs], [name for _, name in pairs]
