from torch import nn

from xpe import Arm, Experiment


def linear(d_in, d_out):
    return nn.Linear(d_in, d_out)


EXPERIMENT = Experiment(
    claim="A bare Linear is enough.",
    arms={"projector": Arm(input_width=8), "Linear": Arm(bridge=linear, input_width=8, lr_scale=30)},
)
