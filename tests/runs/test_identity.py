"""A run is what its id says, and a table is what its name says."""

import json
import shutil

import pandas as pd
import pytest
import torch
from conftest import FEW, sweep_of, tables
from samples import EXAMPLES

from xpe import BASELINE, Arm, CrossPromptEncoder, Experiment
from xpe.records import load_learner
from xpe.results import Results
from xpe.settings import Recipe

HEAD = "import torch\nfrom torch import nn\nfrom xpe import *\n"


@pytest.fixture
def run(xpe, backbones):
    def call(*words, task=None):
        return xpe("run", *sweep_of(backbones["bert"], steps=3), *(["--task", task] if task else FEW), *words)

    return call


def script(path, arms, before="", more=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{HEAD}{before}\nEXPERIMENT = Experiment('Mine.', {arms}, {more})\n")
    return path


def studies(tmp_path):
    found = Results("quick", tmp_path / "results").analyses
    return {each.study.name: (list(each.study.experiment.arms), each.study.seeds) for each in found}


@pytest.mark.parametrize(
    "twice",
    [
        "def f(a, b): return nn.Linear(a, b)\nfirst = f\ndef f(a, b): return nn.Linear(a, b, bias=False)",
        "class f(nn.Linear): pass\nfirst = f\nclass f(nn.Linear): x = 1",
        "fs = []\nfor n in (0, 1):\n    def f(a, b, n=n): return nn.Linear(a, b, n)\n    fs += [f]\nfirst = fs[0]",
    ],
)
def test_two_bridges_of_one_name_are_refused(run, tmp_path, twice):
    status, _, err = run(script(tmp_path / "mine.py", "{'a': Arm(first), 'b': Arm(f)}", twice))
    assert (status, "f is defined more than once" in err) == (2, True)


def test_each_script_gets_the_helper_beside_it(run, tmp_path):
    code = """import helper
class Thin(nn.Sequential):
    def __init__(self, a, b):
        super().__init__(nn.Linear(a, helper.N), nn.Linear(helper.N, b))
    def forward(self, x):
        from helper import N
        assert N == self[0].out_features
        return super().forward(x)"""
    paths = [script(tmp_path / name / f"{name}.py", "{'thin': Arm(Thin)}", code) for name in ("one", "two")]
    for path, n in zip(paths, (3, 5), strict=True):
        path.with_name("helper.py").write_text(f"N = {n}")
    assert run(*paths)[0] == 0
    widths = [load_learner(folder)[0].source.bridge[0].out_features for folder in tmp_path.glob("results/*/runs/*")]
    assert sorted(widths) == [3, 3, 5, 5]


def test_predict_does_not_run_a_script_that_has_changed(run, xpe, tmp_path):
    from xpe.runs import scripts

    path = script(tmp_path / "mine.py", "{'a': Arm(f)}", "def f(a, b): return nn.Linear(a, b)")
    run(path, task=EXAMPLES / "messages.toml")
    path.write_text(path.read_text() + f"open({str(tmp_path / 'ran')!r}, 'w')")
    scripts._find_bridge.cache_clear()
    status, _, err = xpe("predict", next(tmp_path.glob("results/*/runs/*")), EXAMPLES / "simulated_messages.csv")
    assert (status, "has changed" in err, (tmp_path / "ran").exists()) == (2, True, False)


def test_noise_of_any_kind_is_drawn_for_each_example_and_gives_new_runs(run, tmp_path):
    class Noisy(torch.nn.Linear):
        def forward(self, x):
            return torch.nn.functional.dropout(super().forward(x), 0.5, self.training)

    for bridge in (Noisy(256, 8), torch.nn.Sequential(torch.nn.Linear(256, 8), torch.nn.AlphaDropout(0.5))):
        encoder = CrossPromptEncoder(4, 8, bridge)
        assert not torch.equal(*encoder(2))
        assert torch.equal(*encoder.eval()(2))
    code = "class F(nn.Linear):\n    def forward(self, x): return torch.dropout(super().forward(x), 0.1, self.training)"
    assert run(script(tmp_path / "mine.py", "{'a': Arm(nn.Linear), 'b': Arm(F)}", code))[0] == 0
    names = {json.loads(path.read_text())["settings"]["arm"]["bridge"] for path in tmp_path.glob("*/*/runs/*/run.json")}
    assert [name.endswith("+noise") for name in sorted(names)] == [True, False]


def test_another_precision_is_refused_where_it_would_be_ignored(run, tmp_path):
    run("03")
    for more in ([], ["--dry-run"], ["--seeds", 3]):
        status, _, err = run("03", "--precision", "bf16", *more)
        assert (status, "4 of these runs" in err, "trained in fp32" in err, "--results" in err) == (2, True, True, True)
    assert run("03", "--precision", "auto")[0] == 0
    assert run("03", "--precision", "bf16", "--results", tmp_path / "other")[0] == 0


@pytest.mark.parametrize(("begun", "has_bf16"), [("fp32", True), ("bf16", False)])
def test_a_table_keeps_its_precision_on_other_hardware(run, tmp_path, monkeypatch, begun, has_bf16):
    run("03", "--precision", begun)
    monkeypatch.setattr("xpe.model.hardware._cpu_has_bf16", lambda: has_bf16)
    assert f"in {begun}." in run("03", "--seeds", 3, "--precision", "auto")[1]
    records = list(tmp_path.glob("*/*/runs/*/run.json"))
    assert [json.loads(path.read_text())["precision"] for path in records] == [begun] * 6

    records[0].write_text(records[0].read_text().replace(f'"{begun}"', '"bf16+fp32"'))
    assert f"in {'bf16' if has_bf16 else 'fp32'}." in run("03", "--seeds", 4, "--precision", "auto")[1]
    for table in ("03_*", "ablation"):
        assert "mixes precisions (bf16+fp32)" in next(tmp_path.glob(f"*/*/tables/{table}.md")).read_text()


@pytest.mark.parametrize("moved", ["an arm", "a seed"])
def test_tables_name_the_devices_where_they_are_confounded_with_the_arms(run, xpe, tmp_path, moved):
    run("03")
    for path in tmp_path.glob("*/*/runs/*/run.json"):
        record = json.loads(path.read_text())
        settings = record["settings"]
        if settings["arm"]["activation"] == "silu" if moved == "an arm" else settings["seed"] == 1:
            path.write_text(json.dumps(record | {"device": "Some GPU"}))
    xpe("report")
    for table, reference in (("03_*", "GELU"), ("ablation", "baseline")):
        text = next(tmp_path.glob(f"*/*/tables/{table}.md")).read_text()
        assert ("different devices" in text) == (moved == "an arm")
        assert (f"cpu (for {reference}), Some GPU (for SiLU)" in text) == (moved == "an arm")


def test_a_backbone_that_changes_after_planning_trains_nothing(xpe, backbones, tmp_path, monkeypatch):
    from xpe.launch import preflight

    copy, check = shutil.copytree(backbones["bert"], tmp_path / "copy"), preflight.check
    monkeypatch.setattr(preflight, "check", lambda *given: (check(*given), (copy / "notes.txt").write_text("changed")))
    status, _, err = xpe("run", "03", "--backbone", copy, "--seeds", 1, "--steps", 2)
    assert (status, "have changed" in err, list(tmp_path.glob("*/*/runs/*/run.json"))) == (1, True, [])


def test_a_script_of_the_same_stem_gets_a_table_of_its_own(run, tmp_path):
    first = script(tmp_path / "a" / "mine.py", "{'base': BASELINE, 'one': Arm(depth=1)}")
    second = script(tmp_path / "b" / "mine.py", "{'base': BASELINE, 'mlp': Arm('mlp')}")
    run(first)
    assert "so these go to mine_cldr_" in run(second)[1]
    run(first), run(second), run(shutil.copytree(first.parent, tmp_path / "moved") / "mine.py")
    assert list(studies(tmp_path).values()) == [(["base", "one"], 2), (["base", "mlp"], 2)]


def test_a_table_keeps_its_seeds_through_edits_and_says_what_it_loses(run, tmp_path):
    path = tmp_path / "mine.py"
    run(script(path, "{'base': BASELINE, 'one': Arm(depth=1)}"), "--seeds", 3)
    assert "keeps the 3 seeds" in run(script(path, "{'base': BASELINE, 'single': Arm(depth=1)}"))[1]
    assert "so these go to" in run(script(path, "{'base': BASELINE, 'mlp': Arm('mlp')}"))[1]
    assert list(studies(tmp_path).values()) == [(["base", "single"], 3), (["base", "mlp"], 2)]
    assert "loses the rows of single" in run(script(path, "{'base': BASELINE, 'lstm': Arm('lstm')}"), "--seeds", 3)[1]


def test_merging_two_results_folders_loses_no_table(run, xpe, tmp_path):
    run("03", "04", "--seeds", 3)
    other = ["--results", tmp_path / "other"]
    run("03", *other, "--steps", 4), run("04", *other)
    expected = {tables(tmp_path / name)["03_activation_cldr.csv"] for name in ("results", "other")}
    shutil.copytree(tmp_path / "other", tmp_path / "results", dirs_exist_ok=True)
    assert "Several tables were called 03_activation_cldr" in xpe("report")[2]
    merged = tables(tmp_path / "results")
    assert {text for name, text in merged.items() if name.startswith("03") and name.endswith("csv")} == expected
    assert (len(merged), studies(tmp_path)["04_hidden_ratio_cldr"][1]) == (15, 3)
    assert "Nothing to train" in run("03", "--steps", 4)[1]
    assert tables(tmp_path / "results") == merged


def test_no_plot_takes_anothers_name(run, tmp_path):
    for name in ("t", "T_curves"):
        text = (EXAMPLES / "messages.toml").read_text().replace("simulated_", f"{EXAMPLES}/simulated_")
        (tmp_path / f"{name}.toml").write_text(text)
        run("03", task=tmp_path / f"{name}.toml")
    assert len({path.name.lower() for path in tmp_path.glob("results/quick/plots/03*.png")}) == 2 * 3


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("group='unsen'", "the nearest is 'unseen'"),
        ("headline=('base',)", "headline names only the reference"),
        ("headline='one'", "must be a tuple"),
        ("contrasts={'gap': {'one': 'plus'}}", "must map at least one name to a number"),
        ("contrasts={'one': {'one': 1}}", "both an arm and a contrast"),
        ("published={'one': {'unsen': 50}}", "the nearest is 'unseen'"),
        ("tune_on='joshi5'", "tune_on must be one of"),
        ("stability='no'", "stability must be a bool"),
    ],
)
def test_a_mistake_in_an_experiment_is_found_before_training(run, tmp_path, more, cause):
    status, _, err = run(script(tmp_path / "mine.py", "{'base': BASELINE, 'one': Arm(depth=1)}", more=more))
    assert (status, cause in err, list(tmp_path.glob("results/*/runs/*"))) == (2, True, [])


@pytest.mark.parametrize("name", Recipe.__dataclass_fields__)
def test_every_field_of_a_recipe_is_checked(name):
    with pytest.raises(ValueError, match=name):
        Recipe(**{"steps": 1, "batch": 1, "length": 1, "evaluations": 1} | {name: "sgd"})


def test_arms_of_the_other_testbed_are_named_and_so_is_each_reference(run, tmp_path):
    arms = "{'a': BASELINE, 'b': Arm(depth=1), 'big': Arm(scale=10), 'c': Arm('mlp'), 'd': Arm('lstm')}"
    out = run(script(tmp_path / "mine.py", arms, more="references={'b': 'b', 'd': 'b'}"))[1]
    table = tables(tmp_path / "results")["mine_cldr.md"]
    assert "the other testbed: big" in out
    assert "the other testbed: big" in table
    assert "Differences are from a (for c) and from b (for d)." in table


def test_a_headline_that_the_testbed_reduces_to_its_reference_is_dropped():
    arms = {"a": BASELINE, "b": Arm(depth=1), "big": Arm(scale=10)}
    assert Experiment("", arms, headline=("a", "big")).on("text", "quick").headline == ()


def test_four_texts_show_no_equivalence(run, tmp_path, fresh_tasks):
    rows = [(f"{words} on day {day}", words) for day in range(10) for words in ("frost and snow", "sun and heat")]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "few.csv")
    (tmp_path / "few.toml").write_text('kind = "text"\npath = "few.csv"\ntext = "text"\nlabel = "label"')
    out = run("03", task=tmp_path / "few.toml")[1]
    assert "[+0.0, +0.0]    inconclusive" in out
    assert "the test set is too small" in out
    record = json.loads(next(tmp_path.glob("results/*/runs/*/run.json")).read_text())
    expected = {"accuracy": 50, "nll": 0.693147, "macro_f1": 100 / 3}
    assert record["metrics"]["constant"]["source"] == pytest.approx(expected)
