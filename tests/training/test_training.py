import math
from dataclasses import asdict, replace
from threading import Event

import numpy as np
import pytest
import torch
from conftest import CPU, cohort_of, train

from xpe import BASELINE, Arm
from xpe.model import hub
from xpe.model.hardware import choose
from xpe.profiles import MINILM
from xpe.records import load_learner
from xpe.runs.store import CHECKPOINT, WEIGHTS
from xpe.settings import BRIDGES
from xpe.training.cohort import Cohort
from xpe.training.inputs import data_for
from xpe.training.member import Member
from xpe.training.scores import by_example, means
from xpe.training.verify import verify_shortcuts

ARMS = [BASELINE, Arm("mlp"), Arm("lstm"), Arm("attention")]


def weights(store, run):
    return load_learner(store.path(run.id, ""))[0].state_dict()


def test_the_bridge_learns_on_a_real_backbone(make_run):
    """At position 0 the readout sees only what the prompt gathers from the text, so it cannot do this alone."""
    options = {"backbone": MINILM, "layers": 6, "readout": "first", "steps": 100, "batch": 16, "readout_lr_scale": 10}
    cohort = cohort_of(*(make_run(arm, **options) for arm in (Arm(depth=1), Arm(control="frozen_prompt"))))
    for step in range(100):
        cohort.step(step, cohort.learners)
    trained, frozen = (means(cohort.data, cohort.passes.predict(learner, "dev")) for learner in cohort.learners)
    assert trained["accuracy"] > frozen["accuracy"] + 8
    assert trained["nll"] < frozen["nll"] - 0.2


def test_rounding_on_a_real_backbone_does_not_cost_the_fast_path(make_run):
    """In bf16 the gradients of this first batch are far apart, though both paths are right."""
    run = make_run(backbone=MINILM, layers=12, readout="first", steps=150, batch=16, prompt=4)
    verify_shortcuts(cohort := cohort_of(run, hardware=choose("cpu", "bf16")), 0)
    assert cohort.backbone.shortcuts == ["attention", "first position"]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("task", ["cldr", "birmingham"])
def test_the_backbone_stays_frozen_and_every_trained_tensor_gets_an_fp32_gradient(make_run, events, task, precision):
    cohort = cohort_of(*(make_run(Arm(name), "llama", task) for name in BRIDGES), hardware=choose("cpu", precision))
    before = {name: x.clone() for name, x in cohort.backbone.model.state_dict().items()}
    cohort.backward(0, cohort.learners)
    trained = [p for learner in cohort.learners for p in learner.parameters()]
    assert all(p.dtype == p.grad.dtype == torch.float32 and p.grad.any() for p in trained)
    for step in range(3):
        cohort.step(step, cohort.learners)
    assert {x.dtype for state in cohort.optimiser.state.values() for x in state.values()} == {torch.float32}
    assert len(cohort.optimiser.state) == len(trained)
    assert cohort.backbone.model.dtype == cohort.hardware.dtype
    assert all(torch.equal(x, before[name]) for name, x in cohort.backbone.model.state_dict().items())


@pytest.mark.parametrize(
    ("task", "recipe"),
    [
        ("cldr", {}),
        ("cldr", {"optimiser": "adafactor", "backbone_dropout": True, "readout": "first", "head": "dense"}),
        ("birmingham", {}),
    ],
)
def test_a_run_does_not_depend_on_its_neighbours_even_if_they_diverge(make_run, events, tmp_path, task, recipe):
    backbone = "xlmr" if task == "cldr" else "lfm2"
    runs = [make_run(arm, backbone, task, clip=0.1, **recipe) for arm in ARMS]
    doomed = replace(runs[0], lr=1e30)
    together = train(tmp_path / "together", runs[0], doomed, *runs[1:])
    assert together.record(doomed).status == "diverged"
    assert not together.path(doomed.id, WEIGHTS).exists()
    for run in runs:
        alone = train(tmp_path / "alone", run)
        for key in ("train", "dev"):
            ours, theirs = (
                [list(point.values()) for point in each.record(run).curves[key]] for each in (alone, together)
            )
            np.testing.assert_allclose(ours, theirs, atol=1e-4)
        np.testing.assert_allclose(alone.scores(run)["unseen/nll"], together.scores(run)["unseen/nll"], atol=1e-4)


@pytest.mark.parametrize("optimiser", ["adamw", "adafactor"])
def test_a_stopped_cohort_resumes_to_the_same_bits(make_run, tmp_path, optimiser):
    runs = [make_run(arm, optimiser=optimiser, backbone_dropout=True) for arm in ARMS]
    undisturbed, stop, seen = train(tmp_path / "a", *runs), Event(), []
    with pytest.raises(InterruptedError):
        train(tmp_path / "b", *runs, stop=stop, on_progress=lambda run, share: share > 0.6 and stop.set())
    resumed = train(tmp_path / "b", *runs, on_progress=lambda run, share: seen.append(share))
    assert seen[0] == 5 / 6
    for run in runs:
        assert replace(resumed.record(run), seconds=0) == replace(undisturbed.record(run), seconds=0)
        torch.testing.assert_close(weights(resumed, run), weights(undisturbed, run), atol=0, rtol=0)
        assert not resumed.path(run.id, CHECKPOINT).exists()


def test_checkpoints_of_different_ages_can_share_a_cohort(make_run, tmp_path):
    ahead, fresh, stop = make_run(), make_run(Arm("mlp")), Event()
    with pytest.raises(InterruptedError):
        train(tmp_path / "b", ahead, stop=stop, on_progress=lambda run, share: share > 0.6 and stop.set())
    mixed, undisturbed = train(tmp_path / "b", ahead, fresh), train(tmp_path / "a", ahead, fresh)
    for run in (ahead, fresh):
        np.testing.assert_allclose(mixed.scores(run)["seen/nll"], undisturbed.scores(run)["seen/nll"], atol=1e-5)


@pytest.mark.parametrize("task", ["cldr", "birmingham"])
def test_the_saved_weights_are_the_best_on_dev_and_give_the_recorded_test_score(
    make_run, events, tmp_path, monkeypatch, task
):
    run = make_run(backbone="llama", task=task, steps=12, evaluations=12)
    step = Cohort.step

    def ruin_the_last(self, number, learners):
        trace = step(self, number, learners)
        if number == 11:
            learners[0].readout.weight.data *= -1
        return trace

    monkeypatch.setattr(Cohort, "step", ruin_the_last)
    record = train(tmp_path, run).record(run)
    metric, curve = run.task.metric, record.curves["dev"]
    best = (max if metric == "accuracy" else min)(point[metric] for point in curve)
    assert record.dev[metric] == best != curve[-1][metric]
    learner, fitted = load_learner(tmp_path / "runs" / run.id)
    assert learner.run == run
    assert fitted == asdict(data_for(run).fitted)
    cohort = cohort_of(run)
    assert means(cohort.data, cohort.passes.predict(learner, "dev"))[metric] == best
    test = by_example(cohort.data, cohort.passes.predict(learner, "test"))
    unseen = cohort.data.examples["part"].isin(cohort.data.groups["unseen"])
    assert test[unseen[test.index]].mean().tolist() == pytest.approx([record.test["unseen"][name] for name in test])
    if task == "birmingham":
        assert [e.num_embeddings for e in learner.source.embeddings] == [n for n, _ in cohort.data.fitted.field_sizes]


def test_patience_counts_only_in_the_second_half(make_run):
    cohort = cohort_of(make_run(steps=20, patience=3))
    member = Member(cohort.learners[0], cohort.optimiser)
    while member.progress.status == "training":
        member.advance(torch.ones(2), 0.0)
        member.judge({"accuracy": 50.0, "nll": 0.5 if member.progress.step == 12 else 1.0}, classes=5)
    assert (member.progress.step, member.progress.best["step"]) == (15, 12)


def test_transactions_learn_from_history(make_run, events):
    runs = [
        make_run(Arm(control=c), "llama", "birmingham", lr=2e-3, steps=80) for c in ("lstm_backbone", "no_backbone")
    ]
    cohort = cohort_of(*runs)
    for step in range(80):
        cohort.step(step, cohort.learners)
    with_history, without = (
        means(cohort.data, cohort.passes.predict(learner, "train"))["nll"] for learner in cohort.learners
    )
    assert with_history < without < math.log(5)


def test_a_random_backbone_follows_the_seed(make_run, events):
    from xpe.training.inputs import backbone_for

    arms = [(BASELINE, 0), *((Arm(control="random_backbone"), seed) for seed in (1, 2, 1))]
    tables = [backbone_for(make_run(arm, "llama", "birmingham", seed), CPU).embed.weight for arm, seed in arms]
    assert [torch.equal(tables[1], table) for table in tables] == [False, True, False, True]


def test_an_id_follows_content_not_paths(make_run, backbones, tmp_path):
    import shutil

    copy = shutil.copytree(backbones["bert"], tmp_path / "elsewhere")
    run = make_run()
    assert make_run(backbone=str(copy)).id == run.id == make_run(Arm(hidden_ratio=2)).id
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:-1] + b"x")
    changed = [
        replace(run, backbone=hub.identify(str(copy), 2)),
        replace(run, task=replace(run.task, content="other")),
        replace(run, method=run.method + 1),
        make_run(steps=7),
        make_run(seed=1),
        make_run(layers=1),
    ]
    assert len({run.id, *(each.id for each in changed)}) == 7
