"""Tiny random backbones in folders, and a small invented table in the place of Birmingham's."""

import gc
import http.server
import os
import re
import shutil
import string
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hurried.blank_figures import draw_nothing
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from xpe import BASELINE
from xpe.cli import main, parser
from xpe.data import tasks
from xpe.data.builtin import birmingham, sib200
from xpe.data.order import assign_splits
from xpe.data.tables import Events
from xpe.launch.options import Options
from xpe.model import hub
from xpe.model.hardware import choose
from xpe.profiles import QUICK_EVENTS, QUICK_TEXT
from xpe.runs.store import Store
from xpe.settings import Run
from xpe.training.cohort import Cohort
from xpe.training.inputs import backbone_for, data_for
from xpe.training.loop import Trainer

ROOT = Path(__file__).parents[1]
HURRIED = ROOT / "tests" / "hurried" / "sitecustomize.py"
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "vocab_size": 64}
SIZES["initializer_range"] = 0.1  # large enough for positions to affect each other clearly
CONFIGS = {
    "bert": transformers.BertConfig(**SIZES, max_position_embeddings=64, pad_token_id=0),  # its pad id is its <s>
    "xlmr": transformers.XLMRobertaConfig(**SIZES, max_position_embeddings=34),
    "llama": transformers.LlamaConfig(**SIZES, num_key_value_heads=2, pad_token_id=2, eos_token_id=2),
    "lfm2": transformers.Lfm2Config(**SIZES, num_key_value_heads=2, full_attn_idxs=[1], block_multiple_of=8),
    "gpt2": transformers.GPT2Config(n_embd=32, n_layer=3, n_head=4, vocab_size=64),
    "gemma": transformers.GemmaConfig(**SIZES, num_key_value_heads=2, head_dim=8),  # scales its embeddings
    "distilbert": transformers.DistilBertConfig(dim=32, hidden_dim=64, n_layers=3, n_heads=4, vocab_size=64),
    "electra": transformers.ElectraConfig(**SIZES, embedding_size=16),  # reads narrower vectors than it writes
}
FEW = ["--languages", "ru,ba"]  # of cldr's targets, since scoring them all takes half of a tiny sweep
CPU = choose("cpu", "fp32")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def pytest_collection_modifyitems(items):
    """Each worker starts with some of the cluster's tests, which are long and would otherwise end the run alone."""
    if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
        slow = [item for item in items if item.path.name == "test_slurm.py"]
        rest = [item for item in items if item not in slow]
        shares = zip(np.array_split(np.array(slow), workers), np.array_split(np.array(rest), workers), strict=True)
        items[:] = [item for share in shares for part in share for item in part]


@pytest.fixture(scope="session", autouse=True)
def libraries_left_out_of_collections():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def own_data_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XPE_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """name → folder. The tokenizer reads letters."""
    vocabulary = {token: i for i, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", *string.ascii_lowercase])}
    letters = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", fuse_unk=True))
    letters.pre_tokenizer = pre_tokenizers.Whitespace()
    letters.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    folders = {}
    for name, config in CONFIGS.items():
        folders[name] = folder = str(tmp_path_factory.mktemp(name))
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)
    return folders


def invent_events(cards=60, seed=0):
    """Each card mostly buys in a category of its own, so history helps."""
    rng = np.random.default_rng(seed)
    frames = []
    for card in range(cards):
        n = 1 + int(rng.exponential(35))
        category = np.where(rng.random(n) < 0.6, rng.integers(6), rng.integers(6, size=n))
        columns = {
            "entity": f"{card:05}",
            "time": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(4, size=n).cumsum(), "D"),
            "category": [f"C{c}" for c in category],
            "merchant": [f"M{m}" for m in rng.integers(20, size=n)],
            "amount": rng.standard_cauchy(n) * 50,
        }
        frames.append(pd.DataFrame(columns))
    frame = pd.concat(frames, ignore_index=True)
    frame["split"] = frame["entity"].map(assign_splits(frame["entity"].unique()))
    return Events(frame, ("category", "merchant"), ("amount",), "category", 5)


@pytest.fixture
def fresh_tasks():
    tasks._load.cache_clear()
    yield
    tasks._load.cache_clear()


@pytest.fixture
def events(monkeypatch, fresh_tasks):
    table = invent_events()
    monkeypatch.setattr(birmingham, "load", lambda: table)
    return table


@pytest.fixture(scope="session")
def invented_sib200(own_data_folder):
    """SIB-200's files with a few invented rows, read by the real code."""
    from xpe.data.cache import data_dir

    for code in sib200.members("all"):
        (folder := data_dir() / "sib200" / "data" / code).mkdir(parents=True)
        for split, first in {"train": 0, "dev": 10, "test": 20}.items():
            texts = ['"said ""no"" twice"', "nan", f"{code} sport", "a tune"]
            rows = [f"{first + i:03}\t{'ab'[i % 2]}\t{text}\n" for i, text in enumerate(texts)]
            (folder / f"{split}.tsv").write_text("index_id\tcategory\ttext\n" + "".join(rows))
    return data_dir() / "sib200"


@pytest.fixture
def make_run(backbones):
    def make(arm=BASELINE, backbone="bert", task="cldr", seed=0, lr=1e-3, layers=2, **recipe):
        preset = QUICK_EVENTS if task == "birmingham" else QUICK_TEXT
        spec = hub.identify(backbones.get(backbone, backbone), layers)
        recipe = replace(preset.recipe, **{"steps": 6, "batch": 8, "evaluations": 2} | recipe)
        return Run(arm, tasks.identify(task), spec, recipe, seed, lr)

    return make


def cohort_of(*runs, hardware=CPU):
    return Cohort(runs, backbone_for(runs[0], hardware), data_for(runs[0]))


@contextmanager
def interrupted_at(last, pause=0.0):
    """Within it, a sweep gets Ctrl-C at that step. Each step before it takes `pause` seconds longer."""
    step = Cohort.step

    def stopped(self, number, learners):
        if number == last:
            raise KeyboardInterrupt
        time.sleep(pause)
        return step(self, number, learners)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cohort, "step", stopped)
        yield


def train(folder, *runs, **options):
    store = Store(folder)
    Trainer(store, CPU, **options).train(runs)
    return store


@pytest.fixture
def undrawn(request, monkeypatch):
    """Drawing takes most of a tiny sweep's time, so plots are empty files, unless the test is marked `drawn`."""
    if not request.node.get_closest_marker("drawn"):
        monkeypatch.setattr("xpe.report.figures.draw", draw_nothing)
        monkeypatch.setenv("PYTHONPATH", str(HURRIED.parent), prepend=os.pathsep)


@pytest.fixture
def xpe(capsys, tmp_path, undrawn):
    """Call the command in this process, on the test's own results folder. Returns status, output and errors."""

    def call(*words):
        own = words[0] in ("predict", "export", "score") or "--results" in words
        results = [] if own else ["--results", tmp_path / "results"]
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, [words[0], *results, *words[1:]])))
        return (stopped.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def serve():
    servers = []

    def start(handler):
        servers.append(server := http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()


def sweep_of(backbone, steps, seeds=2):
    """The options of a sweep that takes seconds. In fp32, its tables do not depend on how runs are grouped."""
    return ["--backbone", backbone, "--seeds", str(seeds), "--steps", str(steps), "--precision", "fp32"]


def options_of(*words):
    given = vars(parser().parse_args(["run", *map(str, words)]))
    return Options(**{key: value for key, value in given.items() if key not in ("command", "experiments", "flags")})


def tables(results, profile="quick"):
    return {path.name: path.read_text() for path in sorted((results / profile / "tables").iterdir())}


needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")


def typeset(folder, scratch):
    """Compile a folder's tables in a two-column article. Returns LaTeX's complaints about those that do not fit."""
    inputs = "".join(rf"\input{{{path.name}}}\clearpage" for path in sorted(folder.glob("*.tex")))
    page = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\textwidth=6.3in\textheight=9in"
    (scratch / "paper.tex").write_text(rf"{page}\begin{{document}}{inputs}\end{{document}}")
    environment = os.environ | {"TEXINPUTS": f"{folder}:"}
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=scratch, env=environment, input=b"", check=True)
    return re.findall("Overfull .hbox.*|Float too large.*", (scratch / "paper.log").read_text("latin-1"))
