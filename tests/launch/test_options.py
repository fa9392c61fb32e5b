"""Options, profile files and `run()` are three doors to one set of settings."""

import json

import pandas as pd
import pytest
from conftest import options_of, sweep_of, tables
from samples import EXAMPLES

from xpe import BASELINE, Arm, Experiment
from xpe.launch.studies import load_scripts, studies_for
from xpe.profiles import SIB200_SAMPLE
from xpe.runs.plan import plan

pytestmark = pytest.mark.usefixtures("fresh_tasks")


@pytest.fixture
def tiny(backbones):
    return sweep_of(backbones["llama"], steps=3)


@pytest.fixture
def planned(backbones, tmp_path):
    def call(*words):
        options = options_of("--backbone", backbones["llama"], "--results", tmp_path, *words)
        return [item.run for item in plan(studies_for(load_scripts(["03"], options), options), options.store)]

    return call


def ids(results):
    return {path.parent.name for path in results.glob("*/runs/*/run.json")}


@pytest.mark.parametrize(
    ("words", "setting", "expected"),
    [
        ("--lr 2e-3", lambda run: run.lr, 2e-3),
        ("--batch-size 5", lambda run: run.recipe.batch, 5),
        ("--prompt-tokens 7", lambda run: run.prompt, 7),
        ("--languages ru,ko --languages ba", lambda run: run.task.languages, ("ba", "ko", "ru")),
        ("--task birmingham --profile small --window 8", lambda run: (run.recipe.length, run.recipe.context), (8, 4)),
    ],
)
def test_an_option_changes_the_runs_and_their_ids(planned, events, words, setting, expected):
    usual = planned(*words.split()[:-2]) if "--window" in words else planned()
    changed = planned(*words.split())
    assert set(map(setting, changed)) == {expected}
    assert not {run.id for run in usual} & {run.id for run in changed}


def test_what_changes_no_computation_changes_no_id(planned, invented_sib200):
    assert planned("--margin", 2, "--device", "cpu", "--lr", "0.001", "--languages", "all") == planned()
    sample = ",".join(sorted(SIB200_SAMPLE))
    assert planned("--task", "sib200", "--languages", sample) == planned("--task", "sib200")
    assert {run.task.languages for run in planned("--task", "sib200", "--languages", "all")} == {()}


def test_the_three_doors_lead_to_the_same_runs(xpe, tiny, backbones, tmp_path):
    assert xpe("run", "03", *tiny, "--lr", "1e-3,3e-3", "--batch-size", 4, "--prompt-tokens", 2, "--margin", 5)[0] == 0
    (profile := tmp_path / "mine.toml").write_text(
        'extends = "quick"\nmargin = 5\nbatch_size = 4\n[text]\nprompt = 2\nrates = [3e-3, 1e-3]\n'
    )
    assert xpe("run", "03", *tiny, "--profile", profile, "--results", tmp_path / "file")[0] == 0
    assert tables(tmp_path / "file", "mine") == tables(tmp_path / "results")
    options = {"lr": [1e-3, 3e-3], "batch_size": 4, "prompt_tokens": 2, "seeds": 2, "steps": 3, "precision": "fp32"}
    experiment = Experiment("Mine.", {"GELU": BASELINE, "SiLU": Arm(activation="silu")})
    experiment.run(backbone=backbones["llama"], results=str(tmp_path / "python"), **options)
    assert ids(tmp_path / "python") == ids(tmp_path / "results") != set()
    assert xpe("report", "--profile", profile, "--results", tmp_path / "file")[0] == 0
    assert "margin of equivalence is ±5" in tables(tmp_path / "file", "mine")["03_activation_cldr.md"]


@pytest.mark.drawn
def test_an_arm_with_its_own_recipe_is_the_run_of_that_option_and_stays_paired(xpe, tiny, tmp_path):
    arms = ", ".join(f"'{n}': Arm(recipe={{'prompt': {n}}})" for n in (3, 5, 9))
    (script := tmp_path / "mine.py").write_text(f"from xpe import *\nEXPERIMENT = Experiment('Length.', {{{arms}}})")
    assert xpe("run", script, *tiny)[0] == 0
    rows = pd.read_csv(tmp_path / "results/quick/tables/mine_cldr.csv")[:3]
    assert rows["params"].diff().tolist()[1:] == [2 * 256, 4 * 256]
    assert rows["low"][1:].notna().all()
    assert (tmp_path / "results/quick/plots/mine_cldr_trend.png").exists()
    assert "Training 2 runs" in xpe("run", "03", *tiny, "--prompt-tokens", 5)[1]


def test_repeated_tasks_and_backbones_are_columns_of_one_table(xpe, tiny, backbones, tmp_path):
    tasks = ["--task", EXAMPLES / "messages.toml", "--task", EXAMPLES / "fraud.toml"]
    status, _, err = xpe("run", "03", *tiny, "--backbone", backbones["lfm2"], *tasks, "--steps", 2)
    assert (status, "--steps is given more than once; 2 replaces 3" in err) == (0, True)
    table = pd.read_csv(tmp_path / "results/quick/tables/ablation.csv").set_index("arm").filter(like=" mean")
    assert table.shape == (2, 4)
    assert table.loc["SiLU"].nunique() == 4


@pytest.mark.parametrize(
    ("words", "profile", "cause"),
    [
        ("--prompt-token 5", "", "the nearest is '--prompt-tokens'"),
        ("--lr fast", "", "lr must be a rate"),
        ("--lr 0", "", "lr must be positive"),
        ("--margin -1", "", "margin must be positive"),
        ("--window 8", "", "--window is for transactions"),
        ("--languages rus", "", "the nearest is 'ru'"),
        ("--prompt-tokens 5000", "", "too few for this profile"),
        ("--device cpu,all", "", "--device must be"),
        ("", 'extends = "smal"', "the nearest is 'small'"),
        ("", "seeds = 2", "must name the profile that it changes"),
        ("", 'extends = "mine.toml"', "it extends itself"),
        ("", 'extends = "quick"\nweight_decai = 0.1', "the nearest is 'weight_decay'"),
        ("", 'extends = "quick"\n[text]\noptimiser = "sgd"', "optimiser must be one of"),
        ("", 'extends = "quick"\n[text]\nid_dropout = 0.5', "other testbed"),
    ],
)
def test_a_misspelt_field_or_an_impossible_value_is_refused(xpe, tiny, tmp_path, words, profile, cause):
    (path := tmp_path / "mine.toml").write_text(profile)
    status, _, err = xpe("run", "03", *tiny, *words.split(), *["--profile", path] * bool(profile))
    assert (status, len(err.splitlines()), cause in err) == (2, 1, True), err
    assert not list(tmp_path.glob("results/*/studies"))


def test_the_python_doors_refuse_likewise():
    with pytest.raises(ValueError, match="the nearest is 'prompt'"):
        Arm(recipe={"promt": 5})
    with pytest.raises(ValueError, match="the nearest is 'seeds'"):
        Experiment("", {"a": BASELINE}).run(seed=2)


def test_hidden_ids_and_the_start_token_come_from_a_profile_file(xpe, tiny, events, tmp_path, monkeypatch):
    monkeypatch.setattr("xpe.data.fitted.MANY", 10)  # so that the 20 merchants count as ids
    losses = set()
    for line in ("", "id_dropout = 0.8", "start_token = true"):
        (path := tmp_path / "mine.toml").write_text(f'extends = "quick"\ntask = "birmingham"\n{line}')
        assert xpe("run", "03", *tiny, "--profile", path)[0] == 0
    for record in tmp_path.glob("results/mine/runs/*/run.json"):
        losses.add(json.loads(record.read_text())["metrics"]["dev"]["nll"])
    assert len(losses) == 3 * 4
