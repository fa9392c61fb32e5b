"""Cells become text, categories and numbers. A column that could be read in two ways is refused.

Each function takes a column that has its header as its name and row numbers as its index.
"""

import re
from collections.abc import Callable
from typing import Any, NoReturn
from unicodedata import normalize

import numpy as np
import pandas as pd

from xpe.errors import UserError

MISSING = ["", "-", "NA", "N/A", "#N/A", "NAN", "NAT", "NULL", "NONE"]  # in numbers and times; elsewhere they are text
TRUTH = dict.fromkeys(("1", "TRUE", "YES"), "1") | dict.fromkeys(("0", "FALSE", "NO"), "0")
CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪₫₴₦]|[A-Z]{3}"
SIDE = r"^(CR|DR)\.? ?([^A-Z].*)$|^(.*[^A-Z])(CR|DR)\.?$"  # credit or debit, before an amount or after it
# With a file for each split, a row's number is its file's place here times ROWS, plus its number in that file.
FILES, ROWS = ("", "train", "dev", "test"), 10**9
DECIMALS = {".": ",", ",": "."}  # decimal mark → the mark between thousands


def refuse(column: pd.Series, wrong: Any, cause: str) -> NoReturn:
    """Name the first of the `wrong` cells."""
    row, cell = next(iter(column[wrong].items()))
    file, row = divmod(row, ROWS) if isinstance(row, int) else (0, row)
    where = f"row {row} of the {FILES[file]} file" if file else f"row {row}"
    raise UserError(f"column {column.name!r}, {where}: {str(cell)[:60]!r} {cause}")


def texts(column: pd.Series) -> pd.Series:
    return _each(column, lambda text: normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ").strip())


def categories(column: pd.Series) -> pd.Series:
    """Letter case, stray spaces and a whole number's ".0" do not tell two values apart."""
    return _each(column, lambda text: _tidy(text).upper())


def _tidy(text: str) -> str:
    return re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(normalize("NFKC", text).split()))


def labels(column: pd.Series) -> pd.Series:
    """Categories, without a closing full stop. Truth values become 1 and 0, and NA among them is a missing one."""
    keys = categories(column).str.replace(r"(\w)\.$", r"\1", regex=True)
    found = set(keys.unique()) - set(MISSING)
    return keys.map(TRUTH).fillna("") if {TRUTH.get(key) for key in found} == {"0", "1"} else keys


def ids(column: pd.Series, match_case: bool | None = None) -> pd.Series:
    keys = categories(column)
    if (rounded := keys.str.fullmatch(r"\d[.,]\d+E\+\d+")).any():
        refuse(column, rounded, "is an id that has lost digits as a number; export the ids as text")
    if match_case is not None:
        return _each(column, _tidy) if match_case else keys
    written = texts(column).drop_duplicates()
    written = written[written.str.contains("[A-Za-z]")]
    if (twins := written.str.upper().duplicated()).any():
        refuse(
            written,
            twins,
            "differs from another id only in letter case; set match_case = false if they are one, or true",
        )
    return keys


def numbers(column: pd.Series, decimal: str | None = None) -> pd.Series:
    """Amounts, with or without a currency, thousands marks, brackets, CR or a trailing minus. Missing ones are NaN."""
    typed = (
        column.map(lambda cell: not isinstance(cell, str)) if column.dtype == object else column.dtype.kind in "biuf"
    )
    typed = pd.Series(typed, column.index)
    result = pd.to_numeric(column[typed], errors="coerce").astype(float).reindex(column.index)
    if (wrong := typed & column.notna() & ~np.isfinite(result)).any():
        refuse(column, wrong, "is not a finite number")
    text, signs = _sides(plain(column[~typed]))
    text = text.str.replace("[ '\u2019]", "", regex=True)
    text, written = text[text != ""], column.loc[text.index[text != ""]]
    bare = text.str.replace(CURRENCY, "", regex=True)
    if len(marks := text[bare != text].str.extract(f"({CURRENCY})")[0].drop_duplicates()) > 1:
        refuse(column, marks.index[1:], f"is not in {marks.iloc[0]}, as earlier amounts are")
    bare = bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(r"^(.*)-$", r"-\1", regex=True)
    readings = {}
    for point in [decimal] if decimal else DECIMALS:
        mark = DECIMALS[point]
        fits = bare.str.fullmatch(
            rf"[+-]?(\d*|[1-9]\d{{0,2}}([{mark}]\d\d\d?)*[{mark}]\d\d\d)([{point}]\d*)?(E[+-]?\d+)?"
        )
        digits = bare.where(fits & bare.str.contains(r"^\D*\d") & ~bare.str.contains(r"^\D*E")).str.replace(mark, "")
        read = digits.str.replace(point, ".").astype(float)
        readings[f'decimal = "{point}"'] = read.where(np.isfinite(read))
    read = settle(written, readings, "a number")
    if (twice := (read < 0) & (signs.reindex(read.index) != 0)).any():
        refuse(written, twice, "has both a sign and CR or DR")
    return result.fillna(read.mask(signs.reindex(read.index) < 0, -read))


def _sides(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Amounts without their CR or DR, and −1, 1 or 0 for each. CR is negative; if only DR is marked, that is."""
    side = text[text.str.contains("CR|DR")].str.extract(SIDE).dropna(how="all")
    marks = side[0].fillna(side[3])
    signs = (marks == ("CR" if (marks == "CR").any() else "DR")).map({True: -1, False: 1})
    return text.mask(text.index.isin(side.index), side[1].fillna(side[2])), signs.reindex(text.index, fill_value=0)


def _each(column: pd.Series, clean: Callable[[str], str]) -> pd.Series:
    """`clean` of each cell as text, worked out once for each distinct cell."""
    if column.dtype == object and (nested := column.map(lambda cell: isinstance(cell, list | dict | np.ndarray))).any():
        refuse(column, nested, "is not a single value")
    codes, distinct = column.factorize()
    cleaned = pd.array([*(clean(_as_text(cell)) for cell in distinct.tolist()), ""], dtype="str")
    return pd.Series(cleaned.take(codes), column.index, name=column.name)


def _as_text(cell: Any) -> str:
    """A spreadsheet holds whole numbers as floats, exactly up to 15 digits."""
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}" if abs(cell) < 1e15 else f"{cell:.14e}"
    return str(cell)


def plain(column: pd.Series) -> pd.Series:
    """Upper-case text, with "" for a missing value. Nearly every amount and time is distinct, so this is vectorised."""
    text = column.fillna("") if column.dtype == "str" else _each(column, str)
    text = text.str.normalize("NFKC").str.upper().str.replace(r"\s+", " ", regex=True).str.strip()
    return text.str.replace("[−–]", "-", regex=True).mask(text.isin(MISSING), "")


def settle(column: pd.Series, readings: dict[str, pd.Series], what: str) -> pd.Series:
    """The one reading that fits every cell. `readings` are keyed by the task file's line that would choose them."""
    complete = {choice: read for choice, read in readings.items() if read.notna().all()}
    if not complete:
        best = max(readings.values(), key=pd.Series.count)
        refuse(column, best.isna(), f"is not {what} in the spelling of the column's other cells")
    first, *others = complete.values()
    for other in others:
        if not other.equals(first):
            refuse(column, other != first, f"is ambiguous; set {' or '.join(complete)}")
    return first
