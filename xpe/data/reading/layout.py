"""From a file's cells to a task's frame. Built-in tasks, task files and `xpe predict` all come through here."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from xpe.data.reading import values
from xpe.data.reading.cells import read_columns
from xpe.data.reading.times import times
from xpe.errors import explained

MOST_TEXTS, MOST_EVENTS = 1_000_000, 5_000_000


@dataclass(frozen=True)
class Layout:
    """Where a task's files keep each column of its frame, and how they spell what is ambiguous."""

    headers: dict[str, str]  # a column of the frame → its header
    numeric: list[str] = field(default_factory=list)  # the columns that hold numbers
    decimal: str | None = None
    date_order: str | None = None
    encoding: str = "utf-8-sig"
    time_format: str | None = None

    def cells(self, path: Path) -> pd.DataFrame:
        most = MOST_TEXTS if "text" in self.headers else MOST_EVENTS
        return read_columns(path, list(dict.fromkeys(self.headers.values())), self.encoding, most)

    def clean(self, cells: pd.DataFrame, origin: object) -> pd.DataFrame:
        """The frame's columns, for every row of `cells`. A missing value is "", NaN or NaT."""
        with explained(f"cannot use {origin}"):
            return pd.DataFrame({name: self._clean(name, cells[header]) for name, header in self.headers.items()})

    def spellings(self, name: str, cells: pd.DataFrame) -> dict[str, str]:
        """How each clean value of a column is most often written."""
        written = values.texts(cells[self.headers[name]])
        commonest_last = written.value_counts().sort_index().sort_values(kind="stable").index.to_series()
        return dict(zip(self._clean(name, commonest_last), commonest_last, strict=True))

    def _clean(self, name: str, column: pd.Series) -> pd.Series:
        if name in self.numeric:
            return values.numbers(column, self.decimal)
        if name == "time":
            return times(column, self.date_order, self.time_format)
        cleaners = {"text": values.texts, "entity": values.ids, "label": values.labels}
        return cleaners.get(name, values.categories)(column)
