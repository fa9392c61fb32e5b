"""Named columns out of a file as people save it. Cells come back as they are; values.py makes sense of them."""

import csv
import gc
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xpe.data.reading.headers import Grid, Rows, find_header, heading, places
from xpe.data.reading.opening import MOST_BYTES, form_of, open_text, seekable
from xpe.data.reading.regular import Chunk, Irregular, regular_chunks
from xpe.errors import UserError

PIECE = 2000  # rows that are Python objects at one time: few enough to stay in the processor's cache
LONG = 10**7  # bytes; a shorter file takes about a second row by row
Numbered = Iterable[tuple[int, Sequence[Any]]]


@dataclass(frozen=True)
class Reader:
    path: Path
    encoding: str
    columns: Sequence[str] = ()  # for a file without a header

    def read(self, names: Sequence[str], most: int) -> pd.DataFrame:
        """The columns `names`, without empty rows. The index is the row's number in the file, from 1."""
        with form_of(self.path) as form:
            if form == "parquet":
                return self._parquet(names, most)
            if form == "json":
                return _objects(self._json_cells(names), names, range(len(names)), most)
            if form == "workbook":
                grid = find_header(self._sheets(), names, self.columns)
                return _objects(grid.filled(0), names, grid.places(names), most)
            return self._delimited(names, most)

    def other_columns(self, names: Sequence[str]) -> list[str]:
        """The headers beside `names`, as far as each can be asked for by name."""
        with form_of(self.path) as form:
            if form == "parquet":
                from pyarrow.parquet import read_schema

                header = read_schema(seekable(self.path)).names
            elif form == "json":
                header = list(next(record for _, record in self._records() if record))
            else:
                candidates = self._sheets() if form == "workbook" else self._separators()
                header = find_header(candidates, names, self.columns).header
        uses = Counter(map(heading, [*header, *names]))
        return [cell for cell in header if isinstance(cell, str) and heading(cell) and uses[heading(cell)] == 1]

    def _split(self, separator: str, **dialect: Any) -> Rows:
        csv.field_size_limit(MOST_BYTES // 2)
        with open_text(self.path, self.encoding) as file:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, **dialect)
            try:
                yield from reader
            except csv.Error as error:
                raise csv.Error(f"a stray or unclosed quote, at or before line {reader.line_num}") from error

    def _separators(self) -> dict[str, Rows]:
        """Blanks come last, since any text has them."""
        return {separator: self._split(separator) for separator in ",;\t| "}

    def _delimited(self, names: Sequence[str], most: int) -> pd.DataFrame:
        separator = find_header(self._separators(), names, self.columns).key

        def grid(**dialect: Any) -> Grid:
            return find_header({separator: self._split(separator, **dialect)}, names, self.columns)

        if self.path.stat().st_size > LONG:
            with suppress(Irregular), open_text(self.path, self.encoding) as file:
                found = grid()
                return _gathered(regular_chunks(file, found, found.places(names)), names, most)
        try:
            return _quoted(grid(strict=True), names, most)
        except csv.Error as error:
            if separator != "\t":
                raise UserError(f"it has {error}") from error
        # Most programs write TSV without quoting, so there a quote is just a character.
        return _strings(grid(quoting=csv.QUOTE_NONE), names, most)

    def _sheets(self) -> dict[str, Rows]:
        from python_calamine import CalamineWorkbook

        book = CalamineWorkbook.from_object(seekable(self.path))  # type: ignore[arg-type]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
        return {f"sheet {name!r}": sheet.iter_rows() for name, sheet in sheets.items() if sheet.height}

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The objects of an array, or one from each line."""
        with open_text(self.path, self.encoding) as file:
            lines = enumerate(file, 1)
            first = next(((number, line) for number, line in lines if line.strip()), (1, ""))
            array = first[1].lstrip().startswith("[")
            for number, item in enumerate(json.loads(first[1] + file.read()), 1) if array else chain([first], lines):
                try:
                    record = item if array else json.loads(item.strip() or "{}")
                except json.JSONDecodeError:
                    record = None
                if not isinstance(record, dict):
                    raise UserError(f"{'item' if array else 'line'} {number} is not one JSON object")
                yield number, record

    def _json_cells(self, names: Sequence[str]) -> Numbered:
        wanted = list(map(heading, names))
        keys: dict[str, str] = {}  # each key met so far → its heading
        for number, record in self._records():
            keys.update({key: heading(key) for key in record.keys() - keys.keys()})
            cells = {keys[key]: cell for key, cell in record.items() if cell is not None}
            # Whole numbers become text, so that a long id beside a missing one keeps its digits.
            if record:
                yield number, [str(cell) if isinstance(cell := cells.get(name, ""), int) else cell for name in wanted]
        places(list({spelled: key for key, spelled in keys.items()}.values()), names)

    def _parquet(self, names: Sequence[str], most: int) -> pd.DataFrame:
        from pyarrow.parquet import ParquetFile

        with ParquetFile(seekable(self.path)) as file:
            _check_size(file.metadata.num_rows, most)
            header, columns = file.schema_arrow.names, {}
            for name, place in zip(names, places(header, names), strict=True):
                column = file.read([header[place]]).column(0)
                if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                    columns[name] = _packed([column.fill_null("").dictionary_encode().combine_chunks()])
                else:
                    columns[name] = column.to_pandas(integer_object_nulls=True)
        frame = pd.DataFrame(columns, copy=False)
        return frame.set_axis(frame.index + 1)


def _pieces(rows: Numbered, at: Iterable[int], most: int) -> Iterator[tuple[np.ndarray, list[list[Any]]]]:
    """Some rows' numbers, and their cells in each of the columns `at`."""
    rows, getters, count = iter(rows), list(map(itemgetter, at)), 0
    collecting = gc.isenabled()
    gc.disable()  # rows hold no cycles, and looking for some would take a third of the time
    try:
        while piece := list(islice(rows, PIECE)):
            _check_size(count := count + len(piece), most)
            numbers, cells = zip(*piece, strict=True)
            yield np.array(numbers), [list(map(getter, cells)) for getter in getters]
    finally:
        if collecting:
            gc.enable()
    _check_size(count, most)


def _objects(rows: Numbered, names: Sequence[str], at: Iterable[int], most: int) -> pd.DataFrame:
    """Cells of any type."""
    frames = []
    for numbers, columns in _pieces(rows, at, most):
        typed = [pd.Series(cells, numbers, object).infer_objects() for cells in columns]
        frames.append(pd.DataFrame(dict(zip(names, typed, strict=True))))
    return pd.concat(frames)


def _strings(grid: Grid, names: Sequence[str], most: int) -> pd.DataFrame:
    at = grid.places(names)
    as_lists = _pieces(grid.filled(at[0]), at, most)
    pieces = ((numbers, [pa.array(cells, pa.large_string()) for cells in columns]) for numbers, columns in as_lists)

    def chunks() -> Iterator[Chunk]:
        while batch := list(islice(pieces, 250)):
            numbers, columns = zip(*batch, strict=True)
            yield np.concatenate(numbers), list(map(pa.concat_arrays, zip(*columns, strict=True)))

    return _gathered(chunks(), names, most)


def _gathered(chunks: Iterable[Chunk], names: Sequence[str], most: int) -> pd.DataFrame:
    """Each distinct cell is held once: a Python string takes several times the memory of its text."""
    index, encoded = [], {name: list[pa.Array]() for name in names}
    for numbers, columns in chunks:
        index.append(numbers)
        _check_size(max(1, sum(map(len, index))), most)
        for name, column in zip(names, columns, strict=True):
            encoded[name].append(column.dictionary_encode())
    _check_size(sum(map(len, index)), most)
    frame = pd.DataFrame({name: _packed(encoded.pop(name)) for name in names}, copy=False)
    pa.default_memory_pool().release_unused()
    return frame.set_axis(np.concatenate(index))


def _packed(chunks: list[pa.DictionaryArray]) -> pd.Series:
    """Categories where cells repeat, and else plain text."""
    column = pa.chunked_array(chunks)
    if 2 * sum(len(chunk.dictionary) for chunk in chunks) > len(column):
        return pd.Series(column.cast(pa.large_string()).to_pandas(), dtype="str")
    return column.to_pandas()


def _check_size(rows: int, most: int) -> None:
    if not 0 < rows <= most:
        raise UserError(f"it is over the limit of {most:,} rows" if rows else "it has no rows")


def _quoted(grid: Grid, names: Sequence[str], most: int) -> pd.DataFrame:
    """Two stray quotes make one cell of all the rows between them, and leave a valid file.

    Such a cell falls into lines that each have a cell for every column. A text with commas can do that by chance, so
    unless the separator is a tab, each line must also have a value that its column has elsewhere.
    """
    suspects: dict[int, list[list[str]]] = {}  # a row's number → its lines' cells
    width, separator = grid.width, grid.key

    def watched() -> Iterator[tuple[int, Sequence[str]]]:
        for numbered in grid.rows:
            number, row = numbered
            whole = separator.join(row)
            if "\n" in whole or "\r" in whole or (len(row) < width and separator == "\t"):
                lines = [line.split(separator) for line in re.split("[\r\n]+", whole) if line.strip()]
                if lines and all(width <= len(line) <= len(grid.header) for line in lines):
                    suspects[number] = lines
            yield numbered

    frame = _strings(replace(grid, rows=watched()), names, most)
    if suspects:
        others = frame.drop(list(suspects), errors="ignore")
        known = {at: set(others[name].unique()) - {""} for name, at in zip(names, grid.places(names), strict=True)}
        for number, lines in suspects.items():
            familiar = all(any(line[place] in values for place, values in known.items()) for line in lines)
            if separator == "\t" or (familiar and len(lines) > 1):
                raise csv.Error(f"a stray quote in row {number}, which makes one row of {len(lines)}")
    return frame
