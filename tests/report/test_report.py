"""A study's own tables and plots."""

import io
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import needs_latex, typeset
from invented import SETTING, WEIGHTS, noisy, report
from matplotlib.image import imread

from xpe import BASELINE, Arm, Experiment
from xpe.files import read_json, write_json
from xpe.report.analysis import analyse
from xpe.report.page import write_report
from xpe.report.palette import colour
from xpe.report.plots import plots
from xpe.results import Results
from xpe.runs.catalogue import SUFFIXES, register
from xpe.runs.plan import plan
from xpe.runs.record import Record
from xpe.runs.scripts import BUILT_IN, load_script
from xpe.runs.store import Files, Store
from xpe.runs.study import Study
from xpe.settings import Recipe, Run
from xpe.stats import paired_difference


def test_the_table_holds_weighted_means_intervals_and_verdicts(tmp_path):
    arms = {"base": BASELINE, "up": Arm(depth=1), "down": Arm("mlp"), "same": Arm("lstm"), "unsure": Arm("attention")}
    shifts = dict(zip(arms.values(), [[0] * 4, [3] * 4, [-3] * 4, [0.3] * 4, [5, -5, 4, -2]], strict=True))

    def score(run):
        return noisy(run) + shifts[run.arm][run.seed]

    report(tmp_path, Experiment("A claim.", arms), score)
    table = pd.read_csv(tmp_path / "tables" / "t_toy.csv").set_index("arm")
    assert table["verdict"].tolist() == ["reference", "better", "worse", "equivalent", "inconclusive"]
    study = Study("", Experiment("", arms), SETTING, 4)
    up, base = (np.array([score(study.run(arms[name], s, 1e-3)) for s in range(4)]) for name in ("up", "base"))
    means, d = np.average(up, axis=1, weights=WEIGHTS), paired_difference(up, base, WEIGHTS)
    expected = [means.mean(), means.std(ddof=1), table["mean"]["up"] - table["mean"]["base"], d.low, d.high]
    assert table.loc["up", ["mean", "sd", "diff", "low", "high"]].tolist() == pytest.approx(expected, abs=1e-5)
    assert 3 * d.p * 0.999 <= table["p_holm"]["up"] <= 4 * d.p * 1.001
    page = (tmp_path / "REPORT.md").read_text()
    assert "A claim." in page.splitlines()[4]
    assert all((tmp_path / link).exists() for link in re.findall(r"\]\((.*?)\)", page))


@pytest.mark.parametrize(("constant", "verdict"), [(None, "equivalent"), (40, "equivalent"), (49.99, "inconclusive")])
def test_arms_that_have_learnt_nothing_are_not_equivalent(tmp_path, constant, verdict):
    report(tmp_path, Experiment("", {"base": BASELINE, "other": Arm(depth=1)}), noisy, constant=constant)
    assert pd.read_csv(tmp_path / "tables/t_toy.csv")["verdict"][1] == verdict
    assert ("beat a constant prediction" in (tmp_path / "tables/t_toy.md").read_text()) == (verdict != "equivalent")


@pytest.mark.parametrize("seeds", [1, 2])
def test_an_interval_stays_within_its_metrics_range(tmp_path, seeds):
    def score(run):
        return np.full(40, 90.0 * (run.seed == run.arm.depth - 1))

    experiment = Experiment("", {"a": BASELINE, "b": Arm(depth=1)}, contrasts={"half": {"a": 0.5, "b": -0.5}})
    report(tmp_path, experiment, score, seeds)
    assert pd.read_csv(tmp_path / "tables/t_toy.csv").loc[1, ["low", "high"]].tolist() == [-100, 100]
    assert pd.read_csv(tmp_path / "tables/t_toy_effects.csv").loc[0, ["low", "high"]].tolist() == [-50, 50]


@pytest.mark.parametrize(("lead", "verdict"), [(0, "inconclusive"), (2, "better")])
def test_a_difference_between_rates_is_no_verdict_on_the_arms(tmp_path, lead, verdict):
    """Dev NLL sends the reference to the top rate, which costs 4 points on test. Dev accuracy would not."""
    store, arms = Store(tmp_path), {"base": BASELINE, "other": Arm(depth=1)}
    study = register(Study("t", Experiment("", arms), replace(SETTING, rates=(1e-4, 1e-3, 1e-2)), 4), store)

    def train(studies):
        while todo := [item.run for item in plan(studies, store) if item.ready and not item.finished(store)]:
            for run in todo:
                dev = {"nll": run.lr != (1e-2 if run.arm == BASELINE else 1e-3), "accuracy": run.lr == 1e-4}
                score = noisy(run) - 4 * (run.lr == 1e-2) + lead * (run.arm != BASELINE)
                record = Record(run.id, {}, "done", metrics={"test": {"unseen": {"accuracy": 0}}, "dev": dev}, params=1)
                store.finish(run, record, Files({"unseen/accuracy": score, "unseen/weight": WEIGHTS}))
        write_report(store)
        return pd.read_csv(tmp_path / "tables/t.csv").iloc[1]

    row = train([replace(study, cross_checked=False)])
    assert (row["verdict"], "cross-check is missing" in row["withheld"]) == ("inconclusive", True)
    row = train([study])
    assert (row["verdict"], row["lr"], row["reference_lr"], round(row["diff"])) == (verdict, 1e-3, 1e-2, 4 + lead)
    assert "0.001 v 0.01" in (tmp_path / "tables/t.md").read_text()
    matched = pd.read_csv(tmp_path / "tables/t_matched.csv")
    assert matched[["lr", "reference_lr", "diff"]].round({"diff": 0}).to_numpy().tolist() == [
        [r, r, lead] for r in (1e-3, 1e-2)
    ]
    assert len(list(tmp_path.glob("runs/*"))) == 2 * (3 + 2 * 3)
    assert {path.stem.removeprefix("t") for path in tmp_path.glob("*/t[._]*") if path.suffix != ".json"} <= set(
        SUFFIXES
    )


def test_the_factorial_recovers_planted_effects(tmp_path):
    def score(run):
        off, silu = not run.arm.layernorm, run.arm.activation == "silu"
        return np.full(40, 50.0 - 2 * off + 4 * (run.arm.hidden_ratio == 1.25) + 6 * (off and silu))

    report(tmp_path, load_script("06")[1].experiment, score)
    effects = pd.read_csv(tmp_path / "tables" / "t_toy_effects.csv").set_index("arm")["diff"]
    planted = {"no LN": 1, "SiLU": 3, "1.25×": 4, "no LN and SiLU": 6, "1 layer": -3.5, "no LN and 1 layer": -3}
    assert effects.to_dict() == pytest.approx(dict.fromkeys(effects.index, 0) | planted, abs=1e-9)
    assert len(effects) == 9


def test_the_best_control_is_that_of_the_same_setting_and_group(tmp_path):
    controls = {"base": BASELINE, "bare": Arm(control="no_prompt"), "frozen": Arm(control="frozen_prompt")}

    def gains(**by_control):
        return lambda run: np.full(40, 50.0 + by_control.get(run.arm.control, 0))

    unseen, seen = gains(no_prompt=-2, frozen_prompt=-4), gains(no_prompt=5, frozen_prompt=7)
    store = report(tmp_path / "quick", Experiment("", controls), unseen, seen=seen)
    arms = {"base": BASELINE, "other": Arm(depth=1)}
    register(Study("a_seen", Experiment("", arms, group="seen"), SETTING, 4), store)
    register(Study("b_longer", Experiment("", arms), replace(SETTING, recipe=Recipe(20, 4, 8, 1)), 4), store)
    register(Study("c_tuned", Experiment("", arms, tune_on="joshi5"), SETTING, 4, tuned_on=("de",)), store)
    assert Results("quick", tmp_path).findings()["best control − baseline"].tolist()[:4] == [
        "frozen: +7.0 [+7.0, +7.0]",
        "not run",
        "not run",
        "bare: −2.0 [−2.0, −2.0], worse",
    ]


def test_the_rates_plot_shows_each_finished_search_whatever_became_of_the_other_seeds(tmp_path):
    arms = {"unfinished": BASELINE, "diverged": Arm(depth=1), "not begun": Arm("mlp")}
    store, study = Store(tmp_path), Study("t", Experiment("", arms), replace(SETTING, rates=(1e-3, 1e-2)), 4)
    for rate in study.setting.rates:
        good, bad = (study.run(arms[name], 0, rate) for name in ("unfinished", "diverged"))
        store.finish(
            good, Record(good.id, {}, "done", metrics={"dev": {"nll": rate}}), Files({"unseen/weight": WEIGHTS})
        )
        store.finish(bad, Record(bad.id, {}, "diverged"), Files({}))
    shown = plots(analyse(study, store), store)["_rates"].series
    assert [(each.label, each.y) for each in shown] == [("unfinished", [1e-3, 1e-2])]


def test_results_follow_the_records_and_not_the_last_report(tmp_path):
    store = report(tmp_path / "quick", Experiment("", {"base": BASELINE, "other": Arm(depth=1)}), noisy)

    def shown():
        results = Results("quick", tmp_path)
        (table,) = results.of("t")
        pictures = results.plots(table, "", "_rates", "_params")
        return results.markdown(table), [imread(io.BytesIO(png)) for png in pictures]

    text, pictures = shown()
    assert text == (store.root / "tables/t_toy.md").read_text()
    for picture, name in zip(pictures, ["t_toy.png", "t_toy_params.png"], strict=True):
        assert np.array_equal(picture, imread(store.root / "plots" / name))
    results = Results("quick", tmp_path)
    (table,) = results.of("t")
    there, back = table.table.iloc[1], results.against(table, "other").table.iloc[0]
    assert [back["diff"], back["low"], back["high"]] == pytest.approx([-there["diff"], -there["high"], -there["low"]])
    shutil.rmtree(store.root / "runs")
    text, pictures = shown()
    assert (text.count("missing 4/4"), len(pictures)) == (2, 1)
    with pytest.raises(ValueError, match=r"nothing has been run in .*paper; try the profile quick"):
        Results("paper", tmp_path)


NAMES = ["=1+1", r"a_b & 5% | $x$ #\foo{}", "[*] ~^ <b> ×2", "NA"]


@pytest.fixture(scope="module")
def odd_names(tmp_path_factory):
    arms = {name: Arm(lr_scale=i + 1) for i, name in enumerate(NAMES)}
    return (
        report(tmp_path_factory.mktemp("odd"), Experiment("50% of $a_b$ & more", arms), noisy, seeds=1).root / "tables"
    )


def test_names_stay_text_in_csv_and_markdown(odd_names):
    from markdown_it import MarkdownIt

    assert pd.read_csv(odd_names / "t_toy.csv", keep_default_na=False)["arm"].tolist() == ["'=1+1", *NAMES[1:]]
    tokens = MarkdownIt().enable("table").parse((odd_names / "t_toy.md").read_text())
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.children]
    assert all([("text", name)] in cells for name in NAMES)


@needs_latex
def test_the_latex_compiles(odd_names, tmp_path):
    typeset(odd_names, tmp_path)
    assert r"a\_b \& 5\% \textbar{} \$x\$" in (odd_names / "t_toy.tex").read_text()


@needs_latex
def test_the_papers_table_has_each_source_and_target_and_fits_a_page(tmp_path):
    def score(run):
        return np.full(40, {"enarzho": 10, None: 20, "xlmr_seen": 30}[run.arm.sources] + run.arm.ratio)

    groups = dict.fromkeys(("low_performing", "source", "seen", "all"), score)
    report(tmp_path, load_script("07")[1].experiment.on("text"), score, seeds=2, **groups)
    table = pd.read_csv(tmp_path / "tables/t_toy_published.csv").set_index(["source", "target"])
    assert len(table) == 3 * 4
    assert table.loc[("joshi5", "low_performing")].tolist() == [20, 20.3, 20.7, 21, 36.0, 36.8, 37.3, 39.1, "fp32"]
    assert table.loc[("xlmr_seen", "low_performing")].dropna().tolist() == [30, 30.3, 30.7, 31, 39.1, 41.9, "fp32"]
    assert not typeset(tmp_path / "tables", tmp_path)


@pytest.mark.parametrize("script", sorted(BUILT_IN.glob("[0-9]*.py")), ids=lambda path: path.stem)
def test_no_two_arms_of_an_experiment_share_a_colour(script):
    for kind in ("text", "transactions"):
        if experiment := load_script(str(script))[1].experiment.on(kind):
            arms = {replace(arm, sources=None) for arm in experiment.arms.values()}
            assert len(set(map(colour, arms))) == len(arms)


def test_a_record_from_a_newer_format_is_refused(tmp_path):
    report(tmp_path, Experiment("", {"base": BASELINE}), noisy, seeds=1)
    (path,) = tmp_path.glob("runs/*/run.json")
    write_json(path, read_json(path) | {"format": 99})
    with pytest.raises(ValueError, match="newer xpe"):
        write_report(Store(tmp_path))


def test_ids_do_not_move():
    """If this fails, finished runs would be trained again, or a changed default would reuse runs of the old one."""
    from dataclasses import asdict

    from xpe.settings import digest

    assert Run(BASELINE, SETTING.task, SETTING.backbone, SETTING.recipe, 0, 1e-3, method=1).id == "ec5f8bea4dde4008"
    defaults = [asdict(BASELINE), asdict(SETTING.recipe)]
    newer = {"freeze_encoder": False, "recipe": (), "id_dropout": 0, "start_token": False}
    assert {name: each.pop(name) for each in defaults for name in newer if name in each} == newer
    assert digest(list(map(repr, defaults))) == "f4934b546b3de1a6"


def test_published_figures_of_methods_that_were_not_run_stand_beside_ours(tmp_path):
    def score(run):
        return np.full(40, 33.0)

    report(tmp_path, load_script("11")[1].experiment.on("text"), score, seeds=2, low_performing=score)
    row = pd.read_csv(tmp_path / "tables/t_toy_published.csv").set_index("target").loc["low_performing"].dropna()
    figures = {"readout alone mean": 33, "SPT published": 36.0, "XPE published": 39.1}
    assert row.to_dict() == {"source": "joshi5", **figures, "precision": "fp32"}
    page = (tmp_path / "REPORT.md").read_text()
    assert re.search(r"joshi5 → low_performing +\| 33.0 +\| 36.0 +\| 39.1 +\|", page)
    assert not re.search("joshi5 −|→ unseen|prompt tokens|## Ablation", page)


@pytest.mark.parametrize(("other", "warned"), [(Arm(ratio=0), True), (Arm(depth=1), False)])
def test_a_gap_to_a_plain_prompt_comes_with_a_word_on_its_rate(tmp_path, other, warned):
    store = report(tmp_path, Experiment("", {"base": BASELINE, "other": other}), lambda run: np.full(40, 50.0))
    pages = [store.root / "REPORT.md", *store.root.glob("pages/*"), store.root / "tables/findings.tex"]
    assert ["may be one of rate" in page.read_text() for page in pages] == [warned] * 3
