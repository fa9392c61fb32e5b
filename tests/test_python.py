"""A follow-up question from a notebook's cells."""

import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import safetensors.torch
import torch
from conftest import ROOT
from nbclient import NotebookClient
from sklearn.metrics import f1_score, log_loss

import xpe
from xpe import BASELINE, Arm, Experiment
from xpe.results import Results

BRIDGE = """
import torch
from xpe import BASELINE, Arm, Experiment

class Thin(torch.nn.Sequential):
    def __init__(self, a, b):
        super().__init__(torch.nn.Linear(a, WIDTH), torch.nn.Linear(WIDTH, b))

WIDTH = 4
EXPERIMENT = Experiment("A thin bridge will do.", {"base": BASELINE, "thin": Arm(Thin)})
"""


@pytest.fixture(scope="module")
def folder(backbones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    options = {"backbone": Path(backbones["bert"]), "steps": 20, "results": str(folder), "precision": "fp32"}
    Experiment("Depth.", {"base": BASELINE, "1 layer": Arm(depth=1)}).run(seeds=3, **options)
    Experiment("Heads.", {"base": BASELINE, "attention": Arm("attention")}).run(seeds=2, **options)
    return folder


def test_the_frame_has_each_run_once_and_any_two_arms_can_be_compared(folder):
    results = Results("quick", str(folder))
    frame = results.frame()
    assert frame.groupby("arm").size().to_dict() == {"1 layer": 3, "attention": 2, "base": 3}
    assert {"id", "task", "backbone", "seed", "rate", "params", "seconds", "dev_nll"} < set(frame)
    means = frame.query("seed < 2").groupby("arm")["test_accuracy"].mean()
    found = results.compare("attention", "1 layer", task="cldr")
    assert found.low < found.estimate == pytest.approx(means["attention"] - means["1 layer"])
    with pytest.raises(ValueError, match="the nearest is 'attention'"):
        results.compare("atention", "base")


def test_a_runs_predictions_give_its_recorded_scores(folder):
    results = Results("quick", folder)
    run = results.frame().iloc[0]
    rows = results.predictions(run["id"]).query("language in ['ba', 'cv', 'tk', 'kok', 'vec', 'kab', 'qu', 'lb']")
    p = rows.filter(like="p_").astype(float)
    assert 100 * (rows["label"] == rows["prediction"]).mean() == pytest.approx(run["test_accuracy"])
    assert 100 * f1_score(rows["label"], rows["prediction"], average="macro") == pytest.approx(run["test_macro_f1"])
    assert log_loss(rows["label"], p.div(p.sum(axis=1), axis=0)) == pytest.approx(run["test_nll"], abs=1e-5)


def test_a_loaded_bridge_is_the_trained_one(folder):
    run = folder / "quick/runs" / Results("quick", folder).frame().query("arm == '1 layer'")["id"].iloc[0]
    saved, x = safetensors.torch.load_file(run / "weights.safetensors"), torch.randn(2, 3, 256)
    own = xpe.ProjectionAdapter(256, 32, depth=1)
    own.load_state_dict({key.partition("bridge.")[2]: value for key, value in saved.items() if "bridge." in key})
    assert torch.equal(xpe.load_bridge(str(run))(x), own(x))


def test_in_a_notebook_a_cells_bridge_trains_once_for_each_edit_and_results_display_themselves(
    backbones, tmp_path, monkeypatch
):
    run = f"results = EXPERIMENT.run(backbone={backbones['bert']!r}, seeds=2, steps=3); results"
    cells = [BRIDGE, run, BRIDGE, run, "WIDTH = 5", run, "results.plots(results.of()[0])", "results.ablation()"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    printed = ["".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells]
    assert ("Training 4" in printed[1], "Nothing to train" in printed[3], "Training 2" in printed[5]) == (True,) * 3
    shown = [notebook.cells[i].outputs[-1].data for i in (5, 6, 7)]
    assert ("| thin" in shown[0]["text/markdown"], "image/png" in shown[1], "text/markdown" in shown[2]) == (True,) * 3
    frame = Results("quick", tmp_path / "results").frame()
    assert xpe.load_bridge(tmp_path / "results/quick/runs" / frame["id"].iloc[-1])[0].out_features == 5


def test_a_script_that_calls_run_trains_once(backbones, tmp_path, undrawn):
    call = f"print(len(EXPERIMENT.run(backbone={backbones['bert']!r}, seeds=1, steps=2).frame()))"
    (tmp_path / "mine.py").write_text(BRIDGE + call)
    out = subprocess.run([sys.executable, "mine.py"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert (out.count("Training"), out.splitlines()[-1]) == (1, "2")
    assert pd.read_csv(tmp_path / "results/quick/tables/mine_cldr.csv")["arm"][1] == "thin"
