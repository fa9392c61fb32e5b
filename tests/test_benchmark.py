"""The benchmark compares like with like, and runs with no download. Its times are not judged here."""

import json

import pytest
import torch
from conftest import CPU, ROOT
from torch.utils.flop_counter import FlopCounterMode


@pytest.fixture
def speed(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("XPE_DATA_DIR", str(tmp_path))
    import speed

    config, two = speed.workloads._config, {"num_key_value_heads": 2}
    monkeypatch.setattr(speed.workloads, "_config", lambda kind, *_, **more: config(kind, 3, 24, 24, 2, **more | two))
    monkeypatch.setattr(speed.workloads, "VOCABULARY", 50)
    return speed


def backbone_flop(call):
    """The matmuls of the backbone's dense layers, as torch counts them."""
    with FlopCounterMode(display=False) as counter:
        call()
    counts = counter.get_flop_counts()
    stacks = {name.split(".0")[0] for name in counts if ".layer.0" in name or ".layers.0" in name}
    layers = [name for name in counts if name.rpartition(".")[0] in stacks]
    return sum(n for name in layers for op, n in counts[name].items() if str(op) in ("aten.mm", "aten.addmm"))


@pytest.mark.parametrize("testbed", ["text", "transactions"])
def test_every_contender_trains_and_scores_the_rows_that_the_limit_counts(speed, testbed):
    work = speed.workloads.text(False) if testbed == "text" else speed.workloads.transactions(False, "SmolLM2", 3)
    _, scoring_flop = speed.limit_flop(work)
    for name, build in speed.line_up(work, CPU).items():
        contender = build()
        before = [p.detach().clone() for p in contender.trained]
        contender.train(len(work.steps))
        assert not any(torch.equal(a, b) for a, b in zip(before, contender.trained, strict=True)), name
        for p in contender.trained:
            p.requires_grad_(False)  # the counter trips over a view of a parameter
        share = backbone_flop(contender.evaluate) / contender.runs / scoring_flop
        # Padding adds to the work. xpe leaves out some of the last layer's, which a text's readout never sees.
        least = 0.8 if testbed == "text" and "xpe" in name else 1
        assert least <= share < (2 if name == speed.TRAINER else 1.4), name


def test_the_loss_for_a_graph_is_pefts(speed):
    contenders, work = speed.contenders, speed.workloads.text(False)
    model = contenders._peft(work, torch.float32, "sdpa").eval()
    batch = contenders._pad(contenders._rows(work, work.dev[:: len(work.dev) // 4]))
    assert not batch["attention_mask"].all()
    with torch.no_grad():
        for p in model.base_model.parameters():
            p.normal_(std=0.3)  # as they start, the loss hardly depends on the text
        torch.testing.assert_close(contenders.capturable_loss(model, batch), model(**batch).loss)


def test_the_last_line_has_the_ratios_of_the_median_times(speed, monkeypatch, capsys):
    """On a clock that only the contenders move."""
    clock, line_up = [0.0], speed.line_up

    def scripted(name):
        costs = iter({speed.TRAINER: [50, 9, 8, 1], speed.COHORT: [50, 30, 20, 20]}.get(name, [50, 3, 7, 3]))

        def train(n):
            clock[0] += n * next(costs)

        def evaluate():
            clock[0] += 1

        return lambda: speed.contenders.Contender(train, evaluate, [], runs=10 if name == speed.COHORT else 1)

    monkeypatch.setattr(speed, "line_up", lambda *given: {name: scripted(name) for name in line_up(*given)})
    monkeypatch.setattr(speed, "now", lambda _: clock[0])
    monkeypatch.setattr(speed, "matmul_rate", lambda *_: 1.0)
    monkeypatch.setattr(speed, "limit_flop", lambda _: (1.0, 1.0))
    monkeypatch.setattr(speed, "has_compiler", lambda: True)
    monkeypatch.setattr("sys.argv", ["speed.py", "--device", "cpu", "--precision", "fp32", "--seconds", "0"])
    speed.main()
    ratios = {"vs_trainer": 4, "vs_tuned": 1.5, "share_of_limit": 0.5}
    compiled = ratios | {"vs_tuned_compiled": 1.5}
    about = {"ms_per_run_step": 2000, "device": "cpu", "precision": "fp32"}
    assert json.loads(capsys.readouterr().out.splitlines()[-1]) == ratios | about | {"transactions": compiled}
