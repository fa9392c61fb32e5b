"""Atomic writes: a reader sees the old file or the new one, whenever the writer dies."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(paths: Iterable[Path]) -> Iterator[list[Path]]:
    """Yield a scratch path for each of `paths`. None moves into place until all are on disk."""
    moves = {path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.tmp"): path for path in paths}
    try:
        for path in moves.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        yield list(moves)
        for scratch in moves:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        for scratch, path in moves.items():
            scratch.replace(path)
    finally:
        for scratch in moves:
            scratch.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing([path]) as (scratch,):
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """The file's content, or None if there is no such file."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
