"""Arrow's reading of long files, against the reading row by row that short files get."""

import numpy as np
import pytest

from xpe.data.reading import cells, regular
from xpe.errors import UserError

ORDINARY = ["7", "0541", "NA", "", "é ა", " lead", "-", '"a|b"', '"say ""hi"""', '""']
ODD = ['"two\nlines"', '"open', ' "spaced"', "one|more"]


def outcome(path):
    try:
        frame = cells.Reader(path, "utf-8-sig").read(["b", "a"], 1000)
    except UserError as error:
        return str(error)
    return frame.index.tolist(), frame.astype("str").map(str.strip).to_numpy().tolist()


@pytest.mark.parametrize("seed", range(60))
def test_a_long_file_gives_the_rows_or_the_refusal_of_a_short_one(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    rows = ["|".join(rng.choice(ORDINARY, 3)) for _ in range(30)]
    rows += ["", "||", "--|--|--", "a|b|c", *(f"1|2|{odd}" for odd in ODD if rng.random() < 0.15)]
    top = ["\ufeffA title", ""][: rng.integers(3)]
    text = str(rng.choice(["\n", "\r\n", "\r"])).join([*top, "a|b|c", *rng.permutation(rows), ""])
    (path := tmp_path / "table.csv").write_bytes(text.replace("|", str(rng.choice([",", ";", "\t"]))).encode())
    expected = outcome(path)
    monkeypatch.setattr(cells, "LONG", 0)
    monkeypatch.setattr(regular, "BLOCK", 100)
    assert outcome(path) == expected


def test_quoted_commas_and_empty_rows_do_not_cost_the_quick_reading(tmp_path, monkeypatch):
    (path := tmp_path / "table.csv").write_text('Export\na,b,c\n1,"Bad PIN,",x\n\n2,,y\na,b,c\n')
    monkeypatch.setattr(cells, "LONG", 0)
    monkeypatch.delattr(cells, "_strings")
    assert outcome(path) == ([3, 5], [["Bad PIN,", "1"], ["", "2"]])
