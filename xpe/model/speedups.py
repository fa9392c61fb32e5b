"""Ways to run a stock transformers model faster that leave its arithmetic alone."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from xpe.errors import one_line

BERT_LIKE = ("bert", "roberta", "xlm-roberta")
# Their attention is plain, and their passes have static shapes and never wait for the host.
KNOWN = (*BERT_LIKE, "llama", "lfm2")

Switch = Callable[[bool], None]  # turns a shortcut on or off


def keep_first_position(model: Any) -> Switch:
    """After the last layer's attention has mixed the positions, compute only position 0. For BERT_LIKE models."""
    output = model.encoder.layer[-1].attention.output
    hooks: list[Any] = []

    def switch(on: bool) -> None:
        if on and not hooks:
            hooks.append(output.register_forward_pre_hook(_first_position))
        elif hooks and not on:
            hooks.pop().remove()

    return switch


def _first_position(_: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x[:, :1] for x in inputs)


def compile_layers(model: Any, trial: Callable[[], None], backend: Any = "inductor") -> Switch | None:
    """Compile each layer, for any shape. Like layers share their code. If `trial` then fails, go on uncompiled."""
    layers = [module for module in model.modules() if type(module).__name__ in (model._no_split_modules or ())]
    torch._dynamo.config.recompile_limit = 64  # training or scoring × kinds of layer × shapes of size 1
    forwards = {layer: (layer.forward, torch.compile(layer.forward, dynamic=True, backend=backend)) for layer in layers}

    def switch(on: bool) -> None:
        for layer, (plain, compiled) in forwards.items():
            layer.forward = compiled if on else plain

    switch(True)
    try:
        trial()
    except Exception as error:
        warnings.warn(f"the backbone runs uncompiled ({one_line(error)})", stacklevel=2)
        switch(False)
        return None
    torch._dynamo.config.suppress_errors = True  # a later shape that cannot be compiled runs as it is
    return switch
