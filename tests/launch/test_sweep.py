"""The commands, as a user types them."""

import http.server
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import FEW, ROOT, sweep_of, tables

from xpe import PAPER_METHODS
from xpe.cli import parser
from xpe.data.fitted import Fitted
from xpe.model.assembly import build_learner
from xpe.profiles import MINILM
from xpe.records import load_learner
from xpe.training.cohort import Cohort
from xpe.training.loop import Trainer


@pytest.fixture
def brief(backbones):
    return sweep_of(backbones["bert"], steps=4)


@pytest.fixture
def tiny(brief):
    return brief + FEW


@pytest.fixture
def trained(monkeypatch):
    """The cohorts that get trained."""
    cohorts, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda self, runs, *more: (cohorts.append(runs), train(self, runs, *more)))
    return cohorts


def records(results):
    return [json.loads(path.read_text()) for path in sorted(results.glob("*/runs/*/run.json"))]


def table(tmp_path, name, profile="quick"):
    return pd.read_csv(tmp_path / "results" / profile / "tables" / f"{name}.csv")


def script(tmp_path, **arms):
    text = ", ".join(f"{name!r}: Arm({arguments})" for name, arguments in arms.items())
    (path := tmp_path / "mine.py").write_text(f"from xpe import *\nEXPERIMENT = Experiment('Mine.', {{{text}}})")
    return path


@pytest.mark.drawn
def test_the_default_sweep_trains_each_arm_once_and_then_nothing(xpe, tiny, trained, tmp_path):
    status, out, _ = xpe("run", "--dry-run", *tiny)
    assert (status, "32 runs to do" in out, (tmp_path / "results").exists()) == (0, True, False)
    status, out, err = xpe("run", *tiny)
    assert (status, [len(cohort) for cohort in trained]) == (0, [16, 16])
    assert "left" in err
    assert len(tables(tmp_path / "results")) == 10 * 3
    for script_path in sorted((ROOT / "experiments").glob("0[1-6]*.py")):
        assert f"{script_path.stem}_cldr" in out
        for suffix in (".png", ".pdf", "_curves.png", "_params.pdf"):
            assert (tmp_path / "results/quick/plots" / f"{script_path.stem}_cldr{suffix}").stat().st_size > 1000
    assert xpe("status")[1] == "32 done, 0 running, 0 queued, 0 failed\n"

    before = tables(tmp_path / "results")
    shutil.rmtree(tmp_path / "results/quick/tables")
    without_torch = "import sys; sys.modules['torch'] = None; from xpe.cli import main; main()"
    for words in (["report"], ["run", *tiny]):
        subprocess.run([sys.executable, "-c", without_torch, *words], cwd=tmp_path, check=True)
        assert tables(tmp_path / "results") == before


def test_help_imports_nothing_heavy():
    code = "import sys; sys.modules.update(numpy=None, torch=None); from xpe.cli import main; main(['run', '--help'])"
    assert (
        "--dry-run" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )


def test_a_killed_script_resumes_to_the_tables_of_an_undisturbed_one(xpe, backbones, tmp_path):
    options = ["--backbone", backbones["xlmr"], "--seeds", "2", "--steps", "15", *FEW]
    assert xpe("run", "05", *options)[0] == 0
    command = [
        sys.executable,
        ROOT / "experiments/05_head_type.py",
        *options,
        "--results",
        killed := tmp_path / "killed",
    ]
    for landmark in ("checkpoint.pt", "run.json"):
        with subprocess.Popen([*command, "--checkpoint-every", "0.1"]) as process:
            while not list(killed.glob(f"quick/runs/*/{landmark}")):
                assert process.poll() is None
                time.sleep(0.01)
            process.kill()
    assert len(records(killed)) < 12
    subprocess.run(command, check=True)
    assert tables(killed) == tables(tmp_path / "results")
    assert not list(killed.glob("quick/runs/*/*.tmp"))


def test_a_diverged_arm_is_shown_and_harms_no_other(xpe, tiny, tmp_path):
    xpe("run", script(tmp_path, base="", other="depth=1"), *tiny, "--results", tmp_path / "without")
    status, out, _ = xpe("run", script(tmp_path, base="", wild="lr_scale=1e30", other="depth=1"), *tiny)
    assert (status, "diverged 2/2" in out) == (0, True)
    rows = table(tmp_path, "mine_cldr")
    assert set(rows.query("arm == 'wild'")["verdict"]) == {"diverged 2/2"}
    assert rows.query("arm == 'wild'")["mean"].isna().all()
    without = pd.read_csv(tmp_path / "without/quick/tables/mine_cldr.csv")
    assert rows.query("arm != 'wild'")["mean"].tolist() == without["mean"].tolist()
    assert "wild, seed 1" in (tmp_path / "results/quick/REPORT.md").read_text()


def test_a_sweep_too_big_for_memory_splits_its_cohorts(xpe, tiny, tmp_path, monkeypatch):
    xpe("run", "05", *tiny, "--results", tmp_path / "roomy")
    step = Cohort.step

    def cramped(self, number, learners):
        if len(self.learners) > 2 and number == 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return step(self, number, learners)

    monkeypatch.setattr(Cohort, "step", cramped)
    status, _, err = xpe("run", "05", *tiny)
    assert (status, "Splitting a cohort of 6" in err) == (0, True)
    assert tables(tmp_path / "results") == tables(tmp_path / "roomy")


def test_a_failing_run_is_named_and_the_rest_finish(xpe, tiny, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("xpe.bridges.LSTMWrapper.forward", lambda *_: 1 / 0)
        assert xpe("run", "05", *tiny)[0] == 1
    out = xpe("status")[1]
    assert "10 done, 0 running, 0 queued, 2 failed" in out
    assert "ZeroDivisionError" in Path(out.split("log: ")[-1].strip()).read_text()
    assert (
        table(tmp_path, "05_head_type_cldr")
        .query("metric == 'accuracy'")
        .set_index(["group", "arm"])
        .loc[("unseen", "LSTM"), "verdict"]
        == "missing 2/2"
    )
    assert xpe("run", "05", *tiny)[0] == 0
    assert "12 done, 0 running, 0 queued, 0 failed" in xpe("status")[1]


def test_the_rate_is_chosen_on_dev_and_early_loss_is_compared_at_one_rate(xpe, backbones, events, tmp_path, trained):
    options = ["--profile", "small", "--task", "birmingham", "--backbone", backbones["lfm2"], "--seeds", 2]
    assert xpe("run", "01", "09", *options, "--steps", 10, "--precision", "fp32")[0] == 0
    seeds = [cohort[0].seed for cohort in trained]
    assert seeds == sorted(seeds)
    searched = {}
    for record in records(tmp_path / "results"):
        if record["settings"]["seed"] == 0:
            arm = record["settings"]["arm"]
            key = arm["layernorm"], arm["scale"], arm["control"]
            searched.setdefault(key, {})[record["settings"]["lr"]] = record["metrics"]["dev"]["nll"]
    assert [len(rates) for rates in searched.values()] == [3] * 11
    rows = pd.concat(table(tmp_path, f"{name}_birmingham", "small") for name in ("01_layernorm", "09_controls"))
    rows = rows.set_index(["metric", "arm"]).sort_index()
    for name, key in {
        "off, ×10": (False, 10, None),
        "on": (True, 1, None),
        "per-card counts": (True, 1, "counts"),
    }.items():
        best = min(searched[key], key=searched[key].get)
        assert rows.loc[("nll", name), "lr"] == best
        assert rows.loc[("nll", name), "lr_at_edge"] == (best != sorted(searched[key])[1])
    assert rows.loc[("early_loss", "off, ×10"), "reference"] == "on, ×10"
    assert rows.loc[("early_loss", "off, ×10"), "lr"] == rows.loc[("nll", "on, ×10"), "lr"]
    assert rows.loc["accuracy", "verdict"].isna().all()
    assert "not run" not in (tmp_path / "results/small/pages/01_layernorm.md").read_text()


def test_supervised_runs_start_from_their_parents_which_are_retrained_if_need_be(
    xpe, brief, invented_sib200, tmp_path, trained
):
    assert xpe("run", "07", *brief, "--seeds", 1)[0] == 0
    zero_shot = table(tmp_path, "07_zero_shot_sib200").query("metric == 'accuracy'").set_index(["group", "arm"])
    assert zero_shot.loc[("low_performing", "XPE, joshi5"), "published"] == 39.1
    layout = table(tmp_path, "07_zero_shot_sib200_published").set_index(["source", "target"])
    assert layout.index.tolist() == [("joshi5", group) for group in ("low_performing", "seen", "unseen", "all")]
    assert layout.loc[("joshi5", "seen"), "DUAL-70 published"] == 86.6
    assert layout.loc[("joshi5", "seen"), "SPT mean"] == zero_shot.loc[("seen", "SPT, joshi5"), "mean"]
    assert "Scaled down" in tables(tmp_path / "results")["07_zero_shot_sib200_published.tex"]
    for path in (tmp_path / "results").glob("quick/runs/*/weights.safetensors"):
        path.unlink()
    trained.clear()
    assert xpe("run", "08", *brief, "--seeds", 1)[0] == 0
    parents, *children = trained
    assert [run.arm.ratio for run in parents] == [arm.ratio for arm in PAPER_METHODS.values()]
    assert len(children) > 1
    child = children[0][-1]
    before, after = (load_learner(tmp_path / "results/quick/runs" / name)[0] for name in (child.parent, child.id))
    fresh = build_learner(child, Fitted(["a", "b"]), *before.widths)
    assert (after.source.table - before.source.table).abs().max() < 1.1 * child.lr  # one step of Adam
    assert (after.readout.weight - before.readout.weight).norm() < (after.readout.weight - fresh.readout.weight).norm()
    assert table(tmp_path, "08_supervised_sib200").query("metric == 'accuracy'")["mean"].notna().sum() == 4


def test_other_settings_never_replace_a_table(xpe, tiny, tmp_path):
    xpe("run", "03", *tiny)
    first = tables(tmp_path / "results")
    assert "holds other settings" in xpe("run", "03", *tiny, "--steps", 5)[1]
    assert "keeps the 2 seeds" in xpe("run", "03", *tiny, "--seeds", 1)[1]
    both = tables(tmp_path / "results")
    assert (len(both), all(both[name] == first[name] for name in first if name.startswith("03"))) == (12, True)
    xpe("run", "03", *tiny, "--seeds", 3)
    assert set(table(tmp_path, "03_activation_cldr")["seeds"]) == {3}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run --task nope", "--task, unless it is a .toml file, must be one of"),
        ("run --nope", "unknown option --nope"),
        ("run --profile huge", "--profile, unless it is a .toml file, must be one of"),
        ("run 42", "no experiment '42'"),
        ("run --seeds 0", "--seeds must be"),
        ("run --device tpu", "--device must be"),
        ("run --device cuda:99 --backbone {bert}", "no GPU"),
        ("run --backbone {tmp}/nothing", "cannot find the backbone"),
        ("run --backbone {tmp}", "cannot find the backbone"),
        ("run --backbone nobody/nothing", "cannot find the backbone"),
        ("run --backbone {bert} --layers 9", "more than the 3"),
        ("run --backbone {llama} --readout first", "sees no text"),
        ("run --backbone {bert} --task birmingham", "bidirectional"),
        ("run --backbone {llama} --task birmingham --readout mean", "--readout is for text"),
        ("run --backbone {bert} --task sib200", "cannot download Davlan/sib200"),
        ("run 07 --backbone {bert} --task cldr", "runs on sib200"),
        ("run --results {tmp}/file/results", "cannot write to the results folder"),
        ("run {tmp}/file", "cannot load"),
        ("run 08 --backbone {bert} --task cldr", "runs on sib200"),
        ("run --slurm", "needs a SLURM cluster"),
        ("report", "nothing has been run"),
        ("status 02", "unknown option 02"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(xpe, backbones, events, tmp_path, monkeypatch, words, cause):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("XPE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("PATH", "")
    (tmp_path / "file").write_text("not Python")
    status, _, err = xpe(*(word.format(tmp=tmp_path, **backbones) for word in words.split()))
    assert (status, len(err.splitlines())) == (2, 1)
    assert cause in err
    assert not list(tmp_path.glob("results/*/studies/*"))


def test_after_a_fetch_nothing_asks_the_hub(xpe, serve, tmp_path):
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    assert xpe("fetch")[:2] == (0, f"Ready: cldr on {MINILM}\n")
    command = [sys.executable, "-m", "xpe", "run", "03", "--seeds", "1", "--steps", "2", "--layers", "1", *FEW]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"HF_ENDPOINT": serve(Hub)}, check=True)
    assert asked == []


def test_the_manual_names_every_option():
    manual = (ROOT / "docs" / "commands.md").read_text()
    assert [flag for flag in parser().parse_args(["run"]).flags if f"`{flag}" not in manual] == ["--help"]
