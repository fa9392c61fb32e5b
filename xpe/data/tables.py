"""The two shapes that a task's data takes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import ClassVar

import pandas as pd

from xpe.data.order import SPLITS, fixed_dtype
from xpe.data.reading.layout import Layout
from xpe.errors import check_choice


@dataclass(frozen=True, eq=False, kw_only=True)
class Origin:
    """What a table remembers of its files."""

    layout: Layout = field(default_factory=lambda: Layout({"text": "text"}))
    spellings: dict[str, str] = field(default_factory=dict)  # class → how the files write it
    left_out: dict[str, int] = field(default_factory=dict)  # reason → rows
    content: str = ""  # the hash of its frame, if that is known already


@dataclass(frozen=True, eq=False)
class Texts(Origin):
    """Labelled texts, with the columns split, language, unit, label and text."""

    frame: pd.DataFrame
    sources: dict[str, list[str]]  # named sets of training languages; the first is the default
    targets: dict[str, list[str]]  # named sets of languages to score
    tuning: dict[str, list[str]] = field(default_factory=dict)  # further named sets, for `Experiment.tune_on`
    kind: ClassVar[str] = "text"
    binary: ClassVar[bool] = False  # accuracy decides, however many classes there are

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

    def rows_in_use(self, groups: dict[str, list[str]]) -> pd.DataFrame:
        """The source languages' rows, and every group's test rows."""
        language = self.frame["language"]
        scored = language.isin(set(chain(*groups.values()))) & (self.frame["split"] == "test")
        return self.frame[scored | language.isin(groups["source"])]

    @property
    def roles(self) -> object:
        """What a task file says beyond its frame."""
        return self.sources

    @property
    def language_sets(self) -> dict[str, list[str]]:
        return self.sources | self.targets | self.tuning

    @property
    def language_names(self) -> dict[str, list[str]]:
        """What may stand for some target languages: a group, or a language's own code."""
        return self.targets | {code: [code] for code in chain(*self.language_sets.values())}


@dataclass(frozen=True, eq=False)
class Events(Origin):
    """Events sorted by entity and time, with the columns split, entity, time and the fields named here."""

    frame: pd.DataFrame
    categorical: tuple[str, ...]
    numeric: tuple[str, ...]
    next: str | None  # the categorical field to predict for the following event; None: this event's column "label"
    classes: int = 32  # of `next`: its commonest values and "other"
    kind: ClassVar[str] = "transactions"

    def groups(self, sources: str | None = None, sample: Sequence[str] = ()) -> dict[str, list[str]]:
        """The test events are one group."""
        return {"unseen": ["unseen"]}

    @property
    def roles(self) -> object:
        """What a task file says beyond its frame."""
        return self.next

    @cached_property
    def binary(self) -> bool:
        return not self.next and self.frame["label"].nunique() == 2

    @property
    def language_sets(self) -> dict[str, list[str]]:
        return {}

    language_names = language_sets


def content_hash(frame: pd.DataFrame) -> str:
    sha = hashlib.sha256()
    for _, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            texts, codes = column.cat.categories.to_numpy(object), column.cat.codes.to_numpy()
            for start in range(0, len(codes), 10**5):
                sha.update(("\0" * bool(start) + "\0".join(texts[codes[start : start + 10**5]].tolist())).encode())
        elif pd.api.types.is_string_dtype(column):
            sha.update("\0".join(column.tolist()).encode())
        else:
            sha.update(column.to_numpy(fixed_dtype(column, "s")).tobytes())
    return sha.hexdigest()[:16]
