"""The data folder, and the cache that spares reading a task's files twice."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from platformdirs import user_cache_path

from xpe.files import read_json, replacing, write_json
from xpe.settings import digest

CACHE_VERSION = 2  # Raise it when a change to the code changes what a task's files are read as.


def data_dir() -> Path:
    return Path(os.environ.get("XPE_DATA_DIR") or user_cache_path("xpe")).expanduser().resolve()


def cached(name: str, files: Sequence[Path], read: Callable[[], pd.DataFrame], *settings: object) -> pd.DataFrame:
    """`read()`, kept as Parquet for as long as `files` and `settings` stay as they are."""
    stamp = digest([CACHE_VERSION, *((file.stat().st_size, str(file.stat().st_mtime_ns)) for file in files), *settings])
    path = data_dir() / "tables" / f"{name}-{stamp}.parquet"
    if not path.exists():
        with replacing([path]) as (scratch,):
            read().to_parquet(scratch, index=False)
        for outdated in set(path.parent.glob(f"{name}-*.parquet")) - {path}:
            outdated.unlink(missing_ok=True)
    return pd.read_parquet(path)


def remembered(key: object, compute: Callable[[], Any]) -> Any:
    """A small result that JSON can hold, worked out once for each `key`."""
    path = data_dir() / "sizes" / f"{digest([CACHE_VERSION, key])}.json"
    if (value := read_json(path)) is None:
        value = compute()
        with suppress(OSError):  # the data folder may be read-only
            write_json(path, value)
    return value
