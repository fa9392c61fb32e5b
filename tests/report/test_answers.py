"""What a reader and an author get: answers to claims, the ablation table, one page, and plots."""

import re
import shutil
import subprocess
from dataclasses import replace
from io import BytesIO
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from conftest import needs_latex, typeset
from hurried.blank_figures import draw_nothing
from invented import SETTING, WEIGHTS, noisy, report
from matplotlib.figure import Figure

from xpe import BASELINE, Arm, Expect, Experiment
from xpe.report import fonts
from xpe.report.figures import draw
from xpe.report.page import write_report
from xpe.report.panels import Differences, Interval
from xpe.report.plots import plots
from xpe.results import Results
from xpe.runs.scripts import load_script
from xpe.runs.store import Store
from xpe.settings import Task
from xpe.stats import paired_difference


def table(folder, name):
    return pd.read_csv(folder / "tables" / f"{name}.csv")


@pytest.mark.parametrize(
    ("shifts", "expected", "answer"),
    [
        ([-3] * 4, "worse", "holds"),
        ([3] * 4, "worse", "reversed"),
        ([0] * 4, "worse", "no difference"),
        ([5, -5, 4, -2], "worse", "open"),
        ([0] * 4, "equivalent", "holds"),
        ([3] * 4, "equivalent", "reversed"),
    ],
)
def test_the_named_comparison_alone_answers_a_claim(tmp_path, undrawn, shifts, expected, answer):
    arms = {"base": BASELINE, "louder": Arm("mlp"), "named": Arm(depth=1)}

    def score(run):
        return noisy(run) + {"mlp": -20, "projector": shifts[run.seed] * (run.arm.depth == 1)}[run.arm.bridge]

    report(tmp_path, Experiment("A claim.", arms, expects=[Expect("named", expected)]), score)
    assert table(tmp_path, "findings")[["experiment", "task", "claim", "comparison", "answer"]].to_numpy().tolist() == [
        ["t", "toy", "A claim.", "named − base", answer]
    ]


def test_a_claim_without_its_runs_says_so_in_the_place_of_an_effect(tmp_path, undrawn):
    arms = {"base": BASELINE, "named": Arm(depth=1)}
    report(tmp_path, Experiment("A claim.", arms, expects=[Expect("named", "worse")]), noisy)
    shutil.rmtree(tmp_path / "runs")
    write_report(Store(tmp_path))
    assert re.search(r"open +\| named − base +\| missing 4/4", (tmp_path / "tables/findings.md").read_text())


def test_an_experiment_that_names_no_comparison_has_verdicts_and_no_answer(tmp_path):
    report(tmp_path, Experiment("", {"base": BASELINE, "a": Arm("mlp"), "b": Arm(depth=1)}), noisy)
    found = table(tmp_path, "findings")
    assert (found["verdict"].tolist(), found["answer"].isna().all()) == (["equivalent"] * 2, True)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The built-in text experiments on two tasks. Without the norm the score falls, by just enough for 01 alone."""
    folder = tmp_path_factory.mktemp("study") / "quick"

    def score(run):
        return np.full(40, 50.0) - (not run.arm.layernorm) * [1, 2, 2, 3][run.seed] - 9 * bool(run.arm.control)

    for task in ("toy", "other"):
        for number in ("01", "02", "03", "04", "05", "06", "09"):
            name, script = load_script(number)
            experiment = replace(script.experiment.on("text"), stability=False, expects=script.experiment.expects[:1])
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("invented.write_report", lambda _: None)
                store = report(
                    folder, experiment, score, name=name, setting=replace(SETTING, task=Task(task, "text", ""))
                )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xpe.report.figures.draw", draw_nothing)
        write_report(store)
    return folder


def test_a_pair_has_one_verdict_whatever_its_family(study):
    (factorial,) = table(study, "06_factorial_toy").query("arm == 'no LN, GELU, 2×'").itertuples()
    assert (factorial.verdict, factorial.answered_in) == ("worse", "01_layernorm_toy")
    assert 9 * table(study, "01_layernorm_toy")["p_holm"][1] > 0.05
    assert not table(study, "findings").duplicated(["claim", "task"]).any()


def test_the_ablation_table_has_the_baseline_each_single_change_and_the_controls_below_a_rule(study):
    rows = table(study, "ablation").set_index("arm")
    assert rows.index[:3].tolist() == ["baseline", "no LayerNorm", "1 layer"]
    assert (len(rows), rows["control"].tolist()[-3:]) == (13, [False, True, True])
    expected = paired_difference(-np.array([[1], [2], [2], [3]]).repeat(40, 1), np.zeros((4, 40)), WEIGHTS)
    for task in ("toy", "other"):
        found = rows.loc["no LayerNorm", [f"{task} {name}" for name in ("params", "mean", "diff", "low", "high")]]
        assert found.tolist() == pytest.approx([1234, 48, -2, expected.low, expected.high])
    assert re.search(r"\\midrule\nreadout alone", (study / "tables/ablation.tex").read_text())


def test_without_the_baseline_the_ablation_table_starts_from_the_first_arm(tmp_path, undrawn):
    name, script = load_script("10")
    report(tmp_path, script.experiment, lambda run: np.full(40, 50 + run.arm.depth), name=name)
    rows = table(tmp_path, "ablation")
    assert (rows["arm"].tolist(), rows["toy diff"].tolist()[1:]) == (list(script.experiment.arms), [-1, 0])


def test_beside_the_baseline_an_experiment_keeps_the_single_changes_to_its_own_first_arm(tmp_path, undrawn):
    for name, script in map(load_script, ("06", "10")):
        report(tmp_path, script.experiment, lambda run: np.full(40, 50 - 3 * run.arm.freeze_encoder), name=name)
    rows = table(tmp_path, "ablation")
    assert rows["arm"].tolist()[-3:] == list(script.experiment.arms)
    assert rows["toy diff"].tolist()[1:] == [0] * 4 + [-3] * 3  # of the factorial, its four single changes


def test_the_report_is_one_page_whose_links_lead_on(study):
    assert len((study / "REPORT.md").read_text().splitlines()) < 120
    pages = list(study.glob("pages/*.md"))
    assert len(pages) == 7
    for page in [study / "REPORT.md", *pages]:
        links = re.findall(r"\]\((.*?)\)", page.read_text())
        assert links and all((page.parent / link).exists() for link in links)


@needs_latex
def test_every_table_fits_a_two_column_article_with_a_label_of_its_own(study, tmp_path):
    assert not typeset(study / "tables", tmp_path)
    labels = [label for path in study.glob("tables/*.tex") for label in re.findall(r"\\label.*", path.read_text())]
    assert len(set(labels)) == len(labels) >= len(list(study.glob("tables/*.tex")))


def test_arms_that_differ_in_one_number_get_a_curve_with_a_band(tmp_path):
    arms = {f"{ratio}×": Arm(hidden_ratio=ratio) for ratio in (2, 0.5, 8, 1)} | {"other": Arm("mlp")}
    store = report(tmp_path / "quick", Experiment("", arms), lambda run: noisy(run) + run.arm.hidden_ratio)
    (analysis,) = Results("quick", tmp_path).of()
    (curve,) = plots(analysis, store)["_trend"].series
    rows = analysis.table.set_index("arm").loc[["0.5×", "1×", "2×", "8×"]]
    assert (curve.x, curve.y) == ([0.5, 1, 2, 8], pytest.approx(rows["mean"].tolist()))
    assert curve.high == pytest.approx((rows["high"].fillna(0) + rows["mean"]["2×"]).tolist())


@pytest.mark.parametrize("margin", [1e-4, 0.002, 0.01, 1, 9])
def test_the_numbers_on_an_axis_of_differences_stand_apart(monkeypatch, margin):
    boxes = []

    def measure(figure, *_, **__):
        boxes.extend(label.get_window_extent() for label in figure.axes[0].get_xticklabels())

    monkeypatch.setattr(Figure, "savefig", measure)
    draw([Differences("", "", "", margin, True, [Interval("arm", "black", "", 0, -margin, margin, [])])], BytesIO())
    assert len(boxes) >= 3 and all(left.x1 < right.x0 for left, right in pairwise(boxes))


@pytest.mark.parametrize("name", ["ქართული", "两层"])
def test_a_plot_has_a_font_for_any_script_or_says_so(tmp_path, capsys, name):
    fonts._further.cache_clear()
    installed = subprocess.run(f"fc-list :charset={ord(name[0]):x}", shell=True, capture_output=True).stdout
    report(tmp_path, Experiment("", {"base": BASELINE, name: Arm(depth=1)}), noisy)
    assert ("No font here has" in capsys.readouterr().err) == (name == "两层" and not installed)
