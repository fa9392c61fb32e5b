"""Whole sweeps on each device, and what a user is told about a GPU that torch cannot use."""

import json
import os
import subprocess
import sys
import time

import pytest
import torch
from conftest import DEVICES, ROOT

from xpe.model import gpus
from xpe.model.hardware import choose
from xpe.settings import BRIDGES

TASKS = {"text": ("messages.toml", "xlmr"), "transactions": ("fraud.toml", "lfm2")}


def options(testbed, backbones, device):
    task, backbone = TASKS[testbed]
    return ["--task", ROOT / "examples" / task, "--backbone", backbones[backbone], "--seeds", "1", "--device", device]


def records(results):
    return {path.parent.name: json.loads(path.read_text()) for path in results.glob("*/runs/*/run.json")}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("testbed", TASKS)
def test_every_bridge_trains(xpe, backbones, tmp_path, device, testbed):
    assert xpe("run", "05", *options(testbed, backbones, device), "--steps", 40)[0] == 0
    found = records(tmp_path / "results").values()
    assert {record["settings"]["arm"]["bridge"] for record in found} == set(BRIDGES)
    for record in found:
        losses = [point["loss"] for point in record["curves"]["train"]]
        assert record["status"] == "done" and sum(losses[-10:]) < sum(losses[:10])
        assert device == "cpu" or {"compiled", "graphs"} <= set(record["shortcuts"])


@pytest.mark.parametrize("device", DEVICES)
def test_a_killed_sweep_resumes(xpe, backbones, tmp_path, device):
    words = ["run", "03", *options("transactions", backbones, device), "--steps", "150", "--precision", "fp32"]
    killed = tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-m", "xpe", *words, "--results", killed, "--checkpoint-every=0"]) as sweep:
        while not list(killed.glob("quick/runs/*/checkpoint.pt")):
            assert sweep.poll() is None
            time.sleep(0.01)
        sweep.kill()
    assert not records(killed)
    assert (xpe(*words, "--results", killed)[0], xpe(*words)[0]) == (0, 0)
    resumed, undisturbed = (
        {run_id: record["metrics"]["dev"]["nll"] for run_id, record in records(folder).items()}
        for folder in (killed, tmp_path / "results")
    )
    assert resumed == pytest.approx(undisturbed, abs=0 if device == "cpu" else 5e-3)


@pytest.mark.parametrize(
    ("card", "build", "said"),
    [
        ("NVIDIA A100, 535.104, 8.0", "13.2", "its driver is 535.104. Ask for driver 580"),
        ("Tesla V100, 580.65, 7.0", "13.2", "no kernels for a GPU before Turing"),
        ("NVIDIA H100, 580.65, 9.0", None, "built without CUDA"),
        ("Tesla K80, 470.82", "13.2", "Ask for driver 580"),
        ("NVIDIA H100, 580.65, 9.0", "13.2", "RuntimeError: busy. Try another GPU"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_explained_and_not_swapped_for_the_cpu(tmp_path, monkeypatch, card, build, said):
    def refuse(_):
        raise RuntimeError("busy")

    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "set_device", refuse)
    with pytest.raises(ValueError) as refusal:
        choose("auto")
    assert said in str(refusal.value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (gpus.is_present(), choose("auto").name) == (False, "cpu")


def test_the_gpu_check_reports_each_outcome(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import gpu_check

    monkeypatch.setattr(gpu_check, "SECONDS", 5)
    programs = {"fine": "print('3 passed')", "broken": "1 / 0", "slow": "import time; time.sleep(60)"}
    rows = gpu_check.attempt([{name: ["-c", code] for name, code in programs.items()}], tmp_path)
    assert [(result, last) for _, result, _, last in rows] == [
        ("passed", "3 passed"),
        ("FAILED", "ZeroDivisionError: division by zero"),
        ("OUT OF TIME", ""),
    ]
