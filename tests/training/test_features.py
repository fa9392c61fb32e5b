"""The readout alone, on features that are read once."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from conftest import train

from xpe import Arm
from xpe.launch.cost import flop, payers
from xpe.model.backbone import Backbone
from xpe.runs.store import Store
from xpe.training import loop
from xpe.training.features import features
from xpe.training.inputs import data_for

ALONE = Arm(control="no_prompt")


@pytest.fixture
def rows_read(monkeypatch):
    rows, call = [], Backbone.__call__
    monkeypatch.setattr(Backbone, "__call__", lambda self, x, *more: (rows.append(len(x)), call(self, x, *more))[1])
    return rows


def test_kept_features_give_the_run_that_the_backbone_gives(make_run, tmp_path, monkeypatch):
    run = make_run(ALONE, steps=20)
    train(tmp_path / "kept", make_run(ALONE, seed=1))
    kept = train(tmp_path / "kept", run)
    monkeypatch.setattr(loop, "reads_bare_texts", lambda _: False)
    plain = train(tmp_path / "plain", run)
    np.testing.assert_allclose(kept.scores(run)["unseen/nll"], plain.scores(run)["unseen/nll"], atol=1e-5)


def test_a_sweep_reads_each_text_once(make_run, tmp_path, rows_read):
    for seed, lr in [(0, 1e-3), (0, 1e-2), (1, 1e-3)]:
        train(tmp_path, run := make_run(ALONE, seed=seed, lr=lr, steps=500, batch=32))
    assert sum(rows_read) == sum(map(len, data_for(run).sequences.values()))


def test_features_are_not_kept_with_dropout_nor_shared_between_depths(make_run, tmp_path, rows_read):
    train(tmp_path, make_run(ALONE, backbone_dropout=True))
    assert not (tmp_path / "features").exists()
    train(tmp_path, make_run(ALONE, layers=1))
    rows_read.clear()
    train(tmp_path, make_run(ALONE, layers=2))
    assert sum(rows_read) > 1000


def test_two_workers_share_the_reading(make_run, tmp_path):
    windows = np.array([(start, 3 + start % 4, 0) for start in range(20)])
    run, both_reading, lengths = make_run(ALONE), Barrier(2, timeout=20), []

    def read(alike):
        lengths.append(alike[0, 1])
        if len(lengths) <= 2:
            both_reading.wait()
        return alike[:, :2].astype(np.float32)

    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(lambda _: features(run, "fp32", windows, read, Store(tmp_path)), range(2)):
            np.testing.assert_array_equal(found, windows[:, :2])
    assert sorted(lengths) == [3, 4, 5, 6]


def test_the_forecast_counts_the_tokens_that_a_sweep_reads(make_run):
    runs = [make_run(ALONE, seed=seed, steps=5000) for seed in range(3)]
    tokens = sum(rows[:, 1].sum() for rows in data_for(runs[0]).sequences.values())
    weights = 2 * (4 * 32 * 32 + 2 * 32 * 64)  # of two layers
    assert sum(map(flop, payers(runs))) == pytest.approx(2 * weights * tokens, rel=0.05)
