import numpy as np
import pytest
from scipy import stats

from xpe.stats import holm, paired_difference, seeds_to_settle, verdict

UNITS, TRIALS = 204, 1000
NOISE = {  # variance of the estimate that comes from seeds, units and their interaction
    "seeds": (1, 0, 0),
    "units": (0, 1, 0),
    "residual": (0, 0, 1),
    "80/20": (0.8, 0.2, 0.02),
    "20/80": (0.2, 0.8, 0.02),
    "all": (1, 1, 1),
}
# As with the cards, ten units hold about a quarter of the weight.
WEIGHTS = {"equal": np.ones(UNITS), "unequal": stats.lognorm(1.0).ppf((np.arange(UNITS) + 0.5) / UNITS)}


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_interval_covers_and_is_not_too_wide(seeds, noise, weights):
    rng, w = np.random.default_rng([seeds, len(noise)]), WEIGHTS[weights] / WEIGHTS[weights].sum()
    sd = np.sqrt(np.array(NOISE[noise]) * [seeds, 1 / (w @ w), seeds / (w @ w)])
    found = []
    for _ in range(TRIALS):
        b = rng.normal(size=(seeds, UNITS)) * 10  # shared by both arms, so pairing must remove it
        d = 1 + sum(s * rng.normal(size=shape) for s, shape in zip(sd, [(seeds, 1), UNITS, b.shape], strict=True))
        found.append(paired_difference(b + d, b, w))
    assert np.mean([each.low <= 1 <= each.high for each in found]) >= 0.93
    assert all((each.p < 0.05) == (each.low > 0 or each.high < 0) for each in found)
    if seeds == 10:
        assert np.mean([each.high - each.low for each in found]) <= 1.5 * 2 * 1.96 * np.sqrt(sum(NOISE[noise]))


def test_equal_weights_give_banerjees_formula():
    rng = np.random.default_rng(0)
    d = rng.normal(size=(4, 30)) + rng.normal(size=30)
    seed_ms, unit_ms = 30 * d.mean(1).var(ddof=1), 4 * d.mean(0).var(ddof=1)
    residual_ms = ((d - d.mean(0) - d.mean(1)[:, None] + d.mean()) ** 2).sum() / (3 * 29)
    half = np.sqrt((stats.t.ppf(0.975, 3) ** 2 * seed_ms + stats.t.ppf(0.975, 29) ** 2 * (unit_ms - residual_ms)) / 120)
    found = paired_difference(d, 0 * d)
    assert (found.low, found.estimate, found.high) == pytest.approx((d.mean() - half, d.mean(), d.mean() + half))


def test_one_unit_gives_the_paired_t_test():
    a, b = np.random.default_rng(1).normal(size=(2, 6, 1))
    found, expected = paired_difference(a, b), stats.ttest_rel(a[:, 0], b[:, 0])
    assert (found.low, found.high, found.p) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_degenerate_input():
    ones = np.ones((3, 4))
    assert vars(paired_difference(ones, ones)) == {"estimate": 0, "low": 0, "high": 0, "p": 1}
    assert paired_difference(ones, 0 * ones).p == 0
    assert paired_difference(np.full((3, 4), 1e-17), [[0] * 4, [1] * 4, [-1] * 4]).p == pytest.approx(1)
    assert paired_difference(ones[:1], 0 * ones[:1]).high == np.inf
    assert paired_difference(ones * [1, 2, 3, 9], 0 * ones, [1, 1, 2, 0]).estimate == 2.25
    for bad in [
        (ones, ones.T),
        (ones[0], ones[0]),
        (ones * np.nan, ones),
        (ones, ones, [1, -1, 1, 1]),
        (ones, ones, [1]),
    ]:
        with pytest.raises(ValueError, match="must"):
            paired_difference(*bad)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])


def test_equivalence_comes_before_significance():
    assert verdict(0.2, 0.9, 0.001, 1, True) == "equivalent"
    assert verdict(0.2, 1.1, 0.001, 1, True) == "better"
    assert verdict(0.2, 1.1, 0.001, 1, False) == "worse"
    assert verdict(0.2, 1.1, 0.06, 1, True) == "inconclusive"


def test_seeds_that_tie_by_chance_do_not_make_a_difference_certain():
    a, b = np.zeros((2, 50)), np.zeros((2, 50))
    a[0, 0] = a[1, 1] = 100  # each seed gets one more unit right, but not the same one
    d = paired_difference(a, b)
    assert d.low < 0 < d.estimate < d.high


@pytest.mark.parametrize(("mean", "margin", "family"), [(1.5, 0.1, 1), (1.5, 0.1, 4), (0.0, 1.0, 1), (0.6, 1.0, 2)])
def test_a_new_study_with_the_advised_seeds_gets_a_verdict_four_times_in_five(mean, margin, family):
    by_seed = stats.zscore([[3.0], [-1.0], [4.0], [0.5], [1.0]], ddof=1) * 2 + mean
    advised = int(seeds_to_settle(by_seed, np.zeros_like(by_seed), None, margin, family))

    def power(seeds):
        test = stats.ttest_1samp(np.random.default_rng(0).normal(mean, 2, (20_000, seeds)), 0, axis=1)
        low, high = test.confidence_interval()
        return np.mean((family * test.pvalue < 0.05) | ((-margin <= low) & (high <= margin)))

    assert power(advised) > 0.79 > power(int(0.85 * advised))


def test_no_number_of_seeds_makes_up_for_noisy_units():
    scores = np.array([[3.0], [-1.0], [4.0]]) + np.array([-40, 40, -30, 30])
    assert seeds_to_settle(scores, np.zeros_like(scores), None, 1.0) == np.inf
