"""Train, dev and test for a user's table, and the checks that there is something to learn and to score."""

import pandas as pd

from xpe.data.order import SPLITS, assign_splits
from xpe.data.reading import values
from xpe.errors import UserError

MOST_CLASSES = 256
NAMES = {name.upper(): name for name in SPLITS} | {"TRAINING": "train", "TESTING": "test"}
NAMES |= dict.fromkeys(("VALIDATION", "VALID", "VAL", "DEVELOPMENT"), "dev")


def split_texts(frame: pd.DataFrame, sources: list[str], headers: dict[str, str]) -> pd.DataFrame:
    """If the file puts a unit's rows in several splits, only the latest split keeps them."""
    frame = frame.sort_values(["text", "language", "label"])
    trained = frame["language"].isin(sources)
    frame["split"] = _assign(frame, frame["unit"], frame["label"] + "\0" + frame["language"], trained, headers)
    rank = frame["split"].map(SPLITS.index)
    frame = frame[rank == rank.groupby(frame["unit"]).transform("max")]
    used = frame[frame["language"].isin(sources) | (frame["split"] == "test")]
    _check(used, "unit", "label", "distinct texts", headers)
    return frame[["split", "language", "unit", "label", "text"]]


def split_events(frame: pd.DataFrame, target: str, headers: dict[str, str]) -> pd.DataFrame:
    """By entity. With a label, by each entity's rarest class too, so that every split gets its share of positives."""
    labelled = target == "label"
    strata = frame["label"] if labelled else pd.Series("", frame.index)
    frame = frame.assign(split=_assign(frame, frame["entity"], strata, pd.Series(True, frame.index), headers))
    if (torn := frame["split"] != frame.groupby("entity")["split"].transform("first")).any():
        cause = "is in two splits; an entity must keep to one, as it does if you leave out split"
        values.refuse(frame["entity"].rename(headers["entity"]), torn, cause)
    scored = frame if labelled else frame[frame["entity"].duplicated()]
    _check(scored, "entity", target, "entities" if labelled else "entities with two or more events", headers)
    binary = labelled and frame["label"].nunique() == 2
    if binary and frame.loc[frame["split"] == "test", "label"].nunique() < 2:
        raise UserError(f"too few entities have the rarer class of {headers['label']!r}: the test split has none")
    return frame


def _assign(
    frame: pd.DataFrame, units: pd.Series, strata: pd.Series, trained: pd.Series, headers: dict[str, str]
) -> pd.Series:
    """The file's own splits if it has any, with a missing dev or test split drawn from the training rows."""
    sizes = strata.map(strata.value_counts())
    rarest = pd.DataFrame({"unit": units, "size": sizes, "stratum": strata}).drop_duplicates()
    rarest = rarest.sort_values(["size", "stratum"]).drop_duplicates("unit")
    drawn: dict[str, str] = {}
    for _, members in rarest.groupby("stratum")["unit"]:
        drawn |= assign_splits(members.tolist())
    own = units.map(drawn)
    if "split" not in frame:
        return own
    given = frame["split"].map(NAMES)
    if given.isna().any():
        values.refuse(frame["split"].rename(headers["split"]), given.isna(), "is not train, dev or test")
    for split, present in {"dev": given[trained], "test": given}.items():
        if not (present == split).any():
            given = given.mask((given == "train") & (own == split), split)
    return given


def _check(frame: pd.DataFrame, unit: str, target: str, units: str, headers: dict[str, str]) -> None:
    counts = frame.groupby("split")[unit].nunique().reindex(SPLITS, fill_value=0)
    column, learnt = frame[target].rename(headers[target]), frame.loc[frame["split"] == "train", target].unique()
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
