"""Judged on the future of the same cards: nothing from a later period is fitted or trained on."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import example, load, task_file

from xpe.data.encode import IGNORE, encode_events
from xpe.data.fitted import fit_events
from xpe.data.windows import scoring_windows, training_windows
from xpe.settings import Recipe
from xpe.training.trees import tree_features

pytestmark = pytest.mark.usefixtures("fresh_tasks")
TARGETS = {"label": {}, "next": {"label": None, "next": "category"}}
RECIPE = Recipe(steps=200, batch=8, length=16, evaluations=1, context=8)


def test_the_last_fifth_is_tested_and_no_cut_divides_one_time(tmp_path):
    keys, frame = example("fraud")
    table = load(tmp_path, keys, frame.assign(date=frame["date"].str[:10]), split_by="time").frame
    shares = table["split"].value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.7, "dev": 0.1, "test": 0.2}, abs=0.015)
    periods = table.groupby("split")["time"].agg(["min", "max"]).loc[["train", "dev", "test"]]
    assert (periods["max"].to_numpy()[:2] < periods["min"].to_numpy()[1:]).all()


def test_a_split_column_may_divide_a_card_in_time_order(tmp_path):
    keys, frame = example("fraud")
    left = frame.sort_values("date").groupby("card").cumcount(ascending=False)
    frame["part"] = left.map(lambda n: "test" if n < 5 else "valid" if n < 8 else "train")
    table = load(tmp_path, keys, frame, split="part").frame
    assert (table.query("split == 'test'").groupby("entity").size() == 5).all()
    assert table["split"].value_counts().tolist() == frame["part"].value_counts().tolist()


@pytest.mark.parametrize("target", TARGETS)
def test_nothing_fitted_or_trained_on_sees_a_later_period(tmp_path, target):
    table = load(tmp_path, *example("fraud"), split_by="time", **TARGETS[target])
    later = table.frame["split"] != "train"
    spoilt = table.frame.astype(dict.fromkeys(table.categorical, "str"))
    spoilt.loc[later, [*table.categorical, "numeric amount"]] = "SECRET", "SECRET", 1e9
    spoilt.loc[later, "time"] += pd.Timedelta("1000D 5h")
    if target == "label":
        spoilt.loc[later, "label"] = "1"
    seen = []
    for each in (table, replace(table, frame=spoilt)):
        data = encode_events(each, fit_events(each))
        windows = training_windows(data.sequences["train"], RECIPE, 0)[0].reshape(-1, 3)
        at = np.concatenate([np.arange(start, start + n) for start, n, _ in windows])
        rows = tree_features(data, 16)[0][data.positions("train")]
        seen.append([vars(data.fitted), data.codes[at], data.numbers[at], data.labels[at], rows])
    np.testing.assert_equal(*seen)


@pytest.mark.parametrize("target", TARGETS)
def test_each_test_event_is_scored_once_with_its_cards_earlier_events_as_history(tmp_path, target):
    table = load(tmp_path, *example("fraud"), split_by="time", **TARGETS[target])
    data, scored = encode_events(table, fit_events(table)), []
    for start, n, context in scoring_windows(data.sequences["test"], RECIPE):
        assert data.first[start] == data.first[start + n - 1]
        assert context >= min(8, start + context - data.first[start])
        scored += [at for at in range(start + context, start + n) if data.labels[at] != IGNORE]
    predicted = np.array(sorted(scored)) + (target == "next")
    tested = (table.frame["split"] == "test") & ((target == "label") | table.frame["entity"].duplicated())
    assert predicted.tolist() == np.flatnonzero(tested).tolist()


def test_the_card_stays_the_unit_for_arms_and_controls(xpe, backbones, tmp_path):
    keys, frame = example("fraud")
    task = task_file(tmp_path, keys, frame, split_by="time")
    assert xpe("run", "09", "--task", task, "--backbone", backbones["llama"], "--seeds", 1, "--steps", 5)[0] == 0
    sizes = load(tmp_path, keys, split_by="time").frame.query("split == 'test'").groupby("entity").size()
    folders = list(tmp_path.glob("results/quick/runs/*"))
    assert [json.loads((folder / "run.json").read_text())["status"] for folder in folders] == ["done"] * 6
    assert all(np.load(folder / "scores.npz")["unseen/weight"].tolist() == sizes.tolist() for folder in folders)
