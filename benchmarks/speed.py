"""Time xpe beside Trainer + PEFT, a hand-tuned loop and the hardware's matmul limit. See docs/performance.md."""

import argparse
import ctypes
import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import contenders
import pandas as pd
import torch
import transformers
import workloads

from xpe.model.backbone import layer_parameters
from xpe.model.hardware import Hardware, choose, has_compiler, matmul_rate, now
from xpe.settings import PRECISION_CHOICES

TRAINER, TUNED, COMPILED = "(a) as documented", "(b) tuned by hand", "(b) tuned and compiled"
GRAPHED, COHORT, LIMIT = "(b) tuned, with graphs", "(c) xpe, cohort of 10", "(d) matmul limit"
ROUNDS = 3  # at least


def line_up(work: workloads.Workload, hardware: Hardware) -> dict[str, Callable[[], contenders.Contender]]:
    """A GPU always compiles. A CPU does in a long sweep of transactions, which the cohort stands for."""
    plain = replace(hardware, compiled=hardware.gpu)
    tuned: Callable[..., contenders.Contender]
    if work.run.task.kind == "text":
        tuned, hardware = partial(contenders.tuned_peft, work), plain
        builders = {
            TRAINER: partial(contenders.trainer, work, plain, grouped=False),
            "(a) grouped by length": partial(contenders.trainer, work, plain, grouped=True),
        }
    else:
        tuned = partial(contenders.plain_loop, work, tuned=True)
        builders = {TRAINER: partial(contenders.plain_loop, work, plain, tuned=False)}
    builders[TUNED] = partial(tuned, plain)
    if hardware != plain:
        builders[COMPILED] = partial(tuned, hardware)
    if hardware.gpu:
        builders[GRAPHED] = partial(tuned, hardware, graphed=True)
    builders["(c) xpe, one run"] = partial(contenders.xpe, work, plain, runs=1)
    builders[COHORT] = partial(contenders.xpe, work, hardware, runs=10)
    return dict(builders)


def limit_flop(work: workloads.Workload) -> tuple[float, float]:
    """The dense layers' matmuls for the real tokens: of a step, forward and back to the inputs, and of the scoring."""
    parameters = layer_parameters(_meta_model(work))
    trained, scored = ((windows[..., 1] + work.run.prompt).sum() for windows in (work.batches, work.dev))
    return 4 * parameters * trained / len(work.steps), 2 * parameters * scored


def measure(work: workloads.Workload, hardware: Hardware, seconds: float) -> pd.DataFrame:
    """Milliseconds for one run's step and one run's evaluation: medians over rounds in which all take turns."""
    torch._dynamo.reset()
    n, field, table = len(work.steps), {}, {}
    for name, build in line_up(work, hardware).items():
        used, started = _reset_peak(hardware), now(hardware)
        field[name] = build()
        field[name].train(n)  # each shape is compiled or captured here
        field[name].evaluate()
        table[name] = {"warm-up s": now(hardware) - started, "peak GB": _peak(hardware) - used}

    step_flop, scoring_flop = limit_flop(work)
    rounds: list[dict[str, tuple[float, float]]] = []
    started = now(hardware)
    while len(rounds) < ROUNDS or now(hardware) - started < seconds:
        rate = matmul_rate(work.config.hidden_size, hardware)
        rounds.append({LIMIT: (step_flop / rate, scoring_flop / rate)})
        for name, each in field.items():
            t0 = now(hardware)
            own = each.train(n)
            t1 = now(hardware)
            each.evaluate()
            rounds[-1][name] = (own or t1 - t0) / n / each.runs, (now(hardware) - t1) / each.runs
    times = {name: [1000 * median(each[name][i] for each in rounds) for i in (0, 1)] for name in [*field, LIMIT]}
    frame = pd.DataFrame.from_dict(times, orient="index", columns=["train ms", "eval ms"])
    frame.insert(1, "train share", frame["train ms"][LIMIT] / frame["train ms"])
    frame["eval share"] = frame["eval ms"][LIMIT] / frame["eval ms"]
    frame = frame.join(pd.DataFrame.from_dict(table, orient="index"))
    print(f"\n{work.name}: {len(rounds)} rounds, matmul at {rate / 1e9:,.0f} GFLOP/s")
    print(frame.to_string(float_format="{:,.2f}".format, na_rep=""), flush=True)
    return frame


def _meta_model(work: workloads.Workload) -> torch.nn.Module:
    with torch.device("meta"):
        return transformers.AutoModel.from_config(work.config)


def _reset_peak(hardware: Hardware) -> float:
    if hardware.gpu:
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    return _peak(hardware)


def _peak(hardware: Hardware) -> float:
    if hardware.gpu:
        return torch.cuda.max_memory_allocated() / 1e9
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def ratios(frame: pd.DataFrame) -> dict[str, float]:
    """The cohort's training step against each peer's."""
    ms = frame["train ms"]
    peers = {
        "vs_trainer": TRAINER,
        "vs_tuned": TUNED,
        "vs_tuned_compiled": COMPILED,
        "vs_tuned_graphed": GRAPHED,
        "share_of_limit": LIMIT,
    }
    return {key: round(ms[name] / ms[COHORT], 3) for key, name in peers.items() if name in ms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", choices=PRECISION_CHOICES, default="auto")
    parser.add_argument("--only", choices=("text", "transactions"))
    parser.add_argument("--seconds", type=float, default=15, help=f"after {ROUNDS} rounds, start more for this long")
    parser.add_argument("--paper-shapes", action="store_true", help="of transactions, time LFM2-350M's shape alone")
    args = parser.parse_args()
    hardware = choose(args.device, args.precision, compiled=has_compiler())
    if hardware.widens:
        parser.error("this CPU has no bf16 instructions, so the other contenders would time torch's slow stand-in")
    print(f"{hardware.name}, {hardware.precision}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    summary: dict[str, Any] = {}
    if args.only != "text":
        shapes = [("SmolLM2", 4), ("SmolLM2", 30), ("LFM2-350M", 16 if hardware.gpu else 4)]
        shapes = shapes[-1:] if args.paper_shapes else shapes
        frames = [measure(workloads.transactions(hardware.gpu, *shape), hardware, args.seconds) for shape in shapes]
        summary["transactions"] = ratios(frames[0])
    if args.only != "transactions":
        frame = measure(workloads.text(hardware.gpu), hardware, args.seconds)
        summary = ratios(frame) | {"ms_per_run_step": round(frame["train ms"][COHORT], 2)} | summary
    print(json.dumps(summary | {"device": hardware.name, "precision": hardware.precision}))


if __name__ == "__main__":
    main()
