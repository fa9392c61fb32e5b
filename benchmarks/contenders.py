"""The ways of training that the benchmark compares. All get the same rows, optimiser and model shape."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import peft
import torch
import transformers
from torch import Tensor, nn
from workloads import Workload

from xpe.model import attention, speedups
from xpe.model.assembly import HIDDEN, build_learner
from xpe.model.backbone import Backbone
from xpe.model.hardware import Hardware, now
from xpe.model.loading import attention_kernel
from xpe.training.cohort import Cohort
from xpe.training.graphs import Graphs


@dataclass(frozen=True)
class Contender:
    train: Callable[[int], float | None]  # the workload's first n steps; it may time itself, to leave out its set-up
    evaluate: Callable[[], object]
    trained: list[nn.Parameter]
    runs: int = 1


def xpe(work: Workload, hardware: Hardware, runs: int) -> Contender:
    """`Cohort.step` and `Passes.predict`, which are what `xpe run` spends its time in, at a search's three rates."""
    dropout = work.run.recipe.backbone_dropout
    model = _model(transformers.AutoModel, work, hardware.dtype, attention_kernel(hardware, dropout))
    backbone = Backbone(model, hardware, dropout=dropout, first_only=work.run.read_at == "first")
    cohort = Cohort([replace(work.run, lr=work.run.lr / 3 ** (i % 3)) for i in range(runs)], backbone, work.data)

    def train(n: int) -> None:
        for step in work.steps[:n]:
            cohort.step(int(step), cohort.learners)

    def evaluate() -> object:
        return [cohort.passes.predict(learner, "dev") for learner in cohort.learners]

    return Contender(train, evaluate, [p for learner in cohort.learners for p in _trained(learner)], runs)


def trainer(work: Workload, hardware: Hardware, grouped: bool) -> Contender:
    """`transformers.Trainer` on PEFT's prompt encoder.

    Grouped, it gets its rows in the order that grouping a whole training set gives; left to group these few rows
    itself, it would pad more.
    """
    rows, dev = _rows(work, work.batches.reshape(-1, 3)), _rows(work, work.dev)
    stamps: list[float] = []

    class Clock(transformers.TrainerCallback):
        def on_epoch_begin(self, *_: Any, **__: Any) -> None:
            stamps.append(now(hardware))

        on_epoch_end = on_epoch_begin

    folder = tempfile.TemporaryDirectory()
    stock = transformers.Trainer(
        _peft(work, torch.float32, None),
        transformers.TrainingArguments(
            folder.name,
            per_device_train_batch_size=work.run.recipe.batch,
            per_device_eval_batch_size=work.run.recipe.batch,
            learning_rate=work.run.lr,
            weight_decay=work.run.recipe.weight_decay,
            optim="adafactor",
            bf16=hardware.precision == "bf16",
            use_cpu=not hardware.gpu,
            train_sampling_strategy="sequential" if grouped else "random",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        ),
        data_collator=_pad,
        train_dataset=rows,
        callbacks=[Clock()],
    )
    stock.remove_callback(transformers.PrinterCallback)

    def train(n: int) -> float:
        stock.args.output_dir, stock.args.max_steps = folder.name, n
        stock.train()
        return stamps[-1] - stamps[-2]

    order = np.arange(len(dev)) if grouped else np.random.default_rng(0).permutation(len(dev))
    return Contender(train, lambda: stock.predict([dev[i] for i in order]), _trained(stock.model))


def tuned_peft(work: Workload, hardware: Hardware, graphed: bool = False) -> Contender:
    """PEFT by hand: the backbone in the device's best precision, sorted batches already on the device."""
    kernel = attention.FUSED if graphed else attention_kernel(hardware, dropout=True)
    model = _peft(work, hardware.dtype, kernel).to(hardware.device)
    trained = _trained(model)
    for p in trained:
        p.data = p.data.float()
    optimiser = transformers.Adafactor(
        trained, work.run.lr, weight_decay=work.run.recipe.weight_decay, relative_step=False, scale_parameter=False
    )

    def collate(windows: np.ndarray) -> dict[str, Tensor]:
        return {name: x.to(hardware.device) for name, x in _pad(_rows(work, windows)).items()}

    if hardware.compiled:
        speedups.compile_layers(model.base_model, lambda: None)
    loss = partial(capturable_loss, model) if graphed else lambda batch: model(**batch).loss
    return _loop(work, hardware, model, optimiser, collate, loss, graphed)


def capturable_loss(model: Any, batch: dict[str, Tensor]) -> Tensor:
    """PEFT's own pass copies from the host, which a graph cannot hold, so for a graph the prompt is put in by hand."""
    tokens, encoder = model.word_embeddings(batch["input_ids"]), model.prompt_encoder["default"]
    prompt = encoder(torch.arange(encoder.total_virtual_tokens, device=tokens.device)).to(tokens.dtype)
    vectors = torch.cat([prompt.expand(len(tokens), -1, -1), tokens], dim=1)
    mask = nn.functional.pad(batch["attention_mask"].bool(), (len(prompt), 0), value=True)[:, None, None, :]
    return model.base_model(inputs_embeds=vectors, attention_mask=mask, labels=batch["labels"]).loss


def plain_loop(work: Workload, hardware: Hardware, tuned: bool, graphed: bool = False) -> Contender:
    """Transactions in plain PyTorch: under autocast or, tuned, with the backbone in the device's best precision."""
    kernel = attention.FUSED if graphed else attention_kernel(hardware, dropout=False)
    options = (hardware.dtype, kernel) if tuned else (torch.float32, None)
    backbone = _model(transformers.AutoModel, work, *options).requires_grad_(False).to(hardware.device)
    width = work.config.hidden_size
    learner = build_learner(work.run, work.data.fitted, width, width).to(hardware.device)
    optimiser = torch.optim.AdamW(learner.parameters(), work.run.lr, fused=tuned or None)

    def collate(windows: np.ndarray) -> list[Tensor]:
        return [
            nn.utils.rnn.pad_sequence([torch.tensor(x[i : i + n]) for i, n, _ in windows], True, pad).to(
                hardware.device
            )
            for x, pad in ((work.data.codes, 0), (work.data.numbers, 0), (work.data.labels, -100))
        ]

    def loss(batch: list[Tensor]) -> Tensor:
        hidden = backbone(inputs_embeds=learner(*batch[:2]).to(backbone.dtype)).last_hidden_state
        return nn.functional.cross_entropy(learner.readout(hidden).flatten(0, 1), batch[2].flatten())

    if hardware.compiled and tuned:
        speedups.compile_layers(backbone, lambda: None)
    return _loop(work, hardware, learner, optimiser, collate, loss, graphed)


def _loop(
    work: Workload,
    hardware: Hardware,
    model: nn.Module,
    optimiser: Any,
    collate: Callable,
    loss: Callable,
    graphed: bool,
) -> Contender:
    rows = 256 if hardware.gpu else 32
    batches = [collate(windows) for windows in work.batches]
    dev = [collate(work.dev[i : i + rows]) for i in range(0, len(work.dev), rows)]
    trained = _trained(model)

    def backward(step: int) -> Tensor:
        with hardware.autocast():
            value = loss(batches[step])
        value.backward()
        return nn.utils.clip_grad_norm_(trained, work.run.recipe.clip)

    gradients = _replayed(backward, trained, hardware) if graphed else backward

    def train(n: int) -> None:
        model.train()
        for step in range(n):
            gradients(step)
            optimiser.step()
            optimiser.zero_grad()

    @torch.no_grad()
    def evaluate() -> float:
        model.eval()
        with hardware.autocast():
            return torch.stack([loss(batch) for batch in dev]).mean().item()

    return Contender(train, evaluate, trained)


def _replayed(
    backward: Callable[[int], Tensor], trained: list[nn.Parameter], hardware: Hardware
) -> Callable[[int], Tensor]:
    """A graph for each timed batch. It pads no further and copies no input, which flatters the loop a little."""
    graphs = Graphs(lambda _windows, _weight, step, _rewind: backward(step), trained, hardware)
    nothing = torch.empty(0, device=hardware.device)

    def replay(step: int) -> Tensor:
        if (result := graphs.replay(nothing, nothing, step, ())) is None:
            raise RuntimeError("the tuned loop could not be captured")
        return result

    return replay


def _trained(model: nn.Module) -> list[nn.Parameter]:
    return [p for p in model.parameters() if p.requires_grad]


def _model(auto: Any, work: Workload, dtype: torch.dtype, kernel: str | None) -> Any:
    config = copy.deepcopy(work.config)
    config.num_labels = len(work.data.fitted.classes)
    return auto.from_config(config, dtype=dtype, attn_implementation=kernel)


def _peft(work: Workload, dtype: torch.dtype, kernel: str | None) -> Any:
    prompt = peft.PromptEncoderConfig(
        task_type="SEQ_CLS", num_virtual_tokens=work.run.prompt, encoder_hidden_size=HIDDEN
    )
    return peft.get_peft_model(_model(transformers.AutoModelForSequenceClassification, work, dtype, kernel), prompt)


def _rows(work: Workload, windows: np.ndarray) -> list[dict[str, Any]]:
    data = work.data
    return [{"input_ids": torch.tensor(data.codes[i : i + n, 0]), "labels": data.labels[i]} for i, n, _ in windows]


def _pad(rows: list[dict[str, Any]]) -> dict[str, Tensor]:
    ids = [row["input_ids"] for row in rows]
    return {
        "input_ids": nn.utils.rnn.pad_sequence(ids, batch_first=True),
        "attention_mask": nn.utils.rnn.pad_sequence([torch.ones_like(row) for row in ids], batch_first=True),
        "labels": torch.tensor([row["labels"] for row in rows]),
    }
