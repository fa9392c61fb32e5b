"""A long column has few distinct cells, so work on each of them once."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd


def by_distinct(column: pd.Series, clean: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """`clean(column)`, where that looks at nothing but the set of cells. Text comes back as sorted categories."""
    if column.dtype == object:  # its cells may be lists, or 1 beside True
        codes, sample = np.arange(len(column)), column
    else:
        codes = column.factorize(use_na_sentinel=False)[0]
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))  # codes count in order of appearance
        sample = column.iloc[first]
    if isinstance(sample.dtype, pd.CategoricalDtype):
        sample = sample.astype(sample.cat.categories.dtype)
    cleaned = clean(sample)
    if pd.api.types.is_string_dtype(cleaned):
        cleaned = cleaned.astype("category")
    return pd.Series(cleaned.array.take(codes), column.index, name=column.name, copy=False)


def joined(parts: Sequence[pd.Series], separator: str) -> pd.Series:
    """Columns of categories as one. A row that lacks any part is empty."""
    combination = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        combination = pd.factorize(combination * len(part.cat.categories) + part.cat.codes.to_numpy())[0]

    def join(sample: pd.Series) -> pd.Series:
        first, *others = texts = [part.iloc[sample.index].astype("str").set_axis(sample.index) for part in parts]
        whole = first.str.cat(others, separator) if others else first
        return whole.where(np.all([text != "" for text in texts], axis=0), "")

    name = " + ".join(str(part.name) for part in parts)
    return by_distinct(pd.Series(combination, copy=False), join).set_axis(parts[0].index).rename(name)


def as_categories(column: pd.Series) -> pd.Series:
    """Sorted, and without unused ones, so that they order and count as plain text does."""
    column = column.astype("category")
    used = np.bincount(column.cat.codes.to_numpy(), minlength=len(column.cat.categories)) > 0
    return column.cat.set_categories(column.cat.categories[used].sort_values())


def codes_in(values: Sequence[str], column: pd.Series) -> np.ndarray:
    """Each cell's place among `values`, or −1."""
    column = column.astype("category")
    return pd.Index(values).get_indexer(column.cat.categories).astype(np.int32)[column.cat.codes.to_numpy()]
