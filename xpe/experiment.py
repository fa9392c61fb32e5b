"""An experiment is a claim and the arms that test it."""

import math
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

from xpe.errors import UserError, check_choice, check_type
from xpe.settings import Arm

if TYPE_CHECKING:
    from xpe.results import Results


@dataclass(frozen=True)
class Expect:
    """The one comparison that decides a claim, and the verdict that the claim expects of it."""

    comparison: str  # an arm, against its reference, or a contrast
    verdict: str  # "better", "worse" or "equivalent"
    claim: str = ""  # unless it is the experiment's own
    early: bool = False  # on the early loss, not on the final score

    def __post_init__(self) -> None:
        check_type(str, comparison=self.comparison, claim=self.claim)
        check_choice("an expected verdict", self.verdict, ("better", "worse", "equivalent"))

    def answer(self, verdict: str) -> str:
        if verdict == self.verdict:
            return "holds"
        return {"better": "reversed", "worse": "reversed", "equivalent": "no difference"}.get(verdict, "open")


@dataclass(frozen=True)
class Experiment:
    claim: str
    arms: dict[str, Arm]  # an arm that belongs to the other testbed is left out of a task's table
    references: dict[str, str] = field(default_factory=dict)  # arm → its reference, where that is not the first arm
    contrasts: dict[str, dict[str, float]] = field(default_factory=dict)  # effect → each arm's coefficient
    headline: tuple[str, ...] = ()  # without `expects`: the arms or contrasts that the findings show; by default all
    group: str = "unseen"  # the group that verdicts rest on
    stability: bool = False  # also compare the first tenth of training, at the reference's rate
    task: str | None = None  # the only task that it can run on
    paper_recipe: bool = False  # under the paper profile, take the paper's rates and the backbone's dropout
    paper_only: tuple[str, ...] = ()  # arms that the smaller profiles leave out
    tune_on: str | None = None  # go on to tune each run on each language of this group, and score that
    published: dict[str, dict[str, float]] = field(default_factory=dict)  # "method, source" → group → figure
    published_on: str = ""  # the backbone of those figures, whose methods need not be arms
    note: str = ""
    expects: tuple[Expect, ...] = ()  # one for each claim; without any, the table has verdicts and no answer

    def __post_init__(self) -> None:
        check_type(str, claim=self.claim, group=self.group, note=self.note, published_on=self.published_on)
        check_type(str, task=self.task or "", tune_on=self.tune_on or "")
        check_type(bool, stability=self.stability, paper_recipe=self.paper_recipe)
        check_type(dict, arms=self.arms, references=self.references, contrasts=self.contrasts, published=self.published)
        if not self.arms or not all(isinstance(name, str) and isinstance(arm, Arm) for name, arm in self.arms.items()):
            raise UserError("arms must map at least one name to an Arm")
        for name in ("headline", "paper_only"):
            if isinstance(names := getattr(self, name), str):
                raise UserError(f"{name} must be a tuple of names, such as ({names!r},)")
            object.__setattr__(self, name, tuple(names))
        for name, numbers in [*self.contrasts.items(), *self.published.items()]:
            if not (isinstance(numbers, dict) and numbers and all(map(_is_number, numbers.values()))):
                raise UserError(f"{name!r} must map at least one name to a number, not {numbers!r}")
        named = {*self.references, *self.references.values(), *self.paper_only}
        named = named.union(*self.contrasts.values())
        if unknown := (named | (set(self.headline) - set(self.contrasts))) - set(self.arms):
            raise UserError(f"the experiment names arms that it does not have: {', '.join(sorted(unknown))}")
        if twice := sorted(self.arms.keys() & self.contrasts.keys()):
            raise UserError(f"{twice[0]!r} names both an arm and a contrast")
        if self.headline and len(self.arms) > 1 and not self.compared(self.headline):
            raise UserError(
                f"headline names only the reference {self.headline[0]!r}; name an arm that is compared with it"
            )
        self._check_expects()

    def _check_expects(self) -> None:
        expects = (self.expects,) if isinstance(self.expects, Expect) else tuple(self.expects)
        object.__setattr__(self, "expects", expects)
        for each in expects:
            if not isinstance(each, Expect):
                raise UserError(f"expects must hold values such as Expect('1 layer', 'worse'), not {each!r}")
            choices = self.pairs if each.early else self.pairs | self.contrasts
            check_choice("the comparison that decides a claim", each.comparison, choices)
            if each.early and not self.stability:
                raise UserError("a claim on the early loss needs stability=True")
        if len({each.claim or self.claim for each in expects}) < len(expects):
            raise UserError("one comparison decides a claim, so each Expect needs a claim of its own")

    def reference(self, name: str) -> str:
        return self.references.get(name, next(iter(self.arms)))

    @property
    def pairs(self) -> dict[str, dict[str, float]]:
        """Each arm but the references, as a contrast with its reference."""
        return {name: {name: 1, self.reference(name): -1} for name in self.arms if self.reference(name) != name}

    @property
    def only_quotes(self) -> bool:
        """Whether published figures are all that it has to compare with."""
        return bool(self.published) and not self.pairs

    def compared(self, names: Iterable[str]) -> tuple[str, ...]:
        """Those of `names` that get a verdict."""
        return tuple(name for name in names if name in self.pairs or name in self.contrasts)

    def on(self, kind: str, left_out: Collection[str] = ()) -> "Experiment | None":
        """The part of the experiment that suits a testbed, if any does. A claim goes if its comparison changes."""
        arms = {name: arm for name, arm in self.arms.items() if arm.suits(kind) and name not in left_out}
        if not arms:
            return None
        dropped = self.arms.keys() - arms.keys()
        part = replace(
            self,
            arms=arms,
            references={a: b for a, b in self.references.items() if a in arms and b in arms},
            contrasts={name: terms for name, terms in self.contrasts.items() if terms.keys() <= arms.keys()},
            headline=(),
            expects=(),
            paper_only=(),
            published={name: figures for name, figures in self.published.items() if name not in dropped},
        )
        before, after = self.pairs | self.contrasts, part.pairs | part.contrasts
        expects = tuple(each for each in self.expects if after.get(each.comparison) == before[each.comparison])
        return replace(part, headline=part.compared(self.headline), expects=expects)

    def run(self, **options: Any) -> "Results":
        """Train what is missing and write the report, as `xpe run` does with the options of these names."""
        from xpe.results import run_experiment

        return run_experiment(self, sys._getframe(1).f_globals, options)

    def main(self) -> None:
        """Run the calling script as `xpe run SCRIPT [OPTIONS]` would."""
        from xpe.cli import main

        main(["run", *sys.argv])


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
