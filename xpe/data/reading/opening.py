"""Open a table's file, whatever it is compressed with, and tell which form it has."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from fsspec.compression import compr
from fsspec.utils import infer_compression
from tqdm import tqdm

from xpe.errors import UserError, explained

MOST_BYTES, MOST_WORKBOOK_BYTES = 4 * 10**9, 10**8
FORMS = {  # any other file is delimited text
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
}


@contextmanager
def form_of(path: Path) -> Iterator[str]:
    """Gives the file's form, and explains whatever goes wrong in reading it."""
    with explained(f"cannot read {path}"):
        form = FORMS.get(_inner_name(path).suffix.lower(), "delimited")
        _check_bytes(path.stat().st_size, MOST_WORKBOOK_BYTES if form == "workbook" else MOST_BYTES)
        try:
            yield form
        except UnicodeError as error:
            raise UserError(f"it is not {error.encoding} text: save it as UTF-8, or set encoding") from error  # type: ignore[attr-defined]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """With a progress bar, if it takes a while."""
    bar = tqdm(
        desc=f"Reading {path.name}", total=path.stat().st_size, unit="B", unit_scale=True, delay=3, mininterval=2
    )
    with bar, path.open("rb") as file:
        compression = infer_compression(path.name)
        if compression == "zip":
            unpacked = zipfile.Path(zipfile.ZipFile(file), _only_member(path)).open("rb")
        else:
            unpacked = compr[compression](file, mode="rb") if compression else file
        with unpacked:
            yield io.BufferedReader(_Watched(unpacked, file, bar), 2**18)


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:  # type: ignore[type-var]
        yield text


def seekable(path: Path) -> Path | IO[bytes]:
    """For the forms that are not read from start to end."""
    if not infer_compression(path.name):
        return path
    with open_bytes(path) as file:
        return io.BytesIO(file.read())


class _Watched(io.RawIOBase):
    """Moves the bar, and holds what a compressed file unpacks to within the limit."""

    def __init__(self, unpacked: Any, file: IO[bytes], bar: tqdm) -> None:
        self.unpacked, self.file, self.bar, self.count = unpacked, file, bar, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self.unpacked.readinto(buffer)
        self.count += size
        _check_bytes(self.count, MOST_BYTES)
        self.bar.update(self.file.tell() - self.bar.n)
        return size


def _check_bytes(size: int, most: int) -> None:
    if size > most:
        raise UserError(f"it is over the limit of {most // 10**6:,} MB")


def _inner_name(path: Path) -> Path:
    if path.suffix.lower() in (".tar", ".tgz") or Path(path.stem).suffix.lower() == ".tar":
        raise UserError("it is a tar archive; unpack it, and name the table's own file")
    compression = infer_compression(path.name)
    return Path(_only_member(path) if compression == "zip" else path.stem if compression else path.name)


def _only_member(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise UserError(f"it holds {len(names)} files; unpack it, and name the table's own file")
    return names[0]
