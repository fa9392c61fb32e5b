"""Cells become text, categories, numbers and times. A column that could be read in two ways is refused.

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
DECIMALS = {".": ",", ",": "."}  # decimal mark → the mark between thousands
PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
DATE_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
CLOCK = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([AP]M)? ?(Z|UTC|GMT)? ?(?:([+-])(\d\d):?(\d\d)?)?"


def refuse(column: pd.Series, wrong: Any, cause: str) -> NoReturn:
    """Name the first of the `wrong` cells."""
    row, cell = next(iter(column[wrong].items()))
    raise UserError(f"column {column.name!r}, row {row}: {str(cell)[:60]!r} {cause}")


def texts(column: pd.Series) -> pd.Series:
    return _each(column, lambda text: normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ").strip())


def categories(column: pd.Series) -> pd.Series:
    """Letter case, stray spaces and a whole number's ".0" do not tell two values apart."""
    return _each(column, lambda text: re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(normalize("NFKC", text).split())).upper())


def labels(column: pd.Series) -> pd.Series:
    """Categories, without a closing full stop. Truth values become 1 and 0, and NA among them is a missing one."""
    keys = categories(column).str.replace(r"(\w)\.$", r"\1", regex=True)
    found = set(keys.unique()) - set(MISSING)
    return keys.map(TRUTH).fillna("") if {TRUTH.get(key) for key in found} == {"0", "1"} else keys


def ids(column: pd.Series) -> pd.Series:
    keys = categories(column)
    if (rounded := keys.str.fullmatch(r"\d[.,]\d+E\+\d+")).any():
        refuse(column, rounded, "is an id that has lost digits as a number; export the ids as text")
    written = texts(column).drop_duplicates()
    written = written[written.str.contains("[A-Za-z]")]
    if (twins := written.str.upper().duplicated()).any():
        refuse(written, twins, "differs from another id only in letter case; spell them alike, or further apart")
    return keys


def numbers(column: pd.Series, decimal: str | None = None) -> pd.Series:
    """Amounts, with or without a currency, thousands marks, brackets or a trailing minus. Missing ones are NaN."""
    typed = (
        column.map(lambda cell: not isinstance(cell, str)) if column.dtype == object else column.dtype.kind in "biuf"
    )
    typed = pd.Series(typed, column.index)
    result = pd.to_numeric(column[typed], errors="coerce").astype(float).reindex(column.index)
    if (wrong := typed & column.notna() & ~np.isfinite(result)).any():
        refuse(column, wrong, "is not a finite number")
    text = _plain(column[~typed]).str.replace("[ '\u2019]", "", regex=True)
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
    return result.fillna(_settle(written, readings, "a number"))


def times(column: pd.Series, order: str | None = None) -> pd.Series:
    """Dates and times, in UTC where they name a zone. Missing ones are NaT."""
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).astype("datetime64[us]")
    text = _plain(column)
    text, written = text[text != ""], column[text != ""]
    counted = text.str.fullmatch(r"\d+([.,]\d+)?")
    dates = text[~counted].str.replace(r"[T ,]+\d\d?:\d\d.*", "", regex=True)
    clocks = _clocks(text[~counted].str.replace(r"^.*?([T ,]+(\d\d?:\d\d.*))?$", r"\2", regex=True))
    codes, distinct = dates.factorize()
    words = distinct.str.replace(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(\d)(ST|ND|RD|TH)", r"\2", regex=True)
    words = words.str.replace(r"[ ./,-]+", " ", regex=True).str.strip().to_series()
    readings, known = {}, _counted(text[counted].str.replace(",", ".").astype(float))
    for name in [order] if order else DATE_ORDERS:
        days = pd.Series(pd.NaT, words.index, "datetime64[us]")
        for form in (*PLAIN_DATES, *DATE_ORDERS[name]):
            days = days.fillna(pd.to_datetime(words, format=form, errors="coerce"))
        readings[f'date_order = "{name}"'] = pd.concat([clocks + days.to_numpy()[codes], known]).reindex(text.index)
    return _settle(written, readings, "a date").reindex(column.index).astype("datetime64[us]")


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


def _plain(column: pd.Series) -> pd.Series:
    """Upper-case text, with "" for a missing value. Nearly every amount and time is distinct, so this is vectorised."""
    text = column.fillna("") if column.dtype == "str" else _each(column, str)
    text = text.str.normalize("NFKC").str.upper().str.replace(r"\s+", " ", regex=True).str.strip()
    return text.str.replace("[−–]", "-", regex=True).mask(text.isin(MISSING), "")


def _settle(column: pd.Series, readings: dict[str, pd.Series], what: str) -> pd.Series:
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


def _clocks(text: pd.Series) -> pd.Series:
    """Time since midnight UTC; NaT where it cannot be read."""
    codes, distinct = text.mask(text == "", "0:00").factorize()
    parts = distinct.str.extract(f"^{CLOCK}$")
    hour, minute, second, _, _, _, ahead, minutes_ahead = (pd.to_numeric(parts[i], errors="coerce") for i in parts)
    hour = hour.where(parts[3].isna(), hour % 12 + 12 * (parts[3] == "PM")).where((hour < 24) & (minute < 60))
    zone = np.where(parts[5] == "-", -60, 60) * (60 * ahead.fillna(0) + minutes_ahead.fillna(0))
    seconds = 3600 * hour + 60 * minute + second.fillna(0) - zone
    if zone.any():  # then a time without a zone could be in any
        seconds = seconds.where(parts[4].notna() | parts[5].notna())
    return pd.Series(pd.to_timedelta((1e6 * seconds).round().to_numpy()[codes], "us"), text.index)


def _counted(value: pd.Series) -> pd.Series:
    """20240131, a spreadsheet's day number, or seconds or milliseconds since 1970: their ranges do not overlap."""
    seconds = np.select(
        [value.between(2e4, 8e4), value.between(1e8, 5e9), value.between(1e11, 5e12)],
        [((value - 25569) * 86400).round(), value, value / 1000],
        np.nan,
    )
    compact = pd.to_datetime(value[value.between(19e6, 21e6)].astype(int).astype(str), format="%Y%m%d", errors="coerce")
    return pd.Series(pd.to_datetime((1e6 * seconds).round(), unit="us"), value.index).fillna(compact)
