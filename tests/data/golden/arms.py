from functools import partial

from torch import nn

from xpe import BASELINE, PAPER_METHODS, Arm, Experiment, ProjectionAdapter


def thin(d_in, d_out, hidden):
    return nn.Sequential(nn.Linear(d_in, hidden), nn.Tanh(), nn.Linear(hidden, d_out))


ARMS = [
    BASELINE,
    Arm(layernorm=False, depth=1),
    Arm(activation="silu", hidden_ratio=1.25, lr_scale=3),
    Arm(activation="none", input_width=None),
    Arm(layernorm=False, scale=0.1),
    Arm("mlp", dropout=0.3, table_lr_scale=100),
    Arm("wide_mlp"),
    Arm("lstm"),
    Arm("attention"),
    Arm(sources="de"),
    Arm(bridge=ProjectionAdapter),
    Arm(bridge=partial(thin, hidden=4)),
    *PAPER_METHODS.values(),
    *(Arm(control=name) for name in ("no_prompt", "frozen_prompt")),
    *(Arm(control=name) for name in ("random_backbone", "no_backbone", "lstm_backbone", "counts")),
]
EXPERIMENT = Experiment("A spread of arms.", {str(i): arm for i, arm in enumerate(ARMS)})
