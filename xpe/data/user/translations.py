"""Which rows of a user's texts say the same thing. They must share a split, and they count as one unit."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from xpe.data.reading import values
from xpe.errors import UserError


def units(frame: pd.DataFrame, by_position: bool) -> pd.Series:
    """A name for each row's unit, which joins copies of a text, rows of one id and, if asked, rows that line up.

    `frame` is in the file's order, and still has its incomplete rows, which keep the other rows in line.
    """
    text = values.categories(frame["text"])
    links = [text]
    if "id" in frame:
        links.append(_ids(frame))
    elif by_position:
        links += _positions(frame)
    names = pd.Series([hashlib.sha256(each.encode()).hexdigest()[:16] for each in text.tolist()], frame.index)
    ranks, in_order = names.factorize(sort=True)
    ranks[text == ""] = len(in_order) - 1  # so that no unit is named after a missing text
    first = pd.Series(ranks).groupby(_connected(links)).transform("min")
    return pd.Series(in_order[first], frame.index)


def refuse_unnamed_id(frame: pd.DataFrame, others: pd.DataFrame) -> None:
    """Stop at a column of `others` whose values come once in each language, as the ids of a parallel set do."""
    places = [frame[name] for name in ("language", "split") if name in frame]
    translated = frame["language"] != frame["language"].mode()[0]  # the largest language may have more than the rest
    for name, column in others.items():
        try:
            keys = values.categories(column).reindex(frame.index)
        except UserError:
            continue  # lists, such as tokens
        filled = keys.notna() & (keys != "")
        once = filled & (keys.groupby([keys, *places]).cumcount() == 0)
        shared = filled & (frame["language"].groupby(keys).transform("nunique") > 1)
        if once.sum() >= 0.95 * filled.sum() and shared[translated].mean() >= 0.5:
            raise UserError(
                f"the values of column {name!r} recur once for each language, as the ids of translations do. "
                f'Set id = "{name}" to keep translations in one split, or id = false if the texts are unrelated'
            )


def _ids(frame: pd.DataFrame) -> pd.Series:
    """Some sets count from 0 again in each split. Then an id has one label within a split, but not across them."""
    if "split" not in frame:
        return frame["id"]
    known = frame[(frame["id"] != "") & (frame["label"] != "")]
    across, within = (known.groupby(keys)["label"].nunique().gt(1).mean() for keys in (["id"], ["id", "split"]))
    restarts = across > 2 * within and known.duplicated([name for name in ("id", "language") if name in known]).any()
    return (frame["split"] + ":" + frame["id"]).where(frame["id"] != "", "") if restarts else frame["id"]


def _positions(frame: pd.DataFrame) -> Iterator[pd.Series]:
    """Languages that have the same labels in the same order line up: in the whole file, or in one of its splits."""
    frame = frame[frame["language"] != ""]
    parts = [part for _, part in frame.groupby("split")] if "split" in frame else []
    for part in (frame, *parts):
        orders: list[np.ndarray] = []
        keys = []
        for _, labels in part.groupby("language")["label"]:
            own = labels.to_numpy(object)
            match = next((i for i, order in enumerate(orders) if _agree(order, own)), len(orders))
            if match == len(orders):
                orders.append(own)
            keys.append(pd.Series(match * len(frame) + np.arange(len(own)), labels.index))
        yield pd.concat(keys).astype(str)


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    return len(a) == len(b) and bool(((a == b) | (a == "") | (b == "")).all())


def _connected(links: list[pd.Series]) -> np.ndarray:
    """A number for each row of the first link, shared by all rows that a chain of equal keys joins."""
    index = links[0].index
    rows, firsts = [], []
    for keys in links:
        keys = keys[keys != ""]
        at = pd.Series(index.get_indexer(keys.index), keys.index)
        rows.append(at.to_numpy())
        firsts.append(at.groupby(keys).transform("first").to_numpy())
    edges = np.concatenate(rows), np.concatenate(firsts)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(index), len(index)))
    return connected_components(graph, directed=False)[1]
