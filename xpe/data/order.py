"""Orders and splits that depend on no seed, and that say nothing about what is ordered."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.util import hash_array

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
    content = [name for name in events if name not in ("label", "split")]
    if "label" in events:
        content.append("label")  # last, so that rows without it come in the same order
    tied = events[events.duplicated(["entity", "time"], keep=False)].sort_values(content, kind="stable")
    draw = hash_array(tied["entity"].to_numpy(object))
    draw = hash_array(draw ^ tied["time"].to_numpy("datetime64[us]").view(np.uint64))
    draw = hash_array(draw + tied.groupby(["entity", "time"]).cumcount().to_numpy(np.uint64))
    tie = pd.Series(draw, tied.index).reindex(events.index, fill_value=0)
    ordered = events.assign(tie=tie).sort_values(["entity", "time", "tie"]).drop(columns="tie")
    return ordered.astype({"time": "datetime64[s]"})
