"""Is XPE's lead in `small` only the plain prompt's rate? Dev chose this multiple; see docs/experiments.md#text."""

from dataclasses import replace

from xpe import PAPER_METHODS, Expect, Experiment

SPT = PAPER_METHODS["SPT"]

EXPERIMENT = Experiment(
    claim="XPE also beats a plain prompt whose own rate is tuned.",
    arms={"SPT, tuned": replace(SPT, recipe={"soft_lr_scale": 1000}), "SPT": SPT, "XPE": PAPER_METHODS["XPE"]},
    expects=(Expect("XPE", "better"),),
    group="low_performing",
    task="sib200",
    note="This study was designed after the test scores of 07 were read.",
)

if __name__ == "__main__":
    EXPERIMENT.main()
