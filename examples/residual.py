"""Does a residual MLP make a better bridge than the projector?"""

from torch import Tensor, nn

from xpe import BASELINE, Arm, Experiment


class ResidualMLP(nn.Module):
    """(batch, tokens, d_in) to (batch, tokens, d_out): a Linear, then one pre-norm residual block."""

    def __init__(self, d_in: int, d_out: int) -> None:
        super().__init__()
        self.lift = nn.Linear(d_in, d_out)
        self.block = nn.Sequential(nn.LayerNorm(d_out), nn.Linear(d_out, d_out), nn.GELU(), nn.Linear(d_out, d_out))

    def forward(self, x: Tensor) -> Tensor:
        x = self.lift(x)
        return x + self.block(x)


EXPERIMENT = Experiment(
    claim="A residual path beats the projector.",
    arms={"projector": BASELINE, "residual MLP": Arm(bridge=ResidualMLP)},
)

if __name__ == "__main__":
    EXPERIMENT.main()
