"""Run ids and scores as the first release computed them. No change to the code's layout or speed may move them."""

import json

import pytest
from conftest import ROOT

GOLDEN, FORMAT_1 = ROOT / "tests/data/golden", ROOT / "tests/data/format1"


@pytest.mark.parametrize(("task", "backbone"), [("messages", "encoder"), ("cards", "decoder")])
def test_a_spread_of_arms_keeps_its_ids_and_scores(xpe, tmp_path, task, backbone):
    options = ["--task", FORMAT_1 / f"{task}.toml", "--backbone", FORMAT_1 / backbone, "--precision", "fp32"]
    assert xpe("run", GOLDEN / "arms.py", *options, "--seeds", 1, "--steps", 8)[0] == 0
    records = [json.loads(path.read_text()) for path in tmp_path.glob("results/quick/runs/*/run.json")]
    scores = {record["id"]: record["metrics"]["dev"]["nll"] for record in records}
    assert scores == pytest.approx(json.loads((GOLDEN / f"{task}.json").read_text()), abs=2e-4)
