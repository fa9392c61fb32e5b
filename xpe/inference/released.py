"""Score an adapter of the Cross-Prompt Encoder's authors with our own evaluation, to check that evaluation."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import safetensors.torch
import torch
from huggingface_hub import snapshot_download
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from xpe.bridges import gen_mlp_head
from xpe.data import tasks
from xpe.data.languages import with_languages
from xpe.errors import UserError, explained, names
from xpe.model import hub
from xpe.model.assembly import build_learner
from xpe.model.hardware import choose
from xpe.profiles import PAPER_RATE, PAPER_TEXT
from xpe.settings import Arm, Run
from xpe.training.inputs import backbone_for, data_for
from xpe.training.passes import Passes
from xpe.training.scores import Predictions, summarise

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"


def score_adapter(
    adapter: str,
    revision: str | None = None,
    task: str = "sib200",
    backbone: str | None = None,
    languages: str | Sequence[str] = "all",
    device: str = "auto",
    precision: str = "auto",
) -> pd.DataFrame:
    """Test accuracy and macro-F1 on each group of languages."""
    with explained(f"cannot read the adapter {adapter}"):
        folder = Path(adapter).expanduser()
        if not folder.is_dir():
            folder = Path(snapshot_download(adapter, revision=revision, allow_patterns=[WEIGHTS, CONFIG]))
        config, tensors = json.loads((folder / CONFIG).read_bytes()), safetensors.torch.load_file(folder / WEIGHTS)
        prompt = _prompt(tensors)
        readout = {
            f"{i}.{key}": x for i, name in ((1, "dense"), (4, "out_proj")) for key, x in _part(tensors, name).items()
        }
        spec = hub.identify(backbone or config["base_model_name_or_path"])
    found = tasks.identify(task)
    if found.kind != "text":
        raise UserError(f"{task} is not a text task")
    found = with_languages(found, names("--languages", languages, ","))
    run = Run(Arm(ratio=0), found, spec, replace(PAPER_TEXT.recipe, prompt=len(prompt)), 0, PAPER_RATE)
    data, frozen = data_for(run), backbone_for(run, choose(device, precision))
    learner = build_learner(run, data.fitted, frozen.width, frozen.out_width)
    with explained(f"the adapter {adapter} does not fit {spec.name} and {found.name}"):
        learner.source.load_state_dict({"soft": prompt})
        learner.readout.load_state_dict(readout)
    passes, learner = Passes(run, frozen, data), learner.to(frozen.hardware.device)

    # An adapter does not name its classes, so the source languages' dev split shows which output is which.
    dev = passes.predict(learner, "dev")
    classes = range(len(data.fitted.classes))
    agreement = pd.crosstab(data.labels[dev.positions], dev.log_p.argmax(axis=1)).reindex(classes, columns=classes)
    order = linear_sum_assignment(agreement.fillna(0), maximize=True)[1]
    print(
        f"Its outputs, as matched on dev: {', '.join(data.fitted.names[i] for i in order.argsort())}.", file=sys.stderr
    )
    test = passes.predict(learner, "test")
    scores = summarise(data, Predictions(test.positions, test.log_p[:, order]))[0]["test"]
    return pd.DataFrame.from_dict(scores, orient="index")[["accuracy", "macro_f1"]].rename_axis("group").reset_index()


def _part(tensors: dict[str, Tensor], module: str) -> dict[str, Tensor]:
    """A module's own state, whatever PEFT has put before its name."""
    return {
        f".{key}".partition(f".{module}.")[2]: x.float() for key, x in tensors.items() if f".{module}." in f".{key}"
    }


@torch.no_grad()
def _prompt(tensors: dict[str, Tensor]) -> Tensor:
    """The plain tokens, then the encoded ones: (tokens, width)."""
    plain, table = (_part(tensors, name).get("weight") for name in ("embedding", "xpe_embedding"))
    head = _part(tensors, "xpe_head")
    if head and table is None:  # older files keep the table in the plain tokens' place
        plain, table = None, plain
    parts = [] if plain is None else [plain]
    if head and table is not None:
        if "0.weight" not in head:
            raise UserError("its head is not the MLP of the released adapters")
        layers = len(head) // 2 - 1
        bridge = gen_mlp_head(table.shape[1], len(head["0.bias"]), len(head[f"{3 * layers}.bias"]), layers).eval()
        bridge.load_state_dict(head)
        parts.append(bridge(table))
    if not parts:
        raise UserError("it has neither embedding.weight nor xpe_embedding.weight")
    return torch.cat(parts)
