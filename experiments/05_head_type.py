"""Which of the Cross-Prompt Encoder's heads should be the bridge?"""

from dataclasses import replace

from xpe import BASELINE, Expect, Experiment

EXPERIMENT = Experiment(
    claim="Letting tokens see each other helps.",
    arms={
        "MLP": replace(BASELINE, bridge="mlp"),
        "LSTM": replace(BASELINE, bridge="lstm"),
        "attention": replace(BASELINE, bridge="attention"),
        "wide MLP": replace(BASELINE, bridge="wide_mlp"),  # as many parameters as the LSTM
        "projector": BASELINE,
        "soft prompt": replace(BASELINE, ratio=0),  # text only
    },
    contrasts={"LSTM and attention − wide MLP": {"LSTM": 0.5, "attention": 0.5, "wide MLP": -1}},
    expects=(Expect("LSTM and attention − wide MLP", "better"),),
    note="The wide MLP has the LSTM's size and mixes no tokens, so a gain that it shares is not due to mixing.",
)

if __name__ == "__main__":
    EXPERIMENT.main()
