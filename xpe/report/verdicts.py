"""Where a verdict is decided: from an interval, Holm's adjustment, and the checks that can withhold one."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from xpe.report.gather import Key, Outcome, Scores
from xpe.runs.metrics import METRICS
from xpe.stats import ALPHA, holm, paired_difference, seeds_to_settle, verdict

Terms = dict[str, float]  # arm → its coefficient

UNITS_FOR_DIFFERENCE = 6  # fewer can all fall on one side by chance more than 5% of the time
UNITS_FOR_EQUIVALENCE = 30  # to estimate their spread
EXAMPLES_FOR_EQUIVALENCE = 300  # with fewer, a disagreement on 1% of all examples can go unseen over 5% of the time

# Why a verdict is withheld.
UNCHECKED_RATES = "the rates differ, and the cross-check is missing or diverged"
FAILS_AT_MATCHED_RATES = "it does not hold at matched rates"
TOO_FEW_UNITS = "the test set is too small"
NOTHING_LEARNT = "the reference is not shown to beat a constant prediction"


@dataclass(frozen=True)
class Effect:
    """The sum of coefficient × score over some arms, against zero."""

    scores: Scores
    estimate: float
    low: float
    high: float
    p: float


@dataclass
class Judgement:
    effect: Effect | None  # None: an arm has no scores, or was scored on other units
    matched: list[Effect | None] = field(default_factory=list)  # at each rate of the cross-check
    p_holm: float | None = None
    verdict: str = "not compared"
    withheld: str | None = None  # why the verdict is "inconclusive" though the interval alone would give another
    seeds_needed: float | None = None


def effect(terms: Terms, outcomes: dict[str, Outcome], key: Key) -> Effect | None:
    scores = _combined(terms, outcomes, key)
    if scores is None:
        return None
    found = paired_difference(scores.values, np.zeros_like(scores.values), scores.weights)
    extremes = [sorted(c * bound for bound in METRICS[key.metric].bounds) for c in terms.values() if c]
    lowest, highest = sum(low for low, _ in extremes), sum(high for _, high in extremes)
    return Effect(scores, found.estimate, max(found.low, lowest), min(found.high, highest), found.p)


def judge(
    family: dict[str, Terms],
    outcomes: dict[str, Outcome],
    key: Key,
    at_matched_rates: Callable[[Terms], list[dict[str, Outcome]]],
    primary: Key,
    margin: float | None = None,
) -> dict[str, Judgement]:
    """A comparison that could not be made still counts towards Holm's family. Learning is judged on `primary`."""
    judgements = {
        name: Judgement(effect(terms, outcomes, key), [effect(terms, each, key) for each in at_matched_rates(terms)])
        for name, terms in family.items()
    }
    adjusted = holm([each.effect.p if each.effect else 1.0 for each in judgements.values()])
    metric = METRICS[key.metric]
    margin = margin or metric.margin or 0.0
    for (name, judgement), p_holm in zip(judgements.items(), adjusted, strict=True):
        if (found := judgement.effect) is None:
            continue
        judgement.p_holm = p_holm
        word = verdict(found.low, found.high, p_holm, margin, metric.higher_is_better)
        units = None if key.group == "train" else found.scores.weights  # a measure of training has seeds alone
        if word == "equivalent":
            judgement.withheld = _doubt_of_equivalence(family[name], outcomes, units, primary)
        elif word == "inconclusive":
            judgement.seeds_needed = _seeds_needed(found.scores, units, margin, len(family))
        else:
            judgement.withheld = _doubt_of_difference(found, judgement.matched, units, len(family))
        judgement.verdict = "inconclusive" if judgement.withheld else word
    return judgements


def _seeds_needed(scores: Scores, units: np.ndarray | None, margin: float, family: int) -> float:
    if units is not None and len(units) < UNITS_FOR_DIFFERENCE:
        return np.inf
    reachable = 0.0 if _too_few_for_equivalence(units) else margin
    return seeds_to_settle(scores.values, np.zeros_like(scores.values), scores.weights, reachable, family)


def _too_few_for_equivalence(units: np.ndarray | None) -> bool:
    return units is not None and (len(units) < UNITS_FOR_EQUIVALENCE or units.sum() < EXAMPLES_FOR_EQUIVALENCE)


def _doubt_of_difference(
    found: Effect, matched: list[Effect | None], units: np.ndarray | None, family: int
) -> str | None:
    """Where the arms chose different rates, the sign must hold at each of them, and be significant at one."""
    if units is not None and len(units) < UNITS_FOR_DIFFERENCE:
        return TOO_FEW_UNITS
    made = [each for each in matched if each is not None]
    if any(each.estimate * found.estimate <= 0 for each in made):
        return FAILS_AT_MATCHED_RATES
    if len(made) < len(matched):
        return UNCHECKED_RATES
    if made and min(each.p for each in made) >= ALPHA / family:
        return FAILS_AT_MATCHED_RATES
    return None


def _doubt_of_equivalence(
    terms: Terms, outcomes: dict[str, Outcome], units: np.ndarray | None, primary: Key
) -> str | None:
    """Two arms agree just as well on a handful of examples, or when neither has learnt anything."""
    if _too_few_for_equivalence(units):
        return TOO_FEW_UNITS
    subtracted = {name: c for name, c in terms.items() if c < 0} or terms
    reference = _combined({name: c / sum(subtracted.values()) for name, c in subtracted.items()}, outcomes, primary)
    if reference is None or reference.constant is None:
        return None
    constant = np.broadcast_to(reference.constant, reference.values.shape)
    lead = paired_difference(reference.values, constant, reference.weights)
    beats_it = lead.low > 0 if METRICS[primary.metric].higher_is_better else lead.high < 0
    return None if beats_it else NOTHING_LEARNT


def _combined(terms: Terms, outcomes: dict[str, Outcome], key: Key) -> Scores | None:
    parts = [scores for name in terms if (scores := outcomes[name].scores.get(key))]
    if len(parts) < len(terms) or any(not np.array_equal(part.weights, parts[0].weights) for part in parts):
        return None
    total = np.sum([c * part.values for c, part in zip(terms.values(), parts, strict=True)], axis=0)
    return Scores(total, parts[0].weights, next((part.constant for part in parts if part.constant is not None), None))
