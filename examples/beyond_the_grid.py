"""Did the `small` grid cut off an arm's best rate? Each arm searches on from the edge that it chose."""

from xpe import Arm, Experiment

EXPERIMENT = Experiment(
    claim="A rate beyond the grid improves the arms that chose its edge on transactions.",
    arms={
        "baseline": Arm(),
        "MLP, higher rates": Arm(bridge="mlp", lr_scale=10),
        "no LN, 1.25×, lower rates": Arm(layernorm=False, hidden_ratio=1.25, lr_scale=0.1),
    },
    task="birmingham",
)

if __name__ == "__main__":
    EXPERIMENT.main()
