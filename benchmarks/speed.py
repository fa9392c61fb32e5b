"""Time xpe beside Trainer + PEFT, a hand-tuned loop and the hardware's matmul limit. See docs/performance.md."""

import argparse
import ctypes
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import contenders
import pandas as pd
import torch
import transformers
import workloads
from contenders import now

from xpe.model.backbone import layer_parameters
from xpe.model.hardware import Hardware, choose

TRAINER, TUNED, COHORT, LIMIT = "(a) as documented", "(b) tuned by hand", "(c) xpe, cohort of 10", "(d) matmul limit"


def measure(work: workloads.Workload, hardware: Hardware, seconds: float) -> pd.DataFrame:
    """Milliseconds for one run's step and one run's evaluation: medians over rounds in which all take turns."""
    builders: dict[str, Callable[..., contenders.Contender]]
    if work.run.task.kind == "text":
        builders = {
            TRAINER: partial(contenders.trainer, grouped=False),
            "(a) grouped by length": partial(contenders.trainer, grouped=True),
            TUNED: contenders.tuned_peft,
        }
    else:
        builders = {name: partial(contenders.plain_loop, tuned=name == TUNED) for name in (TRAINER, TUNED)}
    builders |= {"(c) xpe, one run": partial(contenders.xpe, runs=1), COHORT: partial(contenders.xpe, runs=10)}
    n, field, table = len(work.steps), {}, {}
    for name, build in builders.items():
        used, started = _reset_peak(hardware), now(hardware)
        field[name] = build(work, hardware)
        field[name].train(n if hardware.gpu else 1)  # a GPU compiles and captures each shape here
        if hardware.gpu:
            field[name].evaluate()
        table[name] = {"warm-up s": now(hardware) - started, "peak GB": _peak(hardware) - used}

    parameters = layer_parameters(_meta_model(work))
    tokens = [(windows[..., 1] + work.run.prompt).sum() for windows in (work.batches, work.dev)]
    rounds: list[dict[str, tuple[float, float]]] = []
    started = now(hardware)
    while not rounds or now(hardware) - started < seconds:
        rate = matmul_rate(work.config.hidden_size, hardware)
        rounds.append({LIMIT: (4 * parameters * tokens[0] / n / rate, 2 * parameters * tokens[1] / rate)})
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
    print(
        f"\n{work.name}: {tokens[0] / n:,.0f} tokens a step, {len(rounds)} rounds, matmul at {rate / 1e9:,.0f} GFLOP/s"
    )
    print(frame.to_string(float_format="{:,.2f}".format, na_rep=""), flush=True)
    return frame


def matmul_rate(width: int, hardware: Hardware) -> float:
    """FLOP/s: the best of a large square product and the two that a feed-forward layer makes."""
    rows, best = 16384 if hardware.gpu else 2048, 0.0
    for k, n in ((rows // 2, rows // 2), (width, 4 * width), (4 * width, width)):
        a, b = (torch.randn(shape, dtype=hardware.dtype, device=hardware.device) for shape in ((rows, k), (k, n)))
        out, count, started = a @ b, 0, now(hardware)
        while now(hardware) - started < 0.3:
            for _ in range(5):
                torch.mm(a, b, out=out)
            count += 5
        best = max(best, 2 * rows * k * n * count / (now(hardware) - started))
    return best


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", choices=("auto", "fp32", "bf16"), default="auto")
    parser.add_argument("--only", choices=("text", "transactions"))
    parser.add_argument("--seconds", type=float, default=45, help="start new rounds for this long, for each workload")
    args = parser.parse_args()
    hardware = choose(args.device, args.precision)
    print(f"{hardware.name}, {hardware.precision}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    if args.only != "text":
        for name in ("SmolLM2", "LFM2-350M"):
            measure(workloads.transactions(hardware.gpu, name), hardware, args.seconds / 3)
    if args.only != "transactions":
        ms = measure(workloads.text(hardware.gpu), hardware, args.seconds)["train ms"]
        ratios = {"vs_trainer": TRAINER, "vs_tuned": TUNED, "share_of_limit": LIMIT}
        summary = {key: round(ms[name] / ms[COHORT], 3) for key, name in ratios.items()}
        about = {"ms_per_run_step": round(ms[COHORT], 2), "device": hardware.name, "precision": hardware.precision}
        print(json.dumps(summary | about))


if __name__ == "__main__":
    main()
