"""Is this name a territory, language, currency, unit or city? Unicode CLDR names, from the Babel package."""

import pickle

import pandas as pd
from babel import localedata

from xpe.data.order import assign_splits, fixed_order
from xpe.data.tables import Texts

SOURCES = ["en", "es", "de", "fr", "ja", "zh", "ar"]
TARGETS = {
    "seen": ["ru", "ko", "ta", "pl", "el", "he", "hi", "tr"],
    "unseen": ["ba", "cv", "tk", "kok", "vec", "kab", "qu", "lb"],
}
MOST_PER_CLASS = {"train": 200, "dev": 8, "test": 10}  # in each language; scoring is a large part of a quick run


def load() -> Texts:
    own = {locale: _names(locale) for locale in ["root", *SOURCES, *TARGETS["seen"], *TARGETS["unseen"]]}
    root = own.pop("root")
    # English lists only the cities that are not spelled as in their zone's id.
    own["en"] = {key: _spelled(key) for names in own.values() for key in names if key[0] == "city"} | own["en"]
    rows = [
        (locale, ":".join(key), key[0], name)
        for locale, names in own.items()
        for key, name in names.items()
        if locale == "en" or name not in (own["en"].get(key), root.get(key), key[1].lower(), _spelled(key))
    ]
    frame = pd.DataFrame(rows, columns=["language", "unit", "label", "text"])
    frame = frame[frame.groupby("text")["label"].transform("nunique") == 1]
    splits: dict[str, str] = {}
    for _, units in frame.groupby("label")["unit"]:
        splits |= assign_splits(units.unique())
    # Each language is shuffled on its own, so that balancing keeps different keys in each and more keys in all.
    frame = frame.assign(split=frame["unit"].map(splits)).set_index(frame["language"] + ":" + frame["unit"])
    frame = frame.loc[fixed_order(frame.index.tolist())].drop_duplicates(["language", "text"])
    return Texts(_balanced(frame).reset_index(drop=True), {"source": SOURCES}, TARGETS)


def _names(locale: str) -> dict[tuple[str, str], str]:
    """(class, key) → name, from the locale's own file: Babel's public API fills gaps from parent locales."""
    with open(localedata.resolve_locale_filename(locale), "rb") as file:
        data = pickle.load(file)
    classes = {
        "territory": data["territories"],
        "language": data["languages"],
        "currency": data["currency_names"],
        "unit": {key: unit.get("long") for key, unit in data["unit_display_names"].items() if isinstance(unit, dict)},
        "city": {key: zone.get("city") for key, zone in data["time_zones"].items()},
    }
    return {
        (label, key): name.lower()
        for label, names in classes.items()
        for key, name in names.items()
        if isinstance(name, str)  # neither missing nor an alias
    }


def _spelled(key: tuple[str, str]) -> str:
    return key[1].rpartition("/")[2].replace("_", " ").lower()


def _balanced(frame: pd.DataFrame) -> pd.DataFrame:
    """As many rows of each class as the rarest has, in each language and split."""
    cells = frame.groupby(["language", "split", "label"])
    rarest = cells["text"].transform("size").groupby([frame["language"], frame["split"]]).transform("min")
    return frame[cells.cumcount() < rarest.clip(upper=frame["split"].map(MOST_PER_CLASS))]
