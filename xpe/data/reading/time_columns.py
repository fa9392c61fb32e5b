"""A time that is spread over several columns, such as a year, a month, a day and a clock."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from xpe.data.reading import values
from xpe.data.reading.distinct import by_distinct, joined
from xpe.data.reading.headers import heading
from xpe.data.reading.times import CLOCK, NUMBER, clocks, times
from xpe.errors import UserError

DATE_PARTS = ("year", "month", "day")
CLOCK_PARTS = {"hour": (3600, 24), "minute": (60, 60), "second": (1, 61)}  # the seconds in one, and how many there are


def times_from_columns(columns: Sequence[pd.Series], order: str | None, time_format: str | None) -> pd.Series:
    """A pattern reads the cells joined by blanks. Without one, headers and colons show which column is what."""
    texts = [by_distinct(column, _text) for column in columns]
    if time_format and "%" in time_format:
        return by_distinct(joined(texts, " "), partial(times, time_format=time_format))
    dates, since_midnight = [], []
    for text in texts:
        written = text.cat.categories[text.cat.categories != ""]
        if (unit := _part(text)) in CLOCK_PARTS and not written.str.contains(":").any():
            since_midnight.append(by_distinct(text, partial(_count, *CLOCK_PARTS[unit])))
        elif len(written) and written.str.fullmatch(CLOCK).mean() > 0.5:
            since_midnight.append(by_distinct(text, _clock))
        else:
            dates.append(text)
    if sorted(map(_part, dates)) == sorted(DATE_PARTS):
        dates, order = sorted(dates, key=lambda text: DATE_PARTS.index(_part(text))), "ymd"
    if len(dates) not in (1, 3):
        raise UserError('the columns of time are not a date and a clock; set time_format, such as "%Y%m%d %H%M"')
    read = by_distinct(joined(dates, " "), partial(times, order=order, time_format=time_format))
    if time_format == NUMBER:  # a day's number
        read = pd.to_timedelta(read, "D").astype("timedelta64[us]")
    return sum(since_midnight, read)


def _text(column: pd.Series) -> pd.Series:
    return values.plain(column).str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1", regex=True)  # a sheet's date


def _part(column: pd.Series) -> str:
    name = heading(column.name).removesuffix("s")
    return next((part for part in (*DATE_PARTS, *CLOCK_PARTS) if name.startswith(part) or name.endswith(part)), "")


def _clock(text: pd.Series) -> pd.Series:
    read = clocks(text).where(text != "")
    if (wrong := read.isna() & (text != "")).any():
        values.refuse(text, wrong, "is not a time of day")
    return read


def _count(seconds: int, most: int, text: pd.Series) -> pd.Series:
    count = values.numbers(text, ".")
    if (wrong := (count < 0) | (count >= most)).any():
        values.refuse(text, wrong, f"is not from 0 to {most - 1}")
    return pd.to_timedelta(count * seconds, "s").astype("timedelta64[us]")
