"""An experiment is a claim and the arms that test it."""

import sys
from dataclasses import dataclass, field, replace

from xpe.errors import UserError
from xpe.settings import Arm


@dataclass(frozen=True)
class Experiment:
    claim: str
    arms: dict[str, Arm]  # an arm that belongs to the other testbed is left out of a task's table
    references: dict[str, str] = field(default_factory=dict)  # arm → its reference, where that is not the first arm
    contrasts: dict[str, dict[str, float]] = field(default_factory=dict)  # effect → each arm's coefficient
    headline: tuple[str, ...] = ()  # the arms or contrasts that speak to the claim; by default all
    group: str = "unseen"  # the group that verdicts rest on
    stability: bool = False  # also compare the first tenth of training, at the reference's rate
    task: str | None = None  # the only task that it can run on
    paper_recipe: bool = False  # under the paper profile, take the paper's rates and the backbone's dropout
    paper_only: tuple[str, ...] = ()  # arms that the smaller profiles leave out
    tune_on: str | None = None  # go on to tune each run on each language of this group, and score that
    published: dict[str, dict[str, float]] = field(default_factory=dict)  # "method, source" → group → figure
    published_on: str = ""  # the backbone of those figures
    note: str = ""

    def __post_init__(self) -> None:
        if not self.arms or not all(isinstance(arm, Arm) for arm in self.arms.values()):
            raise UserError("arms must map at least one name to an Arm")
        named = {*self.references, *self.references.values(), *self.published, *self.paper_only}
        named = named.union(*self.contrasts.values())
        if unknown := (named | (set(self.headline) - set(self.contrasts))) - set(self.arms):
            raise UserError(f"the experiment names arms that it does not have: {', '.join(sorted(unknown))}")

    def reference(self, name: str) -> str:
        return self.references.get(name, next(iter(self.arms)))

    def on(self, kind: str, profile: str) -> "Experiment | None":
        """The part of the experiment that suits a testbed and a profile, if any does."""
        left_out = () if profile == "paper" else self.paper_only
        arms = {name: arm for name, arm in self.arms.items() if arm.suits(kind) and name not in left_out}
        if not arms:
            return None
        contrasts = {name: terms for name, terms in self.contrasts.items() if terms.keys() <= arms.keys()}
        return replace(
            self,
            arms=arms,
            references={a: b for a, b in self.references.items() if a in arms and b in arms},
            contrasts=contrasts,
            headline=tuple(name for name in self.headline if name in arms or name in contrasts),
            paper_only=(),
            published={name: figures for name, figures in self.published.items() if name in arms},
        )

    def main(self) -> None:
        """Run the calling script as `xpe run SCRIPT [OPTIONS]` would."""
        from xpe.cli import main

        main(["run", *sys.argv])
