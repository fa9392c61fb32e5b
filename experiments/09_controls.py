"""Do the bridge and the pretrained backbone matter at all?"""

from xpe import BASELINE, Arm, Expect, Experiment

EXPERIMENT = Experiment(
    claim="The bridge and the pretrained backbone matter.",
    arms={
        "baseline": BASELINE,
        # Text
        "readout alone": Arm(control="no_prompt"),
        "frozen random prompt": Arm(control="frozen_prompt"),
        # Transactions
        "random backbone": Arm(control="random_backbone"),
        "no backbone": Arm(control="no_backbone"),
        "LSTM as backbone": Arm(control="lstm_backbone"),
        "per-card counts": Arm(control="counts"),
        "boosted trees": Arm(control="trees"),
    },
    expects=(
        Expect("readout alone", "worse", "A prompt beats the readout alone."),
        Expect("random backbone", "worse", "Pretraining helps."),
        Expect("LSTM as backbone", "worse", "The backbone beats a trained LSTM."),
        Expect("boosted trees", "worse", "The backbone beats boosted trees."),
    ),
)

if __name__ == "__main__":
    EXPERIMENT.main()
