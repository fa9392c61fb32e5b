"""What the first release wrote still opens, whole. tests/data/format1/README.md says how it was made."""

import io
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, options_of

from xpe.records import load_learner
from xpe.runs.catalogue import load_studies
from xpe.runs.store import Store
from xpe.settings import digest

FORMAT_1 = ROOT / "tests" / "data" / "format1"


@pytest.fixture
def stored(tmp_path, monkeypatch, fresh_tasks):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "results" / "small"


@pytest.mark.parametrize("expected", sorted(FORMAT_1.glob("predictions/*.csv")), ids=lambda path: path.stem)
def test_stored_weights_give_the_predictions_that_they_gave(xpe, stored, expected):
    task, run_id = expected.stem.split("_")
    status, out, _ = xpe("predict", stored / "runs" / run_id, f"new_{task}.csv", "--precision", "fp32")
    assert status == 0
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out)), pd.read_csv(expected), atol=1e-5)


def test_stored_studies_keep_every_row_and_number(xpe, stored):
    shutil.rmtree(stored / "tables")
    assert xpe("status", "--profile", "small")[1] == "16 done, 0 running, 0 queued, 0 failed\n"
    assert xpe("report", "--profile", "small")[0] == 0
    for name in ("bridges_cards.csv", "bridges_messages.csv"):
        before, after = (pd.read_csv(folder / "tables" / name) for folder in (FORMAT_1 / "results/small", stored))
        for table in (before, after):
            table[["low", "high"]] = table[["low", "high"]].clip(-100, 100)
        kept = before.columns.drop("seeds_needed")  # advice, which follows today's rules
        pd.testing.assert_frame_equal(after[kept], before[kept], check_dtype=False)
    assert "predate a fix" in (stored / "tables/bridges_cards.md").read_text()


@pytest.mark.parametrize("name", ["text", "transactions"])
def test_weights_open_without_their_results_folder(name):
    learner, fitted = load_learner(FORMAT_1 / name)
    assert (learner.run.task.kind, learner.readout.out_features) == (name, len(fitted["names"]))


def test_the_changelogs_profile_has_the_recipes_of_the_stored_studies(stored):
    Path("small.toml").write_text(re.search(r"```toml\n(.*?)```", (ROOT / "CHANGELOG.md").read_text(), re.S)[1])
    options, studies = options_of("--profile", "small.toml", "--steps", 20), load_studies(Store(stored))
    assert options.store.root.resolve() == stored
    assert {digest(options.scale.preset(study.setting.task.kind).recipe) for study in studies} == {
        digest(study.setting.recipe) for study in studies
    }


def test_a_stored_study_keeps_the_rule_that_chose_its_rates_and_gains_the_cross_check(xpe, stored):
    before = pd.read_csv(stored / "tables/bridges_messages.csv")
    options = ["--profile", "small", "--backbone", "encoder", "--seeds", 2, "--steps", 20, "--precision", "fp32"]
    assert xpe("run", "bridges.py", "--task", "messages.toml", *options)[1].count("Training 2 runs") == 1
    after = pd.read_csv(stored / "tables/bridges_messages.csv")
    assert after[["mean", "lr"]].equals(before[["mean", "lr"]])
    assert pd.read_csv(stored / "tables/bridges_messages_matched.csv")["diff"].notna().tolist() == [True, True]
    assert len(list(stored.glob("studies/*"))) == 2
