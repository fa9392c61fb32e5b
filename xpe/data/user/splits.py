"""Train, dev and test for a user's table, and the checks that there is something to learn and to score."""

import numpy as np
import pandas as pd

from xpe.data.fitted import entity_starts
from xpe.data.order import SPLITS, assign_splits, ranks
from xpe.data.reading import values
from xpe.data.reading.distinct import by_distinct, codes_in
from xpe.errors import UserError

MOST_CLASSES = 256
NAMES = {name.upper(): name for name in SPLITS} | {"TRAINING": "train", "TESTING": "test"}
NAMES |= dict.fromkeys(("VALIDATION", "VALID", "VAL", "DEVELOPMENT"), "dev")


def named(splits: pd.Series, title: str) -> pd.Series:
    """A column of splits, in our words."""

    def name(written: pd.Series) -> pd.Series:
        if (unknown := ~written.isin(NAMES)).any():
            values.refuse(written, unknown, "is not train, dev or test")
        return written.map(NAMES)

    return by_distinct(splits.rename(title), name)


def split_texts(frame: pd.DataFrame, sources: list[str], titles: dict[str, str]) -> tuple[pd.DataFrame, dict[str, int]]:
    """With a count of the rows left out. Of several splits that have a unit's rows, only the latest keeps them."""
    frame = frame.sort_values(["text", "language", "label"])
    trained = frame["language"].isin(sources).to_numpy()
    drawn = _drawn(frame["unit"], frame["label"] + "\0" + frame["language"])
    rank = _completed(ranks(frame["split"]), drawn, trained) if "split" in frame else drawn
    frame["split"] = pd.Series(np.array(SPLITS)[rank], frame.index, "str")
    latest = frame[rank == pd.Series(rank, frame.index).groupby(frame["unit"]).transform("max")]
    of_sources = latest["language"].isin(sources)
    learnt = latest.loc[of_sources & (latest["split"] == "train"), "label"]
    kept = latest[of_sources | latest["label"].isin(learnt)]
    _check(kept[kept["language"].isin(sources) | (kept["split"] == "test")], "unit", "label", "distinct texts", titles)
    left_out = {
        "whose text or its translation is also in a later split": len(frame) - len(latest),
        "of a class that the source languages' training rows lack": len(latest) - len(kept),
    }
    return kept[["split", "language", "unit", "label", "text"]], left_out


def split_events(frame: pd.DataFrame, target: str, by_time: bool, titles: dict[str, str]) -> pd.DataFrame:
    """By entity and, with a label, by each one's rarest class, so that every split gets its positives. Or by time."""
    labelled, times = target == "label", frame["time"].to_numpy()
    later = np.ones(len(frame), bool)
    later[entity_starts(frame)] = False
    given = ranks(frame["split"]) if "split" in frame else np.zeros(len(frame), np.int8)
    steps = np.diff(given, prepend=0) * later
    if (steps < 0).any():
        cause = "has an event after one of a later split; a split may divide an entity only in time order"
        values.refuse(frame["entity"].rename(titles["entity"]), steps < 0, cause)
    if by_time or steps.any():
        rank = _carved(given, times)
    else:
        drawn = _drawn(frame["entity"], frame["label"] if labelled else pd.Series(0, frame.index, np.int8))
        rank = _completed(given, drawn, np.ones(len(frame), bool))
    frame = frame.assign(split=pd.Categorical.from_codes(rank, SPLITS))
    scored = frame[["split", "entity", target]] if labelled else frame.loc[later, ["split", "entity", target]]
    _check(scored, "entity", target, "entities" if labelled else "entities with two or more events", titles)
    if labelled and frame["label"].nunique() == 2 and frame["label"][rank == 2].nunique() < 2:
        raise UserError(f"too few entities have the rarer class of {titles['label']!r}: the test split has none")
    return frame


def _drawn(units: pd.Series, strata: pd.Series) -> np.ndarray:
    """Each row's split as a rank, drawn for its unit among those with the same rarest stratum."""
    pairs = pd.DataFrame({"unit": units, "stratum": strata}, copy=False).groupby(["unit", "stratum"], observed=True)
    counts = pairs.size().rename("rows").reset_index().astype({"unit": "str", "stratum": "str"})
    counts["size"] = counts.groupby("stratum")["rows"].transform("sum")
    drawn: dict[str, str] = {}
    for _, members in counts.sort_values(["size", "stratum"]).drop_duplicates("unit").groupby("stratum")["unit"]:
        drawn |= assign_splits(members.tolist())
    return ranks(pd.Series(list(drawn.values())))[codes_in(list(drawn), units)]


def _completed(given: np.ndarray, drawn: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """The file's own splits, with a missing dev or test split drawn from the training rows."""
    missing = [rank for rank, present in {1: given[trained], 2: given}.items() if not (present == rank).any()]
    return np.where((given == 0) & np.isin(drawn, missing), drawn, given)


def _carved(given: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Likewise, from the latest training rows: a fifth for test, then an eighth for dev. No cut divides one time."""
    rank = given.copy()
    for split, share in {2: 1 / 5, 1: 1 / 8}.items():
        if not (rank == split).any() and (rank == 0).any():
            pool = rank < split  # with the file's dev rows, which test must follow too
            distinct, counts = np.unique(times[pool], return_counts=True)
            from_here_on = counts[::-1].cumsum()[::-1] / counts.sum()
            cut = distinct[np.abs(from_here_on - share).argmin()]
            rank[pool & (times >= cut)] = split
    return rank


def _check(frame: pd.DataFrame, unit: str, target: str, units: str, titles: dict[str, str]) -> None:
    counts = pd.Series({split: frame[unit][frame["split"] == split].nunique() for split in SPLITS})
    column, learnt = frame[target].rename(titles[target]), frame.loc[frame["split"] == "train", target].unique()
    if column.nunique() == 1:
        raise UserError(f"column {column.name!r} has a single class, {column.iloc[0]!r}")
    if target == "label" and column.nunique() > MOST_CLASSES:
        raise UserError(f"column {column.name!r} has {column.nunique():,} classes, over the limit of {MOST_CLASSES}")
    if (counts < [2, 1, 2]).any():
        found = ", ".join(f"{n} {split}" for split, n in counts.items())
        raise UserError(f"too few {units}: {found}, where it takes at least 2, 1 and 2, or about 10 in all")
    if target == "label" and (new := ~column.isin(learnt)).any():
        split = frame.loc[new, "split"].iloc[0]
        values.refuse(column, new, f"is a class that the {split} split has and the training rows lack")
