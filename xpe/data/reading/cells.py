"""Named columns out of a file as people save it. Cells come back as they are; values.py makes sense of them."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from xpe.errors import UserError, explained

MOST_BYTES, MOST_WORKBOOK_BYTES = 10**9, 10**8
ABOVE_HEADER = 50  # rows of titles and notes that may come first
FORMS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab"), "delimited"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson"), "json lines"),
}
Rows = Iterator[Sequence[Any]]


def read_columns(path: Path, names: Sequence[str], encoding: str, most: int) -> pd.DataFrame:
    """The columns `names`, without empty rows. The index is the row's number in the file, from 1."""
    with _opened(path) as form:
        if form == "parquet":
            return _parquet(path, names, most)
        if form == "json lines":
            return _gather(_json_lines(path, names, encoding), names, most)
        if form == "workbook":
            return _gather(_find_header(_sheets(path), names).cells(names), names, most)
        return _delimited(path, names, encoding, most)


def other_columns(path: Path, names: Sequence[str], encoding: str) -> list[str]:
    """The headers beside `names`, as far as each can be asked for by name."""
    with _opened(path) as form:
        if form == "parquet":
            from pyarrow.parquet import read_schema

            header = read_schema(path).names
        elif form == "json lines":
            with path.open(encoding=encoding) as file:
                header = list(json.loads(next(line for line in file if line.strip())))
        else:
            candidates = _sheets(path) if form == "workbook" else _separators(path, encoding)
            header = _find_header(candidates, names).header
    uses = Counter(map(heading, [*header, *names]))
    return [cell for cell in header if isinstance(cell, str) and heading(cell) and uses[heading(cell)] == 1]


@contextmanager
def _opened(path: Path) -> Iterator[str]:
    """Gives the file's form, and explains whatever goes wrong in reading it."""
    form = FORMS.get(path.suffix.lower())
    with explained(f"cannot read {path}"):
        limit = MOST_WORKBOOK_BYTES if form == "workbook" else MOST_BYTES
        if path.stat().st_size > limit:
            raise UserError(f"it is over the limit of {limit // 10**6:,} MB")
        if form is None:
            raise UserError("its name must end in .csv, .tsv, .txt, .xlsx, .xls, .ods, .parquet or .jsonl")
        try:
            yield form
        except UnicodeError as error:
            raise UserError(f"it is not {error.encoding} text: save it as UTF-8, or set encoding") from error  # type: ignore[attr-defined]


def heading(cell: Any) -> str:
    """Letter case, spaces, hyphens and underscores do not tell two columns apart."""
    return "".join(str(cell).casefold().replace("_", " ").replace("-", " ").split())


def _places(header: Sequence[Any], names: Sequence[str]) -> list[int]:
    headings, places = [heading(cell) for cell in header], []
    for name in names:
        found = [i for i, cell in enumerate(header) if cell == name]
        found = found or [i for i, cell in enumerate(headings) if cell == heading(name)]
        if len(found) > 1:
            raise UserError(f"it has {len(found)} columns called {name!r}")
        if not found:
            near = get_close_matches(heading(name), headings, 1, 0)
            hint = f"; the nearest is {str(header[headings.index(near[0])])[:60]!r}" if near else ""
            raise UserError(f"it has no column {name!r}{hint}")
        places += found
    return places


@dataclass(frozen=True)
class _Grid:
    """A sheet, or a text file split at one separator, from its header on."""

    key: str  # the separator, or "sheet 'name'"
    header: Sequence[Any]
    rows: Iterator[tuple[int, Sequence[Any]]]  # with their numbers in the file

    @property
    def width(self) -> int:
        return max(i for i, cell in enumerate(self.header) if cell != "") + 1

    def cells(self, names: Sequence[str]) -> Iterator[tuple[int, list[Any]]]:
        places, width, sheet = _places(self.header, names), self.width, self.key.startswith("sheet")
        for number, row in self.rows:
            if len(row) > width and not sheet and "".join(row[width:]).strip():
                raise UserError(
                    f"row {number} has more cells than the header; a cell that holds {self.key!r} needs quotes"
                )
            empty = not "".join(map(str, row)).strip(" \t\xa0-=") if width > 1 else not row
            if not empty and row != self.header:  # files joined end to end repeat their header
                row = row if len(row) >= width else [*row, *[""] * width]
                yield number, [row[i] for i in places]


def _find_header(candidates: dict[str, Rows], names: Sequence[str]) -> _Grid:
    """Of several sheets or separators, the one with a row most like `names`."""
    wanted = list(map(heading, names))
    tops = {key: list(islice(rows, ABOVE_HEADER)) for key, rows in candidates.items()}

    def likeness(row: Sequence[Any]) -> tuple[int, int]:
        cells = [heading(cell)[:100] for cell in row]
        return sum(name in cells for name in wanted), sum(bool(get_close_matches(name, cells)) for name in wanted)

    scores = {(key, i): likeness(row) for key, top in tops.items() for i, row in enumerate(top) if any(row)}
    if not scores:
        raise UserError("it is empty")
    key, at = max(scores, key=scores.__getitem__)
    fitting = {other for other, i in scores if scores[other, i][0] == len(names) and other.startswith("sheet")}
    if len(fitting) > 1:
        raise UserError(f"{' and '.join(sorted(fitting))} both have these columns; keep one table in the file")
    return _Grid(key, tops[key][at], enumerate(chain(tops[key][at + 1 :], candidates[key]), at + 2))


def _gather(rows: Iterable[tuple[int, list[Any]]], names: Sequence[str], most: int) -> pd.DataFrame:
    """In pieces, since a Python string takes several times the memory of its text."""
    rows = iter(rows)
    pieces = []
    while piece := dict(islice(rows, 20_000)):
        columns = zip(names, zip(*piece.values(), strict=True), strict=True)
        pieces.append(pd.DataFrame({name: pd.Series(cells, dtype=object).infer_objects() for name, cells in columns}))
        pieces[-1].index = pd.Index(piece)
        _check_size(sum(map(len, pieces)), most)
    _check_size(sum(map(len, pieces)), most)
    return pd.concat(pieces)


def _check_size(rows: int, most: int) -> None:
    if not 0 < rows <= most:
        raise UserError(f"it is over the limit of {most:,} rows" if rows else "it has no rows")


def _split(path: Path, encoding: str, separator: str, **dialect: Any) -> Rows:
    csv.field_size_limit(MOST_BYTES)
    with path.open(encoding=encoding, newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, **dialect)
        try:
            yield from reader
        except csv.Error as error:
            raise csv.Error(f"a stray or unclosed quote, at or before line {reader.line_num}") from error


def _separators(path: Path, encoding: str) -> dict[str, Rows]:
    return {separator: _split(path, encoding, separator) for separator in ",;\t|"}


def _delimited(path: Path, names: Sequence[str], encoding: str, most: int) -> pd.DataFrame:
    separator = _find_header(_separators(path, encoding), names).key
    try:
        return _quoted(_find_header({separator: _split(path, encoding, separator, strict=True)}, names), names, most)
    except csv.Error as error:
        if separator != "\t":
            raise UserError(f"it has {error}") from error
    # Most programs write TSV without quoting, so there a quote is just a character.
    grid = _find_header({separator: _split(path, encoding, separator, quoting=csv.QUOTE_NONE)}, names)
    return _gather(grid.cells(names), names, most)


def _quoted(grid: _Grid, names: Sequence[str], most: int) -> pd.DataFrame:
    """Two stray quotes make one cell of all the rows between them, and leave a valid file.

    Such a cell falls into lines that each have a cell for every column. A text with commas can do that by chance, so
    unless the separator is a tab, each line must also have a value that its column has elsewhere.
    """
    suspects: dict[int, list[list[str]]] = {}  # a row's number → its lines' cells
    width, separator = grid.width, grid.key

    def watched() -> Iterator[tuple[int, Sequence[str]]]:
        for number, row in grid.rows:
            whole = separator.join(row)
            if "\n" in whole or "\r" in whole or (separator == "\t" and len(row) < width):
                lines = [line.split(separator) for line in re.split("[\r\n]+", whole) if line.strip()]
                if lines and all(width <= len(line) <= len(grid.header) for line in lines):
                    suspects[number] = lines
            yield number, row

    frame = _gather(replace(grid, rows=watched()).cells(names), names, most)
    if suspects:
        others = frame.drop(list(suspects), errors="ignore")
        known = {
            place: set(others[name]) - {""} for name, place in zip(names, _places(grid.header, names), strict=True)
        }
        for number, lines in suspects.items():
            familiar = all(any(line[place] in values for place, values in known.items()) for line in lines)
            if separator == "\t" or (familiar and len(lines) > 1):
                raise csv.Error(f"a stray quote in row {number}, which makes one row of {len(lines)}")
    return frame


def _sheets(path: Path) -> dict[str, Rows]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_path(path)
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    return {f"sheet {name!r}": sheet.iter_rows() for name, sheet in sheets.items() if sheet.height}


def _json_lines(path: Path, names: Sequence[str], encoding: str) -> Iterator[tuple[int, list[Any]]]:
    wanted = list(map(heading, names))
    keys: dict[str, str] = {}  # each key met so far → its heading
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line.strip() or "{}")
                keys.update({key: heading(key) for key in record.keys() - keys.keys()})
            except (json.JSONDecodeError, AttributeError) as error:
                raise UserError(f"line {number} is not one JSON object") from error
            cells = {keys[key]: cell for key, cell in record.items() if cell is not None}
            # Whole numbers become text, so that a long id beside a missing one keeps its digits.
            if record:
                yield number, [str(cell) if isinstance(cell := cells.get(name, ""), int) else cell for name in wanted]
    _places(list({spelled: key for key, spelled in keys.items()}.values()), names)


def _parquet(path: Path, names: Sequence[str], most: int) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        _check_size(file.metadata.num_rows, most)
        own = [file.schema_arrow.names[i] for i in _places(file.schema_arrow.names, names)]
        frame = file.read(own).to_pandas(integer_object_nulls=True, ignore_metadata=True)[own]
    return frame.set_axis(list(names), axis=1).set_axis(frame.index + 1)
