"""A sweep in several processes."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import psutil
import pytest
import torch
from conftest import FEW, options_of, sweep_of, tables

from xpe.launch import crew

DYING = """
import os, torch
from xpe import *

class Fatal(torch.nn.Linear):
    def forward(self, x):
        if os.getppid() == {sweep}:  # in a worker, but not in the checks before it
            os._exit(9)
        return super().forward(x)

EXPERIMENT = Experiment("Mine.", {"base": BASELINE, "fatal": Arm(Fatal), "one": Arm(depth=1)})
"""


def test_workers_give_the_tables_of_one_process(xpe, backbones, tmp_path):
    words = ["run", "02", "09", *sweep_of(backbones["bert"], steps=6), *FEW]
    status, out, _ = xpe(*words, "--device", "cpu,cpu")
    assert (status, "in 2 processes" in out) == (0, True)
    status, out, _ = xpe(*words, "--results", tmp_path / "alone")
    assert (status, "processes" in out) == (0, False)
    shared, alone = tables(tmp_path / "results"), tables(tmp_path / "alone")
    assert shared.keys() == alone.keys()
    assert all(shared[name] == alone[name] for name in shared if not name.endswith(".csv"))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_their_sweep(backbones, tmp_path, undrawn, how):
    words = ["03", "--backbone", backbones["bert"], "--steps=5000", "--device=cpu,cpu", "--checkpoint-every=1"]
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    command = [sys.executable, "-m", "xpe", "run", *words]
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=as_in_a_terminal) as sweep:
        while len(list(tmp_path.glob("results/quick/runs/*/checkpoint.pt"))) < 3:
            assert sweep.poll() is None
            time.sleep(0.1)
        workers = psutil.Process(sweep.pid).children()
        os.kill(sweep.pid, how)
    assert (len(workers), sweep.returncode) == (2, 130 if how == signal.SIGINT else -how)
    alive = psutil.wait_procs(workers, 10)[1]
    assert [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE] == []


def test_a_run_that_kills_its_worker_costs_no_other(xpe, backbones, tmp_path):
    (script := tmp_path / "mine.py").write_text(DYING.replace("{sweep}", str(os.getpid())))
    words = ["--backbone", backbones["bert"], "--seeds", 1, "--steps", 2, "--device", "cpu,cpu"]
    assert xpe("run", script, *words)[0] == 1
    out = xpe("status")[1]
    assert "2 done, 0 running, 0 queued, 1 failed" in out
    assert "fatal, seed 0" in out and "its process died" in out


@pytest.mark.parametrize(
    ("cores", "tflop", "gigabytes", "expected"),
    [(8, 0.1, 100, (1, 8)), (8, 50, 100, (8, 1)), (8, 50, 0.1, (1, 8)), (1, 50, 100, (1, 1)), (64, 50, 999, (20, 3))],
)
def test_workers_come_where_they_pay_and_memory_allows(make_run, monkeypatch, cores, tflop, gigabytes, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    monkeypatch.setattr(crew, "flop", lambda _: tflop * 1e12)
    monkeypatch.setattr(crew, "_free_memory", lambda: gigabytes * 1e9)
    runs = [replace(make_run(), seed=seed) for seed in range(20)]
    posts = crew.choose_crew(runs, options_of("--device", "cpu"))
    assert (len(posts), posts[0].threads) == expected


def test_a_cpu_compiles_only_with_a_compiler_and_enough_to_do(make_run, events, monkeypatch):
    monkeypatch.setattr(crew, "flop", lambda _: crew.FLOP_TO_COMPILE / 2)
    monkeypatch.setenv("CXX", sys.executable)
    run = make_run(backbone="llama", task="birmingham")
    assert (len(crew.worth_compiling([run])), len(crew.worth_compiling([run, run]))) == (0, 1)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not crew.worth_compiling([run, run])
