"""On data with nothing to learn, nothing is learnt; and no test row has a translation in training."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import example, load, task_file
from scipy import stats

from xpe.data.order import in_order
from xpe.errors import UserError

pytestmark = pytest.mark.usefixtures("fresh_tasks")


def unpredictable(cards, days):
    """Three events a day, each of one of four kinds, drawn independently."""
    frame = pd.MultiIndex.from_product(
        [[f"c{i}" for i in range(cards)], pd.date_range("2024", periods=days), range(3)],
        names=["entity", "time", "nth"],
    ).to_frame(index=False)
    return frame.drop(columns="nth").assign(kind=np.random.default_rng(0).choice(list("ABCD"), len(frame)))


@pytest.mark.parametrize(("cards", "days"), [(4000, 1), (1, 4000)], ids=["across entities", "in one entity"])
@pytest.mark.parametrize("field", ["kind", "label"])
def test_the_place_of_a_tied_event_says_nothing_about_it(cards, days, field):
    events = unpredictable(cards, days).rename(columns={"kind": field}).sort_values(field)
    kinds = in_order(events)[field].to_numpy().reshape(-1, 3)
    counts = pd.Series(map("".join, kinds)).value_counts()
    assert len(counts) == 4**3
    assert stats.chisquare(counts).pvalue > 0.01


def test_the_order_of_ties_depends_on_neither_the_files_order_nor_other_entities():
    events = unpredictable(30, 5)
    events["label"] = np.random.default_rng(1).choice(list("01"), len(events))
    ordered = in_order(events).reset_index(drop=True)
    assert in_order(events.sample(frac=1, random_state=0)).reset_index(drop=True).equals(ordered)
    alone = in_order(events[events["entity"] == "c7"])
    assert alone.to_numpy().tolist() == ordered[ordered["entity"] == "c7"].to_numpy().tolist()
    assert in_order(events.drop(columns="label"))["kind"].tolist() == ordered["kind"].tolist()


def test_on_unpredictable_events_no_arm_and_no_control_beats_the_floor(xpe, backbones, tmp_path):
    keys = {"kind": "transactions", "path": "events.csv", "entity": "entity", "time": "time", "next": "kind"}
    task = task_file(tmp_path, keys, unpredictable(1000, 5))
    assert xpe("run", "09", "--task", task, "--backbone", backbones["llama"], "--seeds", 1, "--steps", 250)[0] == 0
    records = [json.loads(path.read_text()) for path in tmp_path.glob("results/quick/runs/*/run.json")]
    assert len(records) == 6
    assert min(record["metrics"]["test"]["unseen"]["nll"] for record in records) > np.log(4) - 0.003


def parallel():
    keys, frame = example("messages")
    return keys, frame.assign(nth=frame.groupby("lang").cumcount().astype(str))


def assert_translations_are_one_unit(table, frame):
    rows = table.frame.merge(frame, left_on="text", right_on="body")
    assert (rows.groupby("nth")[["split", "unit"]].nunique() == 1).all(axis=None)
    assert rows["unit"].nunique() == rows["nth"].nunique()


def test_rows_of_one_id_share_a_split_and_a_unit(tmp_path):
    keys, frame = parallel()
    frame = frame.sample(frac=0.9, random_state=0)
    assert_translations_are_one_unit(load(tmp_path, keys, frame, id="nth"), frame)
    assert load(tmp_path, keys, frame, id=False).frame["unit"].is_unique


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_column_of_ids_that_the_task_file_does_not_name_is_named(tmp_path, suffix):
    keys, frame = parallel()
    frame = frame.assign(serial=frame.index, channel="mail").sample(frac=1, random_state=0)
    for table, refused in ((frame, True), (frame.drop(columns="nth"), False)):
        writers = {"csv": table.to_csv, "parquet": table.to_parquet, "xlsx": table.to_excel}
        if suffix == "jsonl":
            table.assign(tokens=table["body"].str.split()).to_json(tmp_path / "t.jsonl", orient="records", lines=True)
        else:
            writers[suffix](tmp_path / f"t.{suffix}", index=False)
        if refused:
            with pytest.raises(UserError, match='Set id = "nth"'):
                load(tmp_path, keys, path=f"t.{suffix}")
        else:
            assert len(load(tmp_path, keys, path=f"t.{suffix}").frame) == len(frame)


def test_languages_that_match_row_for_row_are_translations_even_around_a_gap(tmp_path):
    keys, frame = parallel()
    frame.loc[3, "body"], frame.loc[70, "topic"] = "", ""
    assert_translations_are_one_unit(load(tmp_path, keys, frame.drop(columns="nth")), frame)


def test_a_given_split_that_divides_translations_keeps_only_the_later_ones(tmp_path):
    keys, frame = parallel()
    frame["part"] = np.random.default_rng(0).choice(["train", "test"], len(frame), p=[0.9, 0.1])
    table = load(tmp_path, keys, frame.drop(columns="nth"), split="part")
    assert_translations_are_one_unit(table, frame)
    assert sum(table.left_out.values()) == len(frame) - len(table.frame) > 0


def test_ids_that_start_again_in_each_split_lose_no_rows(tmp_path):
    keys, frame = parallel()
    frame["part"] = np.array(["test", "dev", "train", "train"])[frame["nth"].astype(int) % 4]
    frame["again"] = frame.groupby(["lang", "part"]).cumcount()
    table = load(tmp_path, keys, frame, split="part", id="again")
    assert len(table.frame) == len(frame)
    assert_translations_are_one_unit(table, frame)
