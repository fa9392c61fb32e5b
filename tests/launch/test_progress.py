"""How is my sweep doing? TensorBoard, `xpe status` and `--dry-run`."""

import json
import re
import time
from datetime import date
from types import SimpleNamespace

import pytest
from conftest import FEW, interrupted_at, sweep_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from xpe.launch import local
from xpe.training.passes import Passes


@pytest.fixture
def tiny(backbones):
    return ["03", *sweep_of(backbones["bert"], steps=20), *FEW]


def scalars(folder):
    log = EventAccumulator(str(folder)).Reload()
    return {tag: {event.step: event.value for event in log.Scalars(tag)} for tag in log.Tags()["scalars"]}


def test_logs_and_status_follow_a_sweep_through_an_interruption(xpe, tiny, tmp_path):
    logs = tmp_path / "results/quick/tensorboard/03_activation_cldr"
    with interrupted_at(10, pause=0.2):
        assert xpe("run", *tiny, "--checkpoint-every", 0)[0] == 130
    (folder,) = logs.glob("SiLU/seed 0, *")
    assert list(scalars(folder)["train/loss"]) == list(range(1, 11))
    said = [json.loads(path.read_text()) for path in tmp_path.glob("results/quick/runs/*/progress.json")]
    left = re.search(r"20 of 80 steps done; about 00:(\d\d) left", xpe("status")[1])[1]
    assert int(left) == int(3 * sum(each["seconds"] for each in said)) >= 6

    assert xpe("run", *tiny)[0] == 0
    (path,) = tmp_path.glob(f"results/quick/runs/{folder.name[-6:]}*/run.json")
    record, logged = json.loads(path.read_text()), scalars(folder)
    assert logged["train/loss"] == pytest.approx({at["step"]: at["loss"] for at in record["curves"]["train"]}, abs=1e-4)
    assert logged["dev/accuracy"] == pytest.approx({at["step"]: at["accuracy"] for at in record["curves"]["dev"]})
    assert max(logged["train/rate"].values()) == pytest.approx(record["settings"]["lr"])
    assert len(list(logs.glob("*/*"))) == 4


def test_a_resumed_sweeps_bar_moves_only_by_its_own_steps(xpe, tiny, monkeypatch):
    moves = []
    with interrupted_at(10):
        assert xpe("run", *tiny, "--checkpoint-every", 0)[0] == 130
    monkeypatch.setattr(local.tqdm, "update", lambda _, work: moves.append(work))
    assert xpe("run", *tiny)[0] == 0
    assert moves[0] == pytest.approx(moves[2]) and moves[0] > 0  # one run's first step since, and its second


def test_the_bar_follows_the_reading_of_bare_texts_which_all_seeds_share(xpe, tiny, tmp_path, monkeypatch):
    script = tmp_path / "alone.py"
    script.write_text("from xpe import *\nEXPERIMENT = Experiment('', {'alone': Arm(control='no_prompt')})")
    bars, shares, read, update = [], [], Passes.read_texts, local.tqdm.update
    monkeypatch.setattr(local.tqdm, "update", lambda bar, work: (bars.append(bar), update(bar, work)))
    monkeypatch.setattr(Passes, "read_texts", lambda *a: (shares.append(bars[-1].n / bars[-1].total), read(*a))[1])
    assert xpe("run", script, *tiny[1:], "--seeds", 1, "--lr", "1e-3,1e-2")[0] == 0
    assert shares == sorted(set(shares)) and shares[0] == 0 and 0.9 < shares[-1] < 1


def test_a_dry_run_gives_the_hours_and_disk_that_earlier_runs_took(xpe, tiny, tmp_path):
    assert "matmul rate measured on this machine" in xpe("run", *tiny, "--dry-run")[1]
    xpe("run", *tiny)
    for path in tmp_path.glob("results/quick/runs/*/run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": 900}))
    size = sum(path.stat().st_size for path in tmp_path.glob("results/quick/runs/*/*")) / 4
    out = xpe("run", *tiny, "--seeds", 1002, "--dry-run")[1]
    hours, gigabytes = re.search(r"about (\S+) hours of one worker, and (\S+) GB", out).groups()
    assert (hours, "recorded by earlier runs on cpu" in out) == ("500.00", True)
    assert float(gigabytes) == pytest.approx(2000 * size / 1e9, rel=0.3)
    for path in tmp_path.glob("results/quick/runs/*/run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"precision": "bf16"}))
    assert "matmul rate measured" in xpe("run", *tiny, "--steps", 7, "--dry-run")[1]


def test_a_matmul_rate_is_kept_for_its_day_alone(xpe, tiny, monkeypatch):
    def hours(day, rate):
        monkeypatch.setattr("xpe.launch.forecast.date", SimpleNamespace(today=lambda: date(2001, 1, day)))
        monkeypatch.setattr("xpe.model.hardware.matmul_rate", lambda *_: rate)
        return float(re.search(r"about (\S+) hours", xpe("run", *tiny, "--dry-run")[1])[1].replace(",", ""))

    busy = hours(1, 1e3)
    assert hours(1, 4e3) == busy > 1
    assert hours(2, 4e3) == pytest.approx(busy / 4, abs=0.01)


def test_the_bar_of_a_large_sweep_ends_full(xpe, tiny, monkeypatch):
    flop = local.flop
    monkeypatch.setattr(local, "flop", lambda *given: 1e12 * flop(*given))
    assert re.findall(r"(\d+)%\|", xpe("run", *tiny)[2])[-1] == "100"


def test_the_bars_estimate_leaves_out_the_time_before_the_first_step(xpe, tiny, monkeypatch):
    late, start = [0], local.ThisProcess.start
    monkeypatch.setattr("tqdm.std.time", lambda: time.time() + late[-1])
    monkeypatch.setattr(local.ThisProcess, "start", lambda *given: (late.append(7200), start(*given)))
    shown = re.findall(r"(\S+) spent, (\S+) left", xpe("run", *tiny)[2])
    assert late[-1] and shown and all(each.count(":") < 2 for pair in shown for each in pair)  # none has hours
