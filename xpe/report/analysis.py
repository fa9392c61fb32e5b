"""From run records to a study's tables: means, paired differences and verdicts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property

import pandas as pd

from xpe.report.gather import Key, Outcome, gather
from xpe.report.verdicts import Effect, Judgement, Terms, effect, judge
from xpe.runs.metrics import METRICS
from xpe.runs.rates import chosen_rates, rates_to_match
from xpe.runs.record import Record
from xpe.runs.store import Store
from xpe.runs.study import Study

EARLY_LOSS, EARLY_GRADIENT = Key("train", "early_loss"), Key("train", "early_peak_gradient")


@dataclass
class Row:
    """An arm or a contrast, on one group and metric. docs/results.md describes these columns."""

    arm: str
    group: str
    metric: str
    mean: float | None = None
    sd: float | None = None
    seeds: int = 0
    diff: float | None = None
    low: float | None = None
    high: float | None = None
    p_holm: float | None = None
    verdict: str | None = None
    params: int | None = None
    lr: float | None = None
    lr_at_edge: bool = False
    seeds_needed: float | None = None
    reference: str | None = None
    published: float | None = None
    reference_lr: float | None = None
    rates_differ: bool = False
    withheld: str | None = None
    answered_in: str | None = None
    points: list[float] | None = None  # each seed's difference, for the plots

    def take_effect(self, found: Effect | None) -> None:
        if found is None:
            self.verdict = "not compared"
            return
        self.diff, self.points = found.estimate, found.scores.by_seed.tolist()
        # Without scores by unit, an interval over seeds alone would be too narrow.
        if not METRICS[self.metric].of_group or len(found.scores.weights) > 1:
            self.low, self.high = found.low, found.high

    def take_judgement(self, judgement: Judgement) -> None:
        self.take_effect(judgement.effect)
        self.p_holm, self.verdict = judgement.p_holm, judgement.verdict
        self.withheld, self.seeds_needed = judgement.withheld, judgement.seeds_needed


@dataclass(frozen=True)
class Analysis:
    study: Study
    outcomes: dict[str, Outcome]  # each arm at its chosen rate
    table: pd.DataFrame  # a Row for each arm, group and metric
    effects: pd.DataFrame  # a Row for each contrast
    matched: pd.DataFrame  # a Row for each cross-checked comparison and rate

    @property
    def primary(self) -> Key:
        return _primary(self.study)

    @property
    def margin(self) -> float:
        return self.study.margin or METRICS[self.study.metric].margin or 0.0

    @property
    def records(self) -> list[Record]:
        return [record for outcome in self.outcomes.values() for record in outcome.records]

    def rows(self, group: str, metric: str) -> pd.DataFrame:
        return self.table[(self.table["group"] == group) & (self.table["metric"] == metric)]

    def place_of(self, name: str) -> int:
        """The index of the arm's row that has its verdict."""
        rows = self.rows(*self.primary)
        return rows.index[rows["arm"] == name][0]


class Evidence:
    """A study's outcomes at whichever rates are asked for."""

    def __init__(self, study: Study, store: Store) -> None:
        self.study, self.chosen = study, chosen_rates(study, store)
        self._gather = cache(lambda name, rate: gather(study, study.experiment.arms[name], rate, store))

    def at(self, rates: Mapping[str, float | None]) -> dict[str, Outcome]:
        return {name: self._gather(name, rate) for name, rate in rates.items()}

    @cached_property
    def own(self) -> dict[str, Outcome]:
        return self.at(self.chosen)

    def matched(self, terms: Terms) -> list[dict[str, Outcome]]:
        return [self.at(rates) for rates in rates_to_match(self.study, terms, self.chosen)]

    def judge(self, family: dict[str, Terms]) -> dict[str, Judgement]:
        primary = _primary(self.study)
        return judge(family, self.own, primary, self.matched, primary, self.study.margin)


def analyse_all(studies: Iterable[Study], store: Store) -> list[Analysis]:
    """A pair of arms that decides a claim has that verdict in every table, whatever its Holm family there."""
    analyses = [analyse(study, store) for study in studies]
    owners: dict[tuple[object, ...], tuple[Analysis, str]] = {}
    for each in analyses:
        for expect in each.study.experiment.expects:
            if not expect.early and expect.comparison in each.study.experiment.pairs:
                owners.setdefault(_evidence_for(each, expect.comparison), (each, expect.comparison))
    for each in analyses:
        for name in each.study.experiment.pairs:
            owner, own_name = owners.get(_evidence_for(each, name), (each, name))
            if owner is not each:
                here, there = each.place_of(name), owner.place_of(own_name)
                for column in ("p_holm", "verdict", "withheld", "seeds_needed"):
                    each.table.loc[here, column] = owner.table.loc[there, column]
                each.table.loc[here, "answered_in"] = owner.study.name
    return analyses


def _evidence_for(analysis: Analysis, name: str) -> tuple[object, ...]:
    study, experiment = analysis.study, analysis.study.experiment
    arms = experiment.arms[name], experiment.arms[experiment.reference(name)]
    rules = study.rate_metric, analysis.primary, analysis.margin
    return *arms, study.setting, study.seeds, study.tuned_on, *rules


def analyse(study: Study, store: Store) -> Analysis:
    experiment, evidence, primary = study.experiment, Evidence(study, store), _primary(study)
    records = [record for outcome in evidence.own.values() for record in outcome.records if not record.diverged]
    if study.verdict_metric and any(primary.metric not in each.constant(primary.group) for each in records):
        return analyse(replace(study, verdict_metric=None, margin=None), store)  # older runs lack what it needs
    pairs, contrasts = evidence.judge(experiment.pairs), evidence.judge(experiment.contrasts)
    rows = list(_arm_rows(study, evidence.own, primary, pairs))
    shown = {
        primary.metric,
        study.setting.task.metric,
        *(name for name, metric in METRICS.items() if metric.always_shown),
    }
    for key in dict.fromkeys(key for outcome in evidence.own.values() for key in outcome.scores):
        if key != primary and key.metric in shown:
            rows += _arm_rows(study, evidence.own, key)
    if experiment.stability:
        common = evidence.at({name: evidence.chosen[experiment.reference(name)] for name in experiment.arms})
        early = judge(experiment.pairs, common, EARLY_LOSS, lambda terms: [], primary)
        rows += [*_arm_rows(study, common, EARLY_LOSS, early), *_arm_rows(study, common, EARLY_GRADIENT)]
    effects = [
        Row(name, *primary, seeds=study.seeds, rates_differ=bool(each.matched)) for name, each in contrasts.items()
    ]
    for row in effects:
        row.take_judgement(contrasts[row.arm])
    matched = list(_matched_rows(evidence, pairs | contrasts))
    return Analysis(study, evidence.own, _frame(rows), _frame(effects), _frame(matched))


def _primary(study: Study) -> Key:
    return Key(study.experiment.group, study.metric)


def _arm_rows(
    study: Study, outcomes: dict[str, Outcome], key: Key, judgements: dict[str, Judgement] | None = None
) -> Iterator[Row]:
    experiment, rates = study.experiment, {name: outcome.rate for name, outcome in outcomes.items()}
    for name, outcome in outcomes.items():
        if key not in outcome.scores and not outcome.problem and judgements is None:
            continue  # a group that is empty for this arm's source languages
        reference, grid = experiment.reference(name), study.grid(experiment.arms[name])
        row = Row(name, *key, seeds=outcome.seeds, reference=reference, lr=_rate(study, name, outcome.rate))
        row.lr_at_edge = len(grid) > 1 and outcome.rate in (grid[0], grid[-1])
        if outcome.records:
            row.params = outcome.records[0].params
        if key in outcome.scores:
            means = pd.Series(outcome.scores[key].by_seed)
            row.mean, row.sd = means.mean(), means.std()
        if key.metric == study.setting.task.metric:
            row.published = experiment.published.get(name, {}).get(key.group)
        if reference != name:
            row.reference_lr = _rate(study, reference, rates[reference])
            row.rates_differ = bool(rates_to_match(study, experiment.pairs[name], rates))
        if outcome.problem:
            row.verdict = outcome.problem
        elif reference == name:
            row.verdict = None if judgements is None else "reference"
        elif judgements is None:
            row.take_effect(effect(experiment.pairs[name], outcomes, key))
        else:
            row.take_judgement(judgements[name])
        yield row


def _matched_rows(evidence: Evidence, judgements: dict[str, Judgement]) -> Iterator[Row]:
    study, experiment = evidence.study, evidence.study.experiment
    for name, judgement in judgements.items():
        terms = (experiment.pairs | experiment.contrasts)[name]
        for rates, found in zip(rates_to_match(study, terms, evidence.chosen), judgement.matched, strict=True):
            first = next(iter(terms))
            row = Row(name, *_primary(study), seeds=study.seeds, lr=_rate(study, first, rates[first]))
            if name in experiment.pairs:
                row.reference = experiment.reference(name)
                row.reference_lr = _rate(study, row.reference, rates[row.reference])
            row.take_effect(found)
            problems = [outcome.problem for outcome in evidence.at(rates).values() if outcome.problem]
            row.verdict = problems[0] if problems else row.verdict
            yield row


def _rate(study: Study, name: str, rate: float | None) -> float | None:
    """The rate that the arm's own part trained at, given the grid's."""
    if rate is None:
        return None
    arm = study.experiment.arms[name]
    recipe = study.recipe(arm)
    if arm.ratio == 0:
        return rate * arm.lr_scale * recipe.soft_lr_scale
    if arm.departure.prompt != "trained":
        return rate * arm.lr_scale * recipe.readout_lr_scale
    return rate * arm.lr_scale


def _frame(rows: list[Row]) -> pd.DataFrame:
    frame = pd.DataFrame(map(vars, rows), columns=[each.name for each in fields(Row)])
    numbers = {each.name: "float64" for each in fields(Row) if each.type == float | None}
    texts = {each.name: object for each in fields(Row) if each.type == str | None}
    return frame.astype(numbers | texts | {"params": "Int64"})
