"""The floor under the paper's zero-shot table. It needs one pass over the texts, so a CPU can run it at full scale."""

from xpe import Arm, Experiment

EXPERIMENT = Experiment(
    claim="The published prompts beat a readout alone.",
    arms={"readout alone, joshi5": Arm(control="no_prompt")},
    group="low_performing",
    task="sib200",
)

if __name__ == "__main__":
    EXPERIMENT.main()
