"""What the benchmark trains: real models' shapes with random weights, so that nothing is downloaded."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import transformers
from huggingface_hub import try_to_load_from_cache

from xpe import PAPER_METHODS, Arm
from xpe.data.cache import data_dir
from xpe.data.encode import Data, encode_events, encode_texts
from xpe.data.fitted import fit_events
from xpe.data.order import assign_splits
from xpe.data.tables import Events, Texts
from xpe.data.windows import scoring_windows, training_windows
from xpe.model import hub
from xpe.model.loading import load_tokenizer
from xpe.profiles import MINILM, PAPER_EVENTS, PAPER_RATE, PAPER_TEXT
from xpe.settings import Pretrained, Run, Task

VOCABULARY = 8000  # a lookup costs the same in any table


@dataclass(frozen=True)
class Workload:
    name: str
    config: Any
    run: Run
    data: Data
    steps: np.ndarray  # the steps to time: batches spread evenly over an epoch's lengths
    batches: np.ndarray  # their windows, (steps, rows, 3)
    dev: np.ndarray  # the windows to score, (rows, 3)


def text(gpu: bool) -> Workload:
    """The paper's recipe, with the backbone's dropout on."""
    if gpu:
        name, config = "XLM-R large", _config(transformers.XLMRobertaConfig, 24, 1024, 4096, 16)
    else:
        name, config = "MiniLM", _config(transformers.BertConfig, 12, 384, 1536, 12)
    recipe = replace(PAPER_TEXT.recipe, steps=200, backbone_dropout=True)
    rows, data = _texts(recipe.length)
    run = Run(PAPER_METHODS["XPE"], Task(rows, "text", ""), Pretrained(name, "", 0), recipe, 0, PAPER_RATE)
    return _workload(f"text, {name}, {rows}", config, run, replace(data, codes=data.codes % VOCABULARY), gpu)


def transactions(gpu: bool, name: str, layers: int) -> Workload:
    """The recipe of the small and paper profiles."""
    if name == "SmolLM2":
        config = _config(transformers.LlamaConfig, layers, 576, 1536, 9, num_key_value_heads=3)
    else:
        attention = [i for i in (2, 5, 8, 10, 12, 14) if i < layers]
        config = _config(
            transformers.Lfm2Config, layers, 1024, 6656, 16, num_key_value_heads=8, full_attn_idxs=attention
        )
    run = Run(Arm(), Task("random", "transactions", ""), Pretrained(name, "", 0), PAPER_EVENTS.recipe, 0, 1e-4)
    table = random_events(50_000)
    data = encode_events(table, fit_events(table))
    return _workload(f"transactions, {name}, {config.num_hidden_layers} layers", config, run, data, gpu)


def random_events(n: int) -> Events:
    rng = np.random.default_rng(0)
    cards = np.sort((rng.random(n) ** 3 * n / 120).astype(int)).astype(str).tolist()
    frame = pd.DataFrame({"entity": cards, "time": pd.date_range("2020", periods=n, freq="min")})
    for field, values in {"category": 40, "merchant": 2000}.items():
        frame[field] = rng.integers(values, size=n).astype(str)
    frame = frame.assign(amount=rng.lognormal(3, 1, n), split=frame["entity"].map(assign_splits(list(set(cards)))))
    return Events(frame, ("category", "merchant"), ("amount",), "category", 32)


def _config(kind: Any, layers: int, width: int, inner: int, heads: int, **more: Any) -> Any:
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner, "vocab_size": VOCABULARY}
    return kind(num_attention_heads=heads, use_cache=False, **sizes, **more)


def _texts(length: int) -> tuple[str, Data]:
    """SIB-200's joshi5 rows if they and the tokenizer are at hand, and else random rows of their mean length."""
    if (data_dir() / "sib200").exists() and isinstance(try_to_load_from_cache(MINILM, "tokenizer.json"), str):
        from xpe.data.builtin import sib200

        table = sib200.load()
        groups = {"source": table.sources["joshi5"]}
        return "joshi5 rows", encode_texts(table, groups, load_tokenizer(hub.identify(MINILM)), length)
    rng, n = np.random.default_rng(0), 7000
    texts = ["x" * int(size) for size in rng.lognormal(3.52, 0.36, n)]
    frame = pd.DataFrame({"label": rng.integers(7, size=n), "text": texts})
    frame = frame.assign(language="x", unit=frame.index, split=rng.choice(["train", "dev"], n, p=[0.85, 0.15]))

    def tokenizer(texts: list[str], **_: Any) -> dict[str, Any]:
        return {"input_ids": [rng.integers(5, VOCABULARY, min(len(text), length)) for text in texts]}

    return "random rows", encode_texts(Texts(frame, {}, {}), {"source": ["x"]}, tokenizer, length)


def _workload(name: str, config: Any, run: Run, data: Data, gpu: bool) -> Workload:
    recipe, n = run.recipe, 40 if gpu else 4
    windows, epoch = training_windows(data.sequences["train"], recipe, run.seed)
    by_size = np.argsort(windows[:epoch, :, 1].sum(axis=1))
    steps = by_size[((np.arange(n) + 0.5) * len(by_size) / n).astype(int)]
    dev = np.random.default_rng(0).permutation(data.sequences["dev"])
    if not gpu:
        dev = np.minimum(dev, [len(data.labels), 4 * recipe.length, 0])
        dev = dev[dev[:, 1].cumsum() <= (4000 if run.task.kind == "text" else 600)]
    data = replace(data, sequences=data.sequences | {"dev": dev})
    return Workload(name, config, run, data, steps, windows[steps], scoring_windows(dev, recipe))
