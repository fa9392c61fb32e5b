"""Named columns out of a file as people save it. Cells come back as they are; values.py makes sense of them."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from xpe.errors import UserError, explained

MOST_BYTES, MOST_WORKBOOK_BYTES = 10**9, 10**8
ABOVE_HEADER = 50  # rows of titles and notes that may come first
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
Rows = Iterator[Sequence[Any]]


def read_columns(path: Path, names: Sequence[str], encoding: str, most: int) -> pd.DataFrame:
    """The columns `names`, without empty rows. The index is the row's number in the file, from 1."""
    suffix = path.suffix.lower()
    with explained(f"cannot read {path}"):
        if path.stat().st_size > (limit := MOST_WORKBOOK_BYTES if suffix in WORKBOOKS else MOST_BYTES):
            raise UserError(f"it is over the limit of {limit // 10**6:,} MB")
        try:
            if suffix in (".parquet", ".pq"):
                return _parquet(path, names, most)
            if suffix in (".jsonl", ".ndjson"):
                return _gather(_json_lines(path, names, encoding), names, most)
            if suffix in WORKBOOKS:
                return _gather(_below_header(_sheets(path), names)[1], names, most)
            if suffix in (".csv", ".tsv", ".txt", ".tab"):
                return _delimited(path, names, encoding, most)
        except UnicodeError as error:
            raise UserError(f"it is not {error.encoding} text: save it as UTF-8, or set encoding") from error  # type: ignore[attr-defined]
        raise UserError("its name must end in .csv, .tsv, .txt, .xlsx, .xls, .ods, .parquet or .jsonl")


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


def _below_header(candidates: dict[str, Rows], names: Sequence[str]) -> tuple[str, Iterator[tuple[int, list[Any]]]]:
    """Of several sheets or separators, the one with a row most like `names`, and its numbered rows below that one."""
    wanted, tops = (
        list(map(heading, names)),
        {key: list(islice(rows, ABOVE_HEADER)) for key, rows in candidates.items()},
    )

    def likeness(row: Sequence[Any]) -> tuple[int, int]:
        cells = [heading(cell)[:100] for cell in row]
        return sum(name in cells for name in wanted), sum(bool(get_close_matches(name, cells)) for name in wanted)

    scores = {(key, i): likeness(row) for key, top in tops.items() for i, row in enumerate(top) if any(row)}
    if not scores:
        raise UserError("it is empty")
    key, at = max(scores, key=scores.__getitem__)
    header = tops[key][at]
    places = _places(header, names)
    fitting = {other for other, i in scores if scores[other, i][0] == len(names) and other.startswith("sheet")}
    if len(fitting) > 1:
        raise UserError(f"{' and '.join(sorted(fitting))} both have these columns; keep one table in the file")
    width = max(i for i, cell in enumerate(header) if cell != "") + 1

    def rows() -> Iterator[tuple[int, list[Any]]]:
        for number, row in enumerate(chain(tops[key][at + 1 :], candidates[key]), at + 2):
            if len(row) > width and not fitting and "".join(row[width:]).strip():
                raise UserError(f"row {number} has more cells than the header; a cell that holds {key!r} needs quotes")
            empty = not "".join(map(str, row)).strip(" \t\xa0-=") if width > 1 else not row
            if not empty and row != header:  # files joined end to end repeat their header
                row = row if len(row) >= width else [*row, *[""] * width]
                yield number, [row[i] for i in places]

    return key, rows()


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


def _delimited(path: Path, names: Sequence[str], encoding: str, most: int) -> pd.DataFrame:
    csv.field_size_limit(MOST_BYTES)

    def rows(separator: str, **dialect: Any) -> Rows:
        with path.open(encoding=encoding, newline="") as file:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, **dialect)
            try:
                yield from reader
            except csv.Error as error:
                raise csv.Error(f"a stray or unclosed quote, at or before line {reader.line_num}") from error

    separator, _ = _below_header({each: rows(each) for each in ",;\t|"}, names)
    try:
        return _gather(_below_header({separator: rows(separator, strict=True)}, names)[1], names, most)
    except csv.Error as error:
        if separator != "\t":
            raise UserError(f"it has {error}") from error
    # Most programs write TSV without quoting, so there a quote is just a character.
    return _gather(_below_header({separator: rows(separator, quoting=csv.QUOTE_NONE)}, names)[1], names, most)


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
