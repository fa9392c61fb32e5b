"""Orders and splits that depend on no seed, and that say nothing about what is ordered."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.util import hash_array

from xpe.data.reading.distinct import as_categories, codes_in

SPLITS = ("train", "dev", "test")


def fixed_order(keys: Sequence[str]) -> list[str]:
    """A shuffle that depends on no seed and no library version."""
    return sorted(keys, key=lambda key: hashlib.sha256(key.encode()).digest())


def assign_splits(keys: Sequence[str]) -> dict[str, str]:
    """70% of the keys to train, 10% to dev and 20% to test."""
    by_tenth = ["train"] * 7 + ["dev"] + ["test"] * 2
    return {key: by_tenth[10 * i // len(keys)] for i, key in enumerate(fixed_order(keys))}


def in_order(events: pd.DataFrame) -> pd.DataFrame:
    """Each entity's events by time, with ties in a shuffle of their own for each entity and time.

    Files are often sorted within a day by the very field to predict, so their own order would leak. Ties are first
    sorted by content, which undoes the file's order. A shuffle that any two groups of ties shared would leak that sort.
    """
    entities = as_categories(events["entity"]).cat.codes.to_numpy()
    times = events["time"].to_numpy()
    order = np.lexsort((times, entities))
    entities, times = entities[order], times[order]
    as_before = (entities[1:] == entities[:-1]) & (times[1:] == times[:-1])
    is_tied = np.r_[False, as_before][: len(order)] | np.r_[as_before, False][: len(order)]
    order[is_tied] = _shuffled(events.iloc[order[is_tied]].set_axis(order[is_tied]))
    return events.iloc[order].astype({"time": fixed_dtype(events["time"], "s")})


def fixed_dtype(column: pd.Series, unit: str) -> str:
    """Dates and durations in `unit`, and other numbers as floats, however their file held them."""
    return {"M": f"datetime64[{unit}]", "m": f"timedelta64[{unit}]"}.get(column.dtype.kind, "float64")


def _shuffled(tied: pd.DataFrame) -> np.ndarray:
    """Its index, in the order for these events. Where a split ends among ties, the earlier split's come first."""
    content = [name for name in tied if name not in ("label", "split")]
    if "label" in tied:
        content.append("label")  # last, so that rows without it come in the same order
    tied = tied.sort_values(content, kind="stable")
    times = tied["time"].to_numpy().astype(fixed_dtype(tied["time"], "us"))
    entities = tied["entity"].astype("category")
    draw = hash_array(entities.cat.categories.to_numpy(object))[entities.cat.codes]
    draw = hash_array(draw ^ times.view(np.uint64))
    draw = hash_array(draw + tied.groupby(["entity", "time"], observed=True).cumcount().to_numpy(np.uint64))
    keys = tied[["entity", "time"]].assign(split=ranks(tied["split"]) if "split" in tied else 0, draw=draw)
    return keys.sort_values(list(keys)).index.to_numpy()


def ranks(splits: pd.Series) -> np.ndarray:
    """0, 1 and 2 for train, dev and test."""
    return codes_in(SPLITS, splits).astype(np.int8)
