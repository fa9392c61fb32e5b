"""Did the `small` grid cut off a losing arm's best rate? Each arm searches on from the edge that it chose."""

from xpe import Arm, Experiment

EXPERIMENT = Experiment(
    claim="A rate beyond the grid rescues the arms that lost on transactions.",
    arms={
        "no LN, lower rates": Arm(layernorm=False, lr_scale=0.1),
        "no LN, ×0.1, higher rates": Arm(layernorm=False, scale=0.1, lr_scale=10),
        "LSTM, lower rates": Arm(bridge="lstm", lr_scale=0.1),
    },
    task="birmingham",
)

if __name__ == "__main__":
    EXPERIMENT.main()
