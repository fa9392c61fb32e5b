"""A text run as a PEFT prompt-tuning adapter. A trained bridge gives one fixed prompt, so the bridge can go."""

from pathlib import Path

import safetensors.torch
import torch

from xpe.errors import UserError, explained
from xpe.files import write, write_json
from xpe.model import hub
from xpe.model.loading import whole_config
from xpe.model.weights import unpack
from xpe.settings import Run

DENSE_HEADS = ("xlm-roberta", "roberta", "camembert")  # their classifier is dense, tanh and output, on position 0
XLMR = "--backbone FacebookAI/xlm-roberta-base --layers 12"


def write_adapter(run_dir: Path, out_dir: Path) -> list[str]:
    """Returns the classes' names, in the order of the logits."""
    learner, fitted = unpack(run_dir)
    run = learner.run
    hub.check_unchanged(run.backbone)
    config = whole_config(run.backbone)
    _check(run, config.model_type, config.num_hidden_layers)
    with torch.no_grad():
        tensors = {"prompt_embeddings": learner.source()[0].clone()}
    linears = [module for module in learner.readout.children() if isinstance(module, torch.nn.Linear)]
    for name, linear in zip(("dense", "out_proj"), linears, strict=True):
        tensors |= linear.state_dict(prefix=f"base_model.classifier.{name}.")
    adapter = {
        "peft_type": "PROMPT_TUNING",
        "task_type": "SEQ_CLS",
        "base_model_name_or_path": run.backbone.name,
        "revision": None if Path(run.backbone.name).is_absolute() else run.backbone.revision,
        "inference_mode": True,
        "modules_to_save": ["classifier"],
        "num_virtual_tokens": run.prompt,
        "token_dim": config.hidden_size,
        "num_transformer_submodules": 1,
        "num_attention_heads": config.num_attention_heads,
        "num_layers": config.num_hidden_layers,
    }
    with explained(f"cannot write to {out_dir}"):
        if out_dir.exists() and any(out_dir.iterdir()):
            raise UserError("it is not empty")
        write(out_dir / "adapter_model.safetensors", safetensors.torch.save(tensors, {"format": "pt"}))
        write_json(out_dir / "labels.json", fitted.names)
        write_json(out_dir / "adapter_config.json", adapter)
    return fitted.names


def _check(run: Run, model_type: str, depth: int) -> None:
    if not run.prompt:
        raise UserError("cannot export this run: it has no prompt. Only a text run with one can; see xpe predict")
    faults = {}  # reason → the options that mend it
    if model_type not in DENSE_HEADS:
        faults[f"a {model_type} model has another classification head"] = XLMR
    elif run.backbone.layers < depth:
        faults[f"it keeps {run.backbone.layers} of the backbone's {depth} layers"] = f"--layers {depth}"
    if run.read_at != "first":
        faults[f"its readout is {run.read_at}"] = "--readout first"
    if run.recipe.head != "dense":
        faults[f"its head is {run.recipe.head}"] = "--head dense"
    if faults:
        raise UserError(f"cannot export this run: {'; '.join(faults)}. Train it with {' '.join(faults.values())}")
