"""The metrics against scikit-learn, and the coverage of their jackknife intervals."""

import numpy as np
import pytest
from sklearn import metrics

from xpe.runs.metrics import METRICS, RECALLS, precision_curve
from xpe.stats import blocks_of, paired_difference, pseudo_values

BINARY = ("average_precision", "roc_auc", "recall_at_1_percent")


def as_log_p(logits):
    return -np.logaddexp(0, np.stack([logits, -logits], axis=1))


@pytest.mark.parametrize("digits", [0, 1, 9], ids=["many ties", "some", "none"])
def test_the_binary_metrics_are_scikit_learns(digits):
    rng = np.random.default_rng(digits)
    labels = (rng.random(5000) < 0.02).astype(int)
    scores = (rng.normal(size=5000) + 2 * labels).round(digits)
    alarms, recalls, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
    expected = [metrics.average_precision_score(labels, scores), metrics.roc_auc_score(labels, scores)]
    found = [METRICS[name].of_group(as_log_p(scores), labels) for name in BINARY]
    assert found == pytest.approx([*expected, recalls[alarms <= 0.01].max()])
    precisions, recalls, _ = metrics.precision_recall_curve(labels, scores)
    curve = [precisions[recalls >= recall - 1e-9][-1] for recall in RECALLS]
    assert precision_curve(as_log_p(scores), labels) == pytest.approx(curve)


def test_macro_f1_is_scikit_learns():
    rng = np.random.default_rng(0)
    labels, log_p = rng.integers(4, size=300), rng.normal(size=(300, 6)) - [0, 0, 0, 99, 0, 99]
    expected = metrics.f1_score(labels, log_p.argmax(axis=1), average="macro")
    assert METRICS["macro_f1"].of_group(log_p, labels) == pytest.approx(100 * expected)


def simulated(rng, cards, seeds):
    """A tenth of the cards have a burst of fraud, of a difficulty of their own. Arm a is a little better than b."""
    units = np.repeat(np.arange(cards), 10)
    labels = ((rng.random(cards) < 0.1)[units] & (rng.random(len(units)) < 0.3)).astype(int)
    shared, ease = rng.normal(size=len(units)), rng.normal(0, 0.6, cards)
    arms = []
    for lead in (2.4, 2.1):
        own = lead + (ease + rng.normal(0, 0.3, cards))[units]
        noise = 0.4 * rng.normal(size=(seeds, len(units))) + 0.3 * rng.normal(size=len(units))
        arms.append(shared + noise + labels * (own + rng.normal(0, 0.08, (seeds, 1))))
    return units, labels, arms


@pytest.mark.parametrize("name", BINARY)
def test_the_paired_interval_covers_the_difference_on_new_cards_and_seeds(name):
    rng, measure, trials = np.random.default_rng(0), METRICS[name].of_group, 200

    def difference(units, labels, arms):
        a, b = (np.mean([measure(as_log_p(run), labels) for run in arm]) for arm in arms)
        return a - b

    def by_block(run, labels, blocks):
        order = np.argsort(-run)
        log_p, labels = as_log_p(run[order]), labels[order]
        return pseudo_values(lambda kept: measure(log_p[kept], labels[kept]), blocks[order])

    differences = [difference(*simulated(rng, 300, 3)) for _ in range(1000)]
    found = []
    for _ in range(trials):
        units, labels, arms = simulated(rng, 300, 3)
        blocks = blocks_of(units, labels == 1)
        found.append(paired_difference(*([by_block(run, labels, blocks) for run in arm] for arm in arms)))
    covered = np.mean([each.low <= np.mean(differences) <= each.high for each in found])
    width = np.mean([each.high - each.low for each in found]) / (2 * 1.96 * np.std(differences))
    print(f"{name}: covers {covered:.1%}, at {width:.2f} times the ideal width")
    assert covered >= 0.93 and width < 2.2
