"""Find the header among a file's rows, and the named columns in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain, islice
from typing import Any

from xpe.errors import UserError

ABOVE_HEADER = 50  # rows of titles and notes that may come first
FILLING = " \t\xa0-="  # a row of nothing else is empty
Rows = Iterator[Sequence[Any]]


def heading(cell: Any) -> str:
    """Letter case, spaces, hyphens and underscores do not tell two columns apart."""
    return "".join(str(cell).casefold().replace("_", " ").replace("-", " ").split())


def places(header: Sequence[Any], names: Sequence[str], advice: str = "") -> list[int]:
    """`advice` is for a header that has none of the names."""
    headings, found = [heading(cell) for cell in header], []
    for name in names:
        own = [i for i, cell in enumerate(header) if cell == name]
        own = own or [i for i, cell in enumerate(headings) if cell == heading(name)]
        if len(own) > 1:
            raise UserError(f"it has {len(own)} columns called {name!r}")
        if not own:
            near = get_close_matches(heading(name), headings, 1, 0)
            hint = f"; the nearest is {str(header[headings.index(near[0])])[:60]!r}" if near else ""
            unrelated = not set(headings) & set(map(heading, names))
            raise UserError(f"it has no column {name!r}{hint}{advice * unrelated}")
        found += own
    return found


@dataclass(frozen=True)
class Grid:
    """A sheet, or a text file split at one separator, from its header on."""

    key: str  # the separator, or "sheet 'name'"
    header: Sequence[Any]
    rows: Iterator[tuple[int, Sequence[Any]]]  # with their numbers in the file

    @property
    def width(self) -> int:
        return max(i for i, cell in enumerate(self.header) if cell != "") + 1

    def places(self, names: Sequence[str]) -> list[int]:
        return places(self.header, names, ". If the file has no header, name its columns with columns = [...]")

    def filled(self, telling: int) -> Iterator[tuple[int, Sequence[Any]]]:
        """The rows that hold data, at least as wide as the header. Most show that in their cell at `telling`."""
        width, sheet, title = self.width, self.key.startswith("sheet"), self.header[telling]
        for numbered in self.rows:
            number, row = numbered
            if len(row) == width and not sheet and row[telling] != title and row[telling].strip(FILLING):
                yield numbered
                continue
            if len(row) > width and not sheet and "".join(row[width:]).strip():
                cause = f"a cell that holds {self.key!r} needs quotes"
                raise UserError(f"row {number} has more cells than the header; {cause}")
            empty = not "".join(map(str, row)).strip(FILLING) if width > 1 else not row
            if not empty and row != self.header:  # files joined end to end repeat their header
                yield number, row if len(row) >= width else [*row, *[""] * width]


def find_header(candidates: dict[str, Rows], names: Sequence[str], given: Sequence[str] = ()) -> Grid:
    """Of several sheets or separators, the one with a row most like `names`, or with rows as wide as `given`."""
    tops = {key: list(islice(rows, ABOVE_HEADER)) for key, rows in candidates.items()}
    if not any(any(row) for top in tops.values() for row in top):
        raise UserError("it is empty")
    if given:
        fitting = {key: [i for i, row in enumerate(top) if len(row) == len(given)] for key, top in tops.items()}
        key = max(fitting, key=lambda key: len(fitting[key]))
        if not fitting[key]:
            raise UserError(f"columns names {len(given)} columns, and no row has so many")
        first = fitting[key][0]
        if any(heading(cell) == heading(name) for cell, name in zip(tops[key][first], given, strict=True)):
            first += 1  # it has a header after all
        return Grid(key, list(given), enumerate(chain(tops[key][first:], candidates[key]), first + 1))
    wanted = list(map(heading, names))

    def likeness(row: Sequence[Any]) -> tuple[int, int]:
        cells = [heading(cell)[:100] for cell in row]
        return sum(name in cells for name in wanted), sum(bool(get_close_matches(name, cells)) for name in wanted)

    scores = {(key, i): likeness(row) for key, top in tops.items() for i, row in enumerate(top) if any(row)}
    key, at = max(scores, key=scores.__getitem__)
    sheets = {other for other, i in scores if scores[other, i][0] == len(names) and other.startswith("sheet")}
    if len(sheets) > 1:
        raise UserError(f"{' and '.join(sorted(sheets))} both have these columns; keep one table in the file")
    return Grid(key, tops[key][at], enumerate(chain(tops[key][at + 1 :], candidates[key]), at + 2))
