"""The whole procedure, from the rate search to the verdict, on simulated runs of arms that are equally good.

Means, spreads and correlations were measured on short runs of both testbeds, at the three rates of `small`'s grids.
"""

import os
from dataclasses import dataclass, replace

import numpy as np
import pytest

from xpe import Arm, Experiment
from xpe.report.analysis import Evidence
from xpe.runs.record import Record
from xpe.runs.study import Study
from xpe.settings import Pretrained, Recipe, Setting, Task

TRIALS = int(os.environ.get("TRIALS", 800))
SEEDS, UNITS, RATES = 5, 30, (1.0, 3.0, 9.0)


@dataclass(frozen=True)
class Measure:
    means: tuple[float, float, float]
    sd: tuple[float, float, float]
    shared_sd: float  # by the arms of one seed and rate
    correlation: float = 1.0  # with the test score


TESTBEDS = {
    "text": {
        "test": Measure((0.7, 0, -4.2), (0.8,) * 3, 1.0),
        "accuracy": Measure((-1.55, 0, -1.63), (0.52,) * 3, 0.6, 0.06),
        "nll": Measure((0.083, 0, 0.055), (0.015,) * 3, 0.027, -0.48),
    },
    "transactions": {
        "test": Measure((0.006, 0, 0.055), (0.0052, 0.0052, 0.02), 0.0085),
        "nll": Measure((0.010, 0, 0.047), (0.0064, 0.0064, 0.02), 0.0065, 0.69),
    },
}


@pytest.fixture(autouse=True)
def no_advice(monkeypatch):
    """The seeds that a new study would need decide no verdict, and take most of the time."""
    monkeypatch.setattr("xpe.report.verdicts.seeds_to_settle", lambda *_: np.inf)


class SimulatedStore:
    """One trial's records. An arm's shift moves its best rate down the grid by that many steps."""

    def __init__(self, study, shifts, rng, lead):
        self.metric, self.arms = study.setting.task.metric, list(study.experiment.arms.values())
        shape, steps = (len(self.arms), SEEDS, 3), np.arange(-1, 2) + np.array(shifts)[:, None, None]
        luck, self.values = rng.normal(size=shape), {}
        for name, measure in TESTBEDS[study.setting.task.kind].items():
            low, _, high = measure.means
            parabola = (high + low) / 2 * steps**2 + (high - low) / 2 * steps
            noise = measure.correlation * luck + (1 - measure.correlation**2) ** 0.5 * rng.normal(size=shape)
            sd = np.array(measure.sd)[(steps + 1).clip(0, 2)]
            self.values[name] = 50 + parabola + sd * noise + measure.shared_sd * rng.normal(size=(SEEDS, 3))
        self.values["test"][-1] += lead

    def _of(self, run):
        at = self.arms.index(run.arm), run.seed, RATES.index(run.lr)
        return {name: values[at] for name, values in self.values.items()}

    def record(self, run):
        return Record("", {}, "done", metrics={"dev": self._of(run), "test": {"unseen": {self.metric: None}}})

    def scores(self, run):
        return {f"unseen/{self.metric}": np.full(UNITS, self._of(run)["test"]), "unseen/weight": np.full(UNITS, 10)}


def verdicts(kind, shifts, contrast=None, lead=0.0, checked=True, trials=TRIALS):
    """The share of trials with any "better" or "worse". Not `checked` is the rule of format 1."""
    arms = {str(i): Arm(hidden_ratio=i + 1) for i in range(len(shifts))}
    experiment = Experiment("", arms, contrasts={"effect": dict(zip(arms, contrast, strict=True))} if contrast else {})
    setting = Setting(Task("", kind, ""), Pretrained("", "", 1), Recipe(1, 1, 1, 1), RATES)
    study = Study("", experiment, setting, SEEDS)
    if not checked:
        study = replace(study, rate_metric=setting.task.metric)
    rng, found = np.random.default_rng(0), 0
    for _ in range(trials):
        evidence = Evidence(study, SimulatedStore(study, shifts, rng, lead))
        if not checked:
            evidence.matched = lambda terms: []
        judgements = evidence.judge(experiment.contrasts or experiment.pairs)
        found += any(each.verdict in ("better", "worse") for each in judgements.values())
    print(f"{kind}, {shifts=}, {contrast=}, {lead=}, {checked=}: {found / trials:.1%}")
    return found / trials


@pytest.mark.parametrize("kind", TESTBEDS)
def test_equal_arms_seldom_get_a_verdict(kind):
    assert verdicts(kind, [0, 0]) <= min(0.06, 0.6 * verdicts(kind, [0, 0], checked=False))


@pytest.mark.parametrize("kind", TESTBEDS)
def test_equally_good_arms_whose_best_rates_differ_get_fewer_verdicts_than_without_the_check(kind):
    assert verdicts(kind, [0, 1]) < 0.8 * verdicts(kind, [0, 1], checked=False)


@pytest.mark.parametrize("contrast", [None, [0.5, 0.5, -0.5, -0.5]], ids=["three arms against one", "a main effect"])
@pytest.mark.parametrize("kind", TESTBEDS)
def test_nor_does_a_family_or_a_contrast_of_equal_arms(kind, contrast):
    assert verdicts(kind, [0] * 4, contrast) <= 0.06


@pytest.mark.parametrize(("kind", "lead"), [("text", 3.0), ("transactions", 0.03)])
def test_a_lead_of_three_margins_is_still_found(kind, lead):
    assert verdicts(kind, [0, 0], lead=lead, trials=TRIALS // 4) > 0.8
