"""The two shapes that a task's data takes, and the cache that spares reading its files twice."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from platformdirs import user_cache_path

from xpe.errors import check_choice
from xpe.files import replacing
from xpe.settings import METHOD, digest

SPLITS = ("train", "dev", "test")


@dataclass(frozen=True, eq=False)
class Texts:
    """Labelled texts, with the columns split, language, unit, label and text."""

    frame: pd.DataFrame
    sources: dict[str, list[str]]  # named sets of training languages; the first is the default
    targets: dict[str, list[str]]  # named sets of languages to score

    def groups(self, sources: str | None, sample: Sequence[str] = ()) -> dict[str, list[str]]:
        """The languages of each group, `source` first. A run that trains on one language is scored on that alone."""
        if sources is not None and sources not in self.sources:
            if not (self.frame["language"] == sources).any():
                check_choice("sources, unless it is a language,", sources, self.sources)
            return {"source": [sources]}
        trained = self.sources[sources or next(iter(self.sources))]
        targets = {
            name: [code for code in codes if code not in trained and (not sample or code in sample)]
            for name, codes in self.targets.items()
        }
        return {"source": trained} | {name: codes for name, codes in targets.items() if codes}


@dataclass(frozen=True, eq=False)
class Events:
    """Events sorted by entity and time, with the columns split, entity, time and the fields named here."""

    frame: pd.DataFrame
    categorical: tuple[str, ...]
    numeric: tuple[str, ...]
    next: str  # the categorical field to predict for the following event
    classes: int  # its commonest values and "other"


def data_dir() -> Path:
    return Path(os.environ.get("XPE_DATA_DIR") or user_cache_path("xpe")).expanduser().resolve()


def cached(name: str, files: Sequence[Path], read: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """`read()`, kept as Parquet for as long as `files` stay as they are."""
    stamp = digest([METHOD, *((file.stat().st_size, str(file.stat().st_mtime_ns)) for file in files)])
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
