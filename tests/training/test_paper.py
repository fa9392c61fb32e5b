"""What `--profile paper` plans for 07 and 08, against the figures of the authors' released code."""

import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from conftest import options_of

from xpe.data.builtin import sib200
from xpe.data.fitted import Fitted
from xpe.launch.studies import load_scripts, studies_for
from xpe.model.assembly import build_learner, count_parameters
from xpe.runs.plan import plan
from xpe.training.member import Member
from xpe.training.optim import StackedAdafactor, build_optimiser

SEVEN = Fitted(list("abcdefg"))
HEAD, TABLE, BRIDGE = 1_056_775, 20 * 1024, (1024 + 1) * 256 + (256 + 1) * 256 + (256 + 1) * 1024


@pytest.fixture(scope="module")
def runs(backbones, invented_sib200, tmp_path_factory):
    """label → run, for seed 0; and all the planned items."""
    options = options_of(
        "--profile", "paper", "--backbone", backbones["xlmr"], "--results", tmp_path_factory.mktemp("r")
    )
    items = plan(studies_for(load_scripts(["07", "08"], options), options), options.store)
    return {item.label.partition(": ")[2]: item.run for item in items if item.run.seed == 0}, items


def large(run):
    """The run's trained modules at XLM-R large's width."""
    return build_learner(run, SEVEN, 1024, 1024)


def test_the_zero_shot_table_is_120_runs_whose_joshi5_third_the_supervised_ones_start_from(runs):
    _, items = runs
    first = [item.run for item in items if not item.run.parent]
    assert Counter(run.arm.sources for run in first) == {"enarzho": 40, None: 40, "xlmr_seen": 40}
    assert Counter(item.run.parent for item in items if item.run.parent) == {
        run.id: 47 for run in first if not run.arm.sources
    }
    assert {item.run.arm.sources for item in items if item.run.parent} == set(sib200.members("supervised_target"))
    for r in (item.run.recipe for item in items):
        assert (r.batch, r.length, r.prompt, r.readout, r.clip) == (32, 164, 20, "first", 1)
        assert (r.backbone_dropout, r.evaluations) == (True, None)


@pytest.mark.parametrize(("method", "soft"), [("SPT", 20), ("DUAL-30", 14), ("DUAL-70", 6), ("XPE", 0)])
def test_parameter_counts_and_optimiser_groups(runs, method, soft):
    run = runs[0][f"{method}, joshi5"]
    learner, total = large(run), HEAD + TABLE + BRIDGE * (soft < 20)
    assert count_parameters(learner) == total
    optimiser, _ = build_optimiser(run.recipe, [learner])
    assert isinstance(optimiser, StackedAdafactor)
    sizes = {
        (round(group["peak_lr"], 9), group["weight_decay"]): sum(p.numel() for p in group["params"])
        for group in optimiser.param_groups
    }
    biases = 1024 + 7 + (256 + 256 + 1024) * (soft < 20)
    own_rate = {(5e-3, 0): TABLE} if method == "SPT" else {}
    assert sizes == {(5e-5, 0.01): total - biases - sum(own_rate.values()), (5e-5, 0): biases} | own_rate


def test_the_bridges_dropout_is_drawn_for_each_example_and_is_off_when_supervised(runs):
    zero_shot, supervised = (large(runs[0][name]).train().source(2) for name in ("XPE, joshi5", "XPE on kat_Geor"))
    assert not torch.equal(*zero_shot)
    assert torch.equal(*supervised)


@pytest.mark.parametrize(
    ("name", "steps", "warmup", "patience"), [("XPE, joshi5", 24_000, 2400, 20), ("XPE on kat_Geor", 6000, 300, 30)]
)
def test_the_schedule_and_the_stopping_rule(runs, name, steps, warmup, patience):
    run = runs[0][name]
    learner = build_learner(run, SEVEN, 8, 8)
    optimiser, share = build_optimiser(run.recipe, [learner])
    cycle = (steps - warmup) // 2
    expected = [i / warmup for i in range(warmup)] + 2 * [math.cos(math.pi / 2 * i / cycle) ** 2 for i in range(cycle)]
    assert [share(step) for step in range(run.recipe.steps)] == pytest.approx(expected, abs=1e-9)

    # Accuracy peaks early. The loss is best just after half-way, and patience runs from there.
    member, best_loss = Member(learner, optimiser), steps // 2 + 100
    while (progress := member.progress).status == "training":
        progress.step += 50
        member.judge({"accuracy": 90 if progress.step == 200 else 80, "nll": 1 - 0.5 * (progress.step == best_loss)}, 7)
    assert (progress.step, progress.best["step"]) == (best_loss + 50 * patience, 200)


def test_the_early_stop_forgets_the_first_halfs_best_loss(runs):
    """The loss is lowest early on, and falls again all through the second half: the authors' code runs to the end."""
    run = runs[0]["XPE, joshi5"]
    for recipe, last in ((run.recipe, 24_000), (replace(run.recipe, forget_first_half=False), 14_938)):
        learner = build_learner(replace(run, recipe=recipe), SEVEN, 8, 8)
        member = Member(learner, build_optimiser(recipe, [learner])[0])
        while (progress := member.progress).status == "training":
            progress.step = min(progress.step + 154, recipe.steps)
            member.judge({"accuracy": 80, "nll": 0.1 if progress.step == 1540 else 1 - progress.step / 1e5}, 7)
        assert progress.step == last
