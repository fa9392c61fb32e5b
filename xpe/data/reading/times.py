"""Cells become dates and times. A column that could be read in two ways is refused."""

import numpy as np
import pandas as pd

from xpe.data.reading.values import numbers, plain, refuse, settle
from xpe.errors import UserError

PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
DATE_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
CLOCK = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([AP]M)? ?(Z|UTC|GMT)? ?(?:([+-])(\d\d):?(\d\d)?)?"
DAY_AND_CLOCK = r"(\d{1,5})(?: DAYS?,?)? (\d\d?:\d\d[\d:.]*)"
NUMBER = "number"
# Counts from a known start: the range in which a number is taken for one, its start, and its unit in seconds.
COUNTS: dict[str, list[tuple[tuple[float, float], float, float]]] = {
    "spreadsheet": [((2e4, 8e4), -25569 * 86400, 86400)],
    "unix": [((1e8, 5e9), 0, 1), ((1e11, 5e12), 0, 1e-3)],
}
DIGIT_DATES = {
    "ymd": ("%Y%m%d", "%y%m%d", "%Y%m", "%Y%j", "%y%j"),
    "dmy": ("%d%m%Y", "%d%m%y"),
    "mdy": ("%m%d%Y", "%m%d%y"),
}
DIGIT_CLOCKS = ("%H", "%H%M", "%H%M%S")
LIKELY_YEARS = (1950, 2035)  # of a date that is guessed from bare digits


def times(
    column: pd.Series, order: str | None = None, time_format: str | None = None, decimal: str | None = None
) -> pd.Series:
    """Dates and times, in UTC where they name a zone. Missing ones are NaT.

    Times from an unnamed start are durations if they have days and a clock, and else plain numbers.
    """
    if column.dtype.kind == "m":
        return column.astype("timedelta64[us]")
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).astype("datetime64[us]")
    text = plain(column)
    text, written = text[text != ""], column[text != ""]
    if len(text) and time_format in (None, NUMBER) and text.str.fullmatch(DAY_AND_CLOCK).all():
        return _days_and_clocks(text, written, time_format).reindex(column.index)
    if time_format == NUMBER:
        return numbers(column, decimal)
    if time_format:
        read = _formatted(text, time_format)
        if read.isna().any():
            refuse(written, read.isna(), f'does not fit time_format = "{time_format}"')
    else:
        bare = text.str.fullmatch(r"\d+([.,]\d+)?")
        known = _digits(text[bare], written[bare], order)
        readings = {
            line: pd.concat([read, known]).reindex(text.index) for line, read in _spelled(text[~bare], order).items()
        }
        read = settle(written, readings, "a date")
    return read.reindex(column.index).astype("datetime64[us]")


def check_time_format(time_format: str) -> None:
    if time_format not in (NUMBER, *COUNTS) and "%" not in time_format:
        raise UserError(f'time_format must be a pattern such as "%Y%m%d%H%M", or one of {", ".join([NUMBER, *COUNTS])}')


def _days_and_clocks(text: pd.Series, written: pd.Series, time_format: str | None) -> pd.Series:
    days = text.str.replace(DAY_AND_CLOCK, r"\1", regex=True).astype("int64")
    if not time_format and days.min() >= COUNTS["spreadsheet"][0][0][0]:
        refuse(written, days > 0, f'may be a date; set time_format = "{NUMBER}" if it is a day\'s number and a clock')
    read = pd.to_timedelta(days, "D") + clocks(text.str.replace(DAY_AND_CLOCK, r"\2", regex=True))
    if read.isna().any():
        refuse(written, read.isna(), "is not a day's number and a time of day")
    return read.astype("timedelta64[us]")


def _spelled(text: pd.Series, order: str | None) -> dict[str, pd.Series]:
    """Each reading of dates that have separators or month names, by the task file's line that would choose it."""
    dates = text.str.replace(r"[T ,]+\d\d?:\d\d.*", "", regex=True)
    since_midnight = clocks(text.str.replace(r"^.*?([T ,]+(\d\d?:\d\d.*))?$", r"\2", regex=True))
    codes, distinct = dates.factorize()
    words = distinct.str.replace(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(\d)(ST|ND|RD|TH)", r"\2", regex=True)
    words = words.str.replace(r"[ ./,-]+", " ", regex=True).str.strip().to_series()
    readings = {}
    for name in [order] if order else DATE_ORDERS:
        days = pd.Series(pd.NaT, words.index, "datetime64[us]")
        for form in (*PLAIN_DATES, *DATE_ORDERS[name]):
            days = days.fillna(pd.to_datetime(words, format=form, errors="coerce"))
        readings[f'date_order = "{name}"'] = since_midnight + days.to_numpy()[codes]
    return readings


def clocks(text: pd.Series) -> pd.Series:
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


def _digits(text: pd.Series, written: pd.Series, order: str | None) -> pd.Series:
    """Bare numbers: 20240131 or a count from a known start, unless all of them are dates in another way too."""
    if text.empty:
        return pd.Series(pd.NaT, text.index, "datetime64[us]")
    usual, name = _formatted(text.where(text.str.fullmatch(r"(19|20)\d{6}")), "%Y%m%d"), "%Y%m%d"
    for count in COUNTS:
        read = _formatted(text.mask(text.str.startswith("0")), count)
        if read.notna().any():
            usual, name = usual.fillna(read), count
    readings = {name: usual} if usual.notna().all() else {}
    for each in [order] if order else DIGIT_DATES:
        with_clocks = [date + clock for date in DIGIT_DATES[each] if "%d" in date for clock in DIGIT_CLOCKS]
        for pattern in (*DIGIT_DATES[each], *with_clocks):
            if pattern not in readings and _all_fit(text[:100], pattern) and _all_fit(text, pattern):
                readings[pattern] = _formatted(text, pattern)
    if not readings:
        advice = f'set time_format to its pattern, or time_format = "{NUMBER}" for steps or seconds'
        refuse(written, usual.isna(), f"is not a date that can be told from its digits; {advice}")
    return settle(written, {f'time_format = "{name}"': read for name, read in readings.items()}, "a date")


def _all_fit(text: pd.Series, pattern: str) -> bool:
    return bool(_formatted(text, pattern).dt.year.between(*LIKELY_YEARS).all())


def _formatted(text: pd.Series, time_format: str) -> pd.Series:
    """NaT where a cell does not fit."""
    if time_format in COUNTS:
        value = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
        seconds = pd.Series(np.nan, text.index)
        for limits, start, unit in COUNTS[time_format]:
            seconds = seconds.mask(value.between(*limits), start + (value * unit).round(0 if unit > 1 else 6))
        return pd.to_datetime((1e6 * seconds).round(), unit="us").astype("datetime64[us]")
    example = pd.Timestamp(2000, 1, 1).strftime(time_format)
    if example.isdigit():
        # strptime takes one digit where two belong, and a spreadsheet drops a number's leading zero.
        text = text.where(text.str.len().between(len(example) - 1, len(example))).str.zfill(len(example))
    read = pd.to_datetime(text, format=time_format, errors="coerce", utc=True)
    return read.dt.tz_localize(None).astype("datetime64[us]")
