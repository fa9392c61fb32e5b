"""From a file's cells to a task's frame. Built-in tasks, task files and `xpe predict` all come through here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from xpe.data.reading import values
from xpe.data.reading.cells import Reader
from xpe.data.reading.distinct import by_distinct, joined
from xpe.data.reading.time_columns import times_from_columns
from xpe.data.reading.times import times
from xpe.errors import UserError, explained

MOST_TEXTS, MOST_EVENTS = 1_000_000, 25_000_000
PAIR = "\x1f"  # between the two texts of a pair


@dataclass(frozen=True)
class Layout:
    """Where a task's files keep each column of its frame, and how they spell what is ambiguous."""

    headers: dict[str, Any]  # a column of the frame → its header, or a list of them
    numeric: list[str] = field(default_factory=list)  # the columns that hold numbers
    decimal: str | None = None
    date_order: str | None = None
    encoding: str = "utf-8-sig"
    time_format: str | None = None
    columns: list[str] = field(default_factory=list)  # of a file without a header
    match_case: bool | None = None

    @property
    def names(self) -> list[str]:
        """Every header in use."""
        return list(dict.fromkeys(header for name in self.headers for header in self.headers_of(name)))

    @property
    def titles(self) -> dict[str, str]:
        """The frame's columns, as messages call them."""
        return {name: " + ".join(self.headers_of(name)) for name in self.headers}

    @property
    def has_pairs(self) -> bool:
        return isinstance(self.headers.get("text"), list)

    def headers_of(self, name: str) -> list[str]:
        return self.headers[name] if isinstance(self.headers[name], list) else [self.headers[name]]

    def reader(self, path: Path) -> Reader:
        return Reader(path, self.encoding, self.columns)

    def cells(self, source: Path | Mapping[str, Path]) -> pd.DataFrame:
        """Of one file, or of a file for each split. Then a row's number also tells its file."""
        most = MOST_TEXTS if "text" in self.headers else MOST_EVENTS
        if isinstance(source, Path):
            return self.reader(source).read(self.names, most)
        parts = [self.cells(path) for path in source.values()]
        if sum(map(len, parts)) > most:
            raise UserError(f"the files together are over the limit of {most:,} rows")
        index = [
            part.index + values.FILES.index(split) * values.ROWS for split, part in zip(source, parts, strict=True)
        ]
        columns = {name: _stacked([part[name] for part in parts]) for name in self.names}
        return pd.DataFrame(columns, copy=False).set_axis(index[0].append(index[1:]))

    def clean(self, cells: pd.DataFrame, origin: object) -> pd.DataFrame:
        """The frame's columns, for every row of `cells`. A missing value is "", NaN or NaT."""
        with explained(f"cannot use {origin}"):
            frame = pd.DataFrame({name: self._column(name, cells) for name in self.headers}, copy=False)
        return frame.astype("str") if "text" in self.headers else frame

    def spellings(self, name: str, cells: pd.DataFrame) -> dict[str, str]:
        """How each clean value of a column is most often written."""
        counts = by_distinct(cells[self.headers[name]], values.texts).value_counts()
        counts.index = counts.index.astype("str")
        commonest_last = counts.sort_index().sort_values(kind="stable").index.to_series()
        return dict(zip(self._clean(name, commonest_last), commonest_last, strict=True))

    def _column(self, name: str, cells: pd.DataFrame) -> pd.Series:
        columns = [cells[header] for header in self.headers_of(name)]
        if name == "time" and len(columns) > 1:
            return times_from_columns(columns, self.date_order, self.time_format)
        parts = [by_distinct(column, partial(self._clean, name)) for column in columns]
        return parts[0] if len(parts) == 1 else joined(parts, PAIR if name == "text" else " | ")

    def _clean(self, name: str, column: pd.Series) -> pd.Series:
        if name in self.numeric:
            return values.numbers(column, self.decimal)
        if name == "time":
            return times(column, self.date_order, self.time_format, self.decimal)
        if name == "entity":
            return values.ids(column, self.match_case)
        if name == "text":
            return values.texts(column).str.replace(PAIR, " ") if self.has_pairs else values.texts(column)
        return values.labels(column) if name == "label" else values.categories(column)


def _stacked(parts: list[pd.Series]) -> pd.Series:
    if all(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
        return pd.Series(pd.api.types.union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)
