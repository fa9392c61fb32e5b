"""The commands. Each imports what it needs when it runs, so that `--help` and finished sweeps stay quick."""

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from xpe.errors import UserError, one_line
from xpe.profiles import PROFILES
from xpe.settings import READOUTS

if TYPE_CHECKING:
    from xpe.options import Options
    from xpe.plan import Item


def run(names: Sequence[str], options: "Options") -> int:
    """train what the experiments lack, then write their tables, plots and report"""
    from xpe.catalogue import load_studies, place, register
    from xpe.options import studies_for
    from xpe.plan import plan
    from xpe.report import write_report

    store = options.store
    if options.slurm and not options.dry_run:
        from xpe import slurm
        from xpe.cluster import read_site

        site = read_site()
    if not options.dry_run:
        store.prepare()
    asked = studies_for(names, options)
    saved = load_studies(store)
    items = plan([place(study, saved, store) for study in asked], store)
    _check_precision(items, options)
    todo = [item for item in items if not item.finished(store)]
    if options.dry_run:
        return _dry_run(todo)
    if todo:
        from xpe import hardware, prepare
        from xpe.sweep import sweep
        from xpe.train import Trainer

        chosen = None if options.slurm else hardware.choose(options.device, options.precision)
        prepare.check(item.run for item in todo)
        if chosen:
            print(f"Training {len(todo)} runs on {chosen.name} in {chosen.precision}.", flush=True)
    else:
        print("Nothing to train.")
    studies = [register(study, store) for study in asked]
    if todo:
        if chosen is None:
            slurm.start(studies, options, site)
            return 0
        sweep(studies, Trainer(store, chosen, options.checkpoint_every))
    print(write_report(store, studies))
    if missing := sum(not item.finished(store) for item in plan(studies, store)):
        print(f"xpe: {missing} runs are missing; `xpe status` gives the causes", file=sys.stderr)
    return 1 if missing else 0


def fetch(names: Sequence[str], options: "Options") -> int:
    """download data and models, so that compute nodes can be offline"""
    from xpe import prepare
    from xpe.options import studies_for
    from xpe.plan import plan

    studies = studies_for(names, options)
    prepare.check(item.run for item in plan(studies, options.store))
    for task, backbone in dict.fromkeys((study.setting.task, study.setting.backbone) for study in studies):
        print(f"Ready: {task.name} on {backbone.name}")
    return 0


def status(_: Sequence[str], options: "Options") -> int:
    """count the runs done, running, queued and failed, with each failure's cause and log"""
    from xpe.catalogue import require_studies
    from xpe.status import describe

    print(describe(require_studies(options.store), options.store))
    return 0


def report(_: Sequence[str], options: "Options") -> int:
    """rebuild tables, plots and REPORT.md from finished runs"""
    from xpe.catalogue import require_studies
    from xpe.report import write_report

    require_studies(options.store)
    options.store.prepare()
    print(write_report(options.store))
    return 0


def predict(**given: Any) -> int:
    """write a run's predictions for the rows of a file to standard output, as CSV"""
    from xpe.markup import to_csv
    from xpe.predict import predictions

    sys.stdout.buffer.write(to_csv(predictions(**given)).encode())
    return 0


def export(run_dir: Path, out_dir: Path) -> int:
    """write a text run as a prompt-tuning adapter that stock PEFT loads"""
    from xpe.export import write_adapter

    classes = write_adapter(run_dir, out_dir)
    print(f"Wrote {out_dir}. Load its base model with num_labels={len(classes)}; labels.json names the classes.")
    return 0


def _check_precision(items: Sequence["Item"], options: "Options") -> None:
    """Precision is no part of a run's id, so runs in another one would stand in for those that were asked for."""
    if options.precision == "auto":
        return
    store = options.store
    others = Counter(store.precision(item.run) for item in items)
    del others[None], others[options.precision]
    if others:
        raise UserError(
            f"{others.total()} of these runs in {store.root} were trained in {' or '.join(map(str, others))}. "
            f"For {options.precision}, name another folder with --results; to use them, leave out --precision"
        )


def _dry_run(todo: Sequence["Item"]) -> int:
    from tabulate import tabulate

    from xpe.cost import flop

    runs, cost = Counter(item.label for item in todo), dict.fromkeys((item.label for item in todo), 0.0)
    for item in todo:
        cost[item.label] += flop(item.run) / 1e12
    print(tabulate([(label, runs[label], cost[label]) for label in runs], ["arm", "runs", "TFLOP"], floatfmt=",.2f"))
    print(f"\n{len(todo)} runs to do: about {sum(cost.values()):,.1f} TFLOP in the backbone, without early stops.")
    return 0


SWEEP_COMMANDS = (run, fetch, status, report)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="xpe", description="Which small bridge should feed a frozen language model?", allow_abbrev=False)
    commands = top.add_subparsers(required=True, metavar="{run,fetch,status,report,predict,export}")
    for command in (*SWEEP_COMMANDS, predict, export):
        about = command.__doc__
        sub = commands.add_parser(command.__name__, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(command=command)
        add = sub.add_argument
        if command in SWEEP_COMMANDS:
            _add_sweep_options(sub, command)
        else:
            add("run_dir", type=Path, metavar="RUN_DIR", help="a folder of runs/; REPORT.md names each arm's best")
        if command is export:
            add("out_dir", type=Path, metavar="OUT_DIR", help="a new or empty folder")
            continue
        if command is predict:
            add("file", type=Path, metavar="FILE", help="a table with the task's input columns")
            add("--date-order", choices=("dmy", "mdy", "ymd"), help="if FILE differs from the task file in this")
            add("--time-format", metavar="FORMAT", help="likewise")
            add("--decimal", choices=(".", ","), metavar="MARK", help="likewise")
            add("--encoding", help="likewise")
        add("--device", type=_device, default="auto", help="auto, cpu, cuda or cuda:N. On SLURM, auto asks for a GPU")
        add("--precision", choices=("auto", "fp32", "bf16"), default="auto", help="auto follows the hardware")
    return top


def _add_sweep_options(sub: argparse.ArgumentParser, command: object) -> None:
    sub.set_defaults(experiments=[], dry_run=False)
    add = sub.add_argument
    if command in (run, fetch):
        add("experiments", nargs="*", metavar="EXPERIMENT", help="numbers (02) or script paths; default 01 to 06")
    add("--profile", choices=PROFILES, default="quick", help="the scale (default quick)")
    add("--task", help="cldr, sib200, birmingham or a task file (default: the profile's)")
    add("--backbone", help="a Hugging Face name or a model folder")
    add("--layers", type=int, metavar="N", help="keep the backbone's first N layers")
    add("--readout", choices=READOUTS, help="where a text is read")
    add("--head", choices=("linear", "dense"), help="the readout: one Linear, or XLM-R's classification head")
    add("--seeds", type=int, metavar="N", help="seeds for each arm")
    add("--steps", type=int, metavar="N", help="training steps for each run")
    add("--checkpoint-every", type=float, default=120.0, metavar="SECONDS", help="default 120")
    add("--results", type=Path, default=Path("results"), metavar="DIR", help="default results")
    if command is run:
        add("--dry-run", action="store_true", help="list the runs to do and their cost, and train nothing")
    add("--slurm", action="store_true", help="submit the sweep to SLURM and return")


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", text):
        raise argparse.ArgumentTypeError(f"must be auto, cpu, cuda or cuda:N, not {text!r}")
    return text


def main(argv: Sequence[str] | None = None) -> NoReturn:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # or the Hub is asked even when all is cached
    try:
        parsed, rest = parser().parse_known_args(argv)  # argparse leaves over the experiments that follow an option
        given = vars(parsed)
        command = given.pop("command")
        if unknown := [word for word in rest if word.startswith("-") or command not in (run, fetch)]:
            raise UserError(f"unknown option {unknown[0]}; see xpe {command.__name__} --help")
        if command not in SWEEP_COMMANDS:
            sys.exit(command(**given))
        from xpe.options import Options

        names = given.pop("experiments") + rest or os.environ.get("XPE_EXPERIMENTS", "01 02 03 04 05 06").split()
        sys.exit(command(names, Options(**given)))
    except UserError as error:
        print(f"xpe: {one_line(error)}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("xpe: interrupted; the same command resumes from the last checkpoint", file=sys.stderr)
        sys.exit(130)
