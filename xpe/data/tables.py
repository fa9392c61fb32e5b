"""The two shapes that a task's data takes, and the cache that spares reading its files twice."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from platformdirs import user_cache_path

from xpe.data.cleaning import Layout
from xpe.errors import check_choice
from xpe.files import replacing
from xpe.settings import digest

SPLITS = ("train", "dev", "test")
CACHE_VERSION = 2  # Raise it when a change to the code changes what a task's files are read as.


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """What a table remembers of its files."""

    layout: Layout = field(default_factory=lambda: Layout({"text": "text"}))
    spellings: dict[str, str] = field(default_factory=dict)  # class → how the files write it
    left_out: dict[str, int] = field(default_factory=dict)  # reason → rows


@dataclass(frozen=True, eq=False)
class Texts(Table):
    """Labelled texts, with the columns split, language, unit, label and text."""

    frame: pd.DataFrame
    sources: dict[str, list[str]]  # named sets of training languages; the first is the default
    targets: dict[str, list[str]]  # named sets of languages to score

    def groups(self, sources: str | None, sample: Sequence[str] = ()) -> dict[str, list[str]]:
        """The languages of each group, `source` first. A run that trains on one language is scored on that alone."""
        if sources is not None and sources not in self.sources:
            if self.frame.loc[self.frame["language"] == sources, "split"].nunique() < len(SPLITS):
                check_choice("sources, unless it is a language with rows in every split,", sources, self.sources)
            return {"source": [sources]}
        trained = self.sources[sources or next(iter(self.sources))]
        targets = {
            name: [code for code in codes if code not in trained and (not sample or code in sample)]
            for name, codes in self.targets.items()
        }
        return {"source": trained} | {name: codes for name, codes in targets.items() if codes}


@dataclass(frozen=True, eq=False)
class Events(Table):
    """Events sorted by entity and time, with the columns split, entity, time and the fields named here."""

    frame: pd.DataFrame
    categorical: tuple[str, ...]
    numeric: tuple[str, ...]
    next: str | None  # the categorical field to predict for the following event; None: this event's column "label"
    classes: int = 32  # of `next`: its commonest values and "other"


def data_dir() -> Path:
    return Path(os.environ.get("XPE_DATA_DIR") or user_cache_path("xpe")).expanduser().resolve()


def cached(name: str, files: Sequence[Path], read: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """`read()`, kept as Parquet for as long as `files` stay as they are."""
    stamp = digest([CACHE_VERSION, *((file.stat().st_size, str(file.stat().st_mtime_ns)) for file in files)])
    path = data_dir() / "tables" / f"{name}-{stamp}.parquet"
    if not path.exists():
        with replacing([path]) as (scratch,):
            read().to_parquet(scratch, index=False)
    return pd.read_parquet(path)


def content_hash(frame: pd.DataFrame) -> str:
    sha = hashlib.sha256()
    for _, column in frame.items():
        if pd.api.types.is_string_dtype(column):
            sha.update("\0".join(column.tolist()).encode())
        else:
            sha.update(column.to_numpy("datetime64[s]" if column.dtype.kind == "M" else "float64").tobytes())
    return sha.hexdigest()[:16]


def fixed_order(keys: Sequence[str]) -> list[str]:
    """A shuffle that depends on no seed and no library version."""
    return sorted(keys, key=lambda key: hashlib.sha256(key.encode()).digest())


def assign_splits(keys: Sequence[str]) -> dict[str, str]:
    """70% of the keys to train, 10% to dev and 20% to test."""
    n = len(keys)
    return {key: SPLITS[(10 * i >= 7 * n) + (10 * i >= 8 * n)] for i, key in enumerate(fixed_order(keys))}
