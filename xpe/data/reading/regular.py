"""A long delimited file with one row to a line, through Arrow, which is several times as fast as going row by row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from xpe.data.reading.headers import FILLING, Grid

BLOCK = 5 * 10**7  # characters
Chunk = tuple[np.ndarray, list[pa.Array]]  # some rows' numbers, and their cells in each wanted column


class Irregular(Exception):
    """The file has ragged rows, or quotes that need a closer look."""


def regular_chunks(file: IO[str], grid: Grid, at: Sequence[int]) -> Iterator[Chunk]:
    """The columns `at` of `file`, which is at its start, from the row after the grid's header."""
    number, _ = next(grid.rows, (1, ()))
    for _ in range(number - 1):
        if file.readline().count('"') % 2:
            raise Irregular
    while block := file.read(BLOCK) + file.readline():
        table = _parsed(block.encode(), grid)
        numbers = number + np.arange(len(table))
        kept = _has_data(table, numbers, grid, at[0])
        yield numbers[kept], [table.column(i).filter(kept).combine_chunks() for i in at]
        number += len(table)


def _parsed(block: bytes, grid: Grid) -> pa.Table:
    if grid.width == 1 or grid.key == " " or (grid.key == "\t" and b'"' in block):
        raise Irregular
    names = list(map(str, range(grid.width)))
    try:
        table = csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(column_names=names, block_size=len(block) + 1),
            csv.ParseOptions(delimiter=grid.key, newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise Irregular from error
    texts = (bytes(chunk.buffers()[2]) for column in table.columns for chunk in column.chunks)
    if any(mark in text for text in texts for mark in (b"\n", b"\r", b' "')):
        raise Irregular
    return table


def _has_data(table: pa.Table, numbers: np.ndarray, grid: Grid, telling: int) -> np.ndarray:
    """The grid judges the few rows that may be empty, or a repeated header."""
    cells = compute.utf8_trim(table.column(telling), FILLING)
    doubtful = compute.is_in(cells, pa.array(["", grid.header[telling].strip(FILLING)], cells.type)).to_numpy()
    rows = ([cell.lstrip(" ") for cell in row.values()] for row in table.filter(doubtful).to_pylist())
    filled = replace(grid, rows=zip(numbers[doubtful], rows, strict=True)).filled(telling)
    return ~doubtful | np.isin(numbers, [number for number, _ in filled])
