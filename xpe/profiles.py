"""A profile is a scale. Options and profile files change single fields of it, in launch/overrides.py."""

from dataclasses import dataclass, field, replace

from xpe.settings import Recipe

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
PAPER_RATE = 5e-5

# The SIB-200 target languages that quick scores. They were picked for a spread of scripts and families
# before any was scored: four that XLM-R saw in pretraining, and eight that it did not, three of them low-performing.
SIB200_SAMPLE = (
    *("hin_Deva", "kat_Geor", "rus_Cyrl", "tur_Latn"),
    *("bak_Cyrl", "ltz_Latn", "mai_Deva", "tuk_Latn"),
    *("bod_Tibt", "kab_Latn", "quy_Latn", "yor_Latn"),
)
# Sixteen more that it did not see, seven of them low-performing. A mean over more languages varies less between seeds.
SIB200_WIDER = (
    *SIB200_SAMPLE,
    *("ace_Arab", "aka_Latn", "ast_Latn", "bjn_Latn", "ewe_Latn", "fuv_Latn", "kac_Latn", "kea_Latn"),
    *("kon_Latn", "ltg_Latn", "min_Latn", "nso_Latn", "pap_Latn", "smo_Latn", "taq_Latn", "tsn_Latn"),
)


@dataclass(frozen=True)
class Preset:
    """How a profile runs one testbed."""

    backbone: str
    layers: int | None
    recipe: Recipe
    rates: tuple[float, ...]


@dataclass(frozen=True)
class Profile:
    tasks: tuple[str, ...]  # those that run unless --task names one
    seeds: int
    search_seeds: int
    text: Preset
    transactions: Preset
    languages: dict[str, tuple[str, ...]] = field(default_factory=dict)  # task → the targets to score, unless all
    experiments: tuple[str, ...] = ("01", "02", "03", "04", "05", "06")  # those that run unless others are named
    without: tuple[str, ...] = ()  # fields of `Arm`: the built-in experiments leave out the arms that set them
    as_published: bool = False  # 07 and 08 have all their arms, and take the backbone's dropout
    published_rates: tuple[float, ...] = (PAPER_RATE,)  # which they then take
    backbones: tuple[str, ...] = ()  # for every task, in place of the presets'
    layers: int | None = None  # exactly so many; a preset's are the most
    targets: tuple[str, ...] | None = None  # for every text task, in place of `languages`: codes, groups or "all"
    margin: float | None = None

    def preset(self, testbed: str) -> Preset:
        return getattr(self, testbed)


SHORT_TEXT = Recipe(
    steps=300, batch=16, length=164, evaluations=2, prompt=4, readout="mean", readout_lr_scale=10, soft_lr_scale=30
)
QUICK_TEXT = Preset(MINILM, 2, replace(SHORT_TEXT, steps=70, prompt=3, readout_lr_scale=30), (1e-3,))
SMALL_TEXT = Preset(MINILM, 6, SHORT_TEXT, (3e-4, 1e-3, 3e-3))
PAPER_TEXT = Preset(
    "FacebookAI/xlm-roberta-large",
    None,
    Recipe(
        steps=24_000,
        batch=32,
        length=164,
        evaluations=None,
        prompt=20,
        readout="first",
        head="dense",
        optimiser="adafactor",
        cycles=2,
        soft_lr_scale=100,
        patience=20,
        forget_first_half=True,
        decay_biases=False,
        soft_rules_in_dual=False,
    ),
    (PAPER_RATE / 3, PAPER_RATE, PAPER_RATE * 3),
)

SHORT_EVENTS = Recipe(steps=130, batch=16, length=16, evaluations=1, readout_lr_scale=3, embedding_lr_scale=30)
QUICK_EVENTS = Preset(SMOLLM2, 2, SHORT_EVENTS, (5e-4,))
# Without this regularisation, the encoder learns the merchants by heart within three epochs.
REGULARISED = replace(SHORT_EVENTS, id_dropout=0.8, start_token=True, embedding_lr_scale=10, weight_decay=0.1)
LONG_EVENTS = replace(REGULARISED, steps=2000, batch=8, length=32, context=16, evaluations=4)
SMALL_EVENTS = Preset(SMOLLM2, 4, LONG_EVENTS, (2e-4, 6e-4, 2e-3))
WHOLE_EVENTS = replace(SMALL_EVENTS, layers=None, recipe=replace(LONG_EVENTS, steps=1000, evaluations=2))
# Four epochs. Dev is scored often, since a larger model may overfit sooner.
PAPER_EVENTS = replace(WHOLE_EVENTS, backbone="LiquidAI/LFM2.5-350M", recipe=replace(LONG_EVENTS, evaluations=20))


PROFILES = {
    "quick": Profile(("cldr",), 3, 1, QUICK_TEXT, QUICK_EVENTS, {"sib200": SIB200_SAMPLE}),
    "small": Profile(("sib200", "birmingham"), 5, 1, SMALL_TEXT, SMALL_EVENTS, {"sib200": SIB200_WIDER}),
    "whole": Profile(
        ("birmingham",),
        5,
        1,
        replace(SMALL_TEXT, layers=None),
        WHOLE_EVENTS,
        {"sib200": SIB200_WIDER},
        experiments=("01", "02", "03", "04", "05", "09"),
        without=("scale",),
    ),
    "paper": Profile(("sib200", "birmingham"), 10, 2, PAPER_TEXT, PAPER_EVENTS, as_published=True),
}
