"""Users' tables: each way of saving the examples gives the same task, and each mistake gives one line."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import EXAMPLES, example, load, task_file

from xpe.data import tasks
from xpe.data.encode import encode_events
from xpe.data.fitted import fit_events
from xpe.data.reading import layout, opening, values
from xpe.data.reading.cells import Reader
from xpe.data.reading.times import times
from xpe.errors import UserError
from xpe.training.trees import tree_features

pytestmark = pytest.mark.usefixtures("fresh_tasks")


def typed(frame):
    kinds = {"date": "datetime64[us]", "amount": float, "is_fraud": int}
    return frame.astype({name: kind for name, kind in kinds.items() if name in frame})


def respelled(frame, dates, amounts):
    if "date" not in frame:
        return frame
    return frame.assign(date=typed(frame)["date"].map(dates), amount=typed(frame)["amount"].map(amounts))


def workbook(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["Simulated"]}).to_excel(book, sheet_name="About")
        typed(frame).to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)


def text(frame, **options):
    return frame.to_csv(index=False, **options)


def german(x):
    return f"{x:,.2f} €".translate(str.maketrans(",.", ".,"))


SAVED = {
    "semicolons.csv": lambda f: text(f, sep=";"),
    "pipes.txt": lambda f: text(f, sep="|", quoting=csv.QUOTE_ALL),
    "tabs.TSV": lambda f: text(f, sep="\t"),
    "windows.csv": lambda f: "\ufeff" + text(f, lineterminator="\r\n"),
    "empty rows.csv": lambda f: text(f).replace("\n", "\n\n,,\n  \n", 9) + "\n\n",
    "title.csv": lambda f: "Export of 1 May, all rows\n\nsep=;\n" + text(f, sep=";"),
    "joined.csv": lambda f: text(f[:100]) + text(f[100:]),
    "headers.csv": lambda f: text(f.rename(columns=lambda name: f" {name.upper().replace('_', ' ')} ")),
    "reordered.csv": lambda f: text(f.iloc[::-1, ::-1].assign(extra="x")),
    "values.csv": lambda f: text(f.assign(**{c: f[c].str.title() + " " for c in ("topic", "category") if c in f})),
    "typed.csv": lambda f: text(f).replace("the ", "the\xa0").replace(",billing,", ",billing.,", 3),
    "german.csv": lambda f: text(respelled(f, lambda t: f"{t:%d.%m.%Y %H:%M}", german), sep=";"),
    "american.csv": lambda f: text(
        respelled(f, lambda t: f"{t:%-m/%-d/%y %-I:%M %p}", lambda x: f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})")
    ),
    "months.csv": lambda f: text(respelled(f, lambda t: f"{t:%a, %d %b %Y %H:%M:%S} GMT", "{:.8e}".format)),
    "zones.csv": lambda f: text(respelled(f, lambda t: t.tz_localize("UTC").tz_convert("EST5EDT").isoformat(), str)),
    "unix.csv": lambda f: text(respelled(f, lambda t: int(t.timestamp()), lambda x: f"{abs(x)}{'-' * (x < 0)}")),
    "lines.jsonl": lambda f: typed(f).to_json(orient="records", lines=True, date_format="iso"),
    "typed.parquet": lambda f: typed(f).to_parquet(),
    "book.xlsx": None,
}


@pytest.mark.parametrize("name", ["fraud", "messages"])
@pytest.mark.parametrize("file", SAVED)
def test_each_way_of_saving_a_table_gives_the_same_task(tmp_path, name, file):
    keys, frame = example(name)
    if SAVED[file] is None:
        workbook(frame, tmp_path / file)
    else:
        content = SAVED[file](frame)
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    saved, clean = tasks.identify(task_file(tmp_path, keys, path=file)), tasks.identify(str(EXAMPLES / f"{name}.toml"))
    assert (saved.content, saved.left_out) == (clean.content, "")


def test_the_clean_file_is_read_as_pandas_reads_it(tmp_path):
    keys, frame = example("fraud")
    ours, theirs = load(tmp_path, keys, frame).frame, typed(frame).sort_values(["card", "date"])
    for column, header in {"entity": "card", "time": "date", "numeric amount": "amount"}.items():
        assert ours[column].tolist() == theirs[header].tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234,50", "−3", "", "NA", "1 000"], [1234.5, -3, np.nan, np.nan, 1000]),
        (["1,234", "0.5", "1e3", "12,34,567.5"], [1234, 0.5, 1000, 1234567.5]),
        (["1.234", "0.125"], [1.234, 0.125]),
        ([1.234, "7", "CHF 1'200.50"], [1.234, 7, 1200.5]),
        (["1.234", "12"], "row 0: '1.234' is ambiguous"),
        (["1,5", "2.5"], "is not a number"),
        (["5", "5k"], "row 1: '5k' is not a number"),
        (["inf"], "is not a number"),
        (["$5", "€5"], "'€5' is not in \\$"),
    ],
)
def test_amounts(cells, expected):
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            values.numbers(pd.Series(cells))
    else:
        np.testing.assert_array_equal(values.numbers(pd.Series(cells)), expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["01/02/2024", "13/02/2024", "2024-03-04", ""], ["2024-02-01", "2024-02-13", "2024-03-04", None]),
        (["01/02/2024", "02/13/2024 12:05 am"], ["2024-01-02", "2024-02-13 00:05"]),
        (["20240131", "45322.5", "August 3rd, 2024"], ["2024-01-31", "2024-01-31 12:00", "2024-08-03"]),
        (["2024-01-01T00:10:00.5+05:30", "2024-01-01T00:00Z"], ["2023-12-31 18:40:00.5", "2024-01-01"]),
        (["01/01/2024", "01/02/2024"], "row 1: '01/02/2024' is ambiguous"),
        (["13/01/2024", "01/13/2024"], "is not a date"),
        (["2024-02-30"], "is not a date"),
        (["2024-01-01 10:00+01:00", "2024-01-01 10:00"], "row 1: .* is not a date"),
        (["3"], "is not a date .* set time_format"),
        (["202403010836", "202404101223"], 'ambiguous; set time_format = "unix" or time_format = "%Y%m%d%H%M"'),
        (["2403010836", "2404101223"], "ambiguous; set time_format"),
        (["2024030108", "2024041012"], "ambiguous; set time_format"),
        (["030124", "040124"], "ambiguous; set time_format"),
        (["30124", "40124"], "ambiguous; set time_format"),
        (["24061", "24100"], "ambiguous; set time_format"),
        (["960301", "960410"], ["1996-03-01", "1996-04-10"]),
        (["20240301083600", "20240410122359"], ["2024-03-01 08:36", "2024-04-10 12:23:59"]),
        (["31012024", "1022024"], ["2024-01-31", "2024-02-01"]),
        (["45322", "45323", "45400"], ["2024-01-31", "2024-02-01", "2024-04-18"]),
        (["1709282160", "1712751783"], ["2024-03-01 08:36", "2024-04-10 12:23:03"]),
        (["1709282160500"], ["2024-03-01 08:36:00.5"]),
    ],
)
def test_times(cells, expected):
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            times(pd.Series(cells))
    else:
        np.testing.assert_array_equal(times(pd.Series(cells)), pd.to_datetime(expected, format="ISO8601"))


@pytest.mark.parametrize(
    ("cell", "time_format", "expected"),
    [
        ("202403010836", "%Y%m%d%H%M", "2024-03-01 08:36"),
        ("202403010836", "unix", "1976-05-31 15:03:30.836"),
        ("30124", "%d%m%y", "2024-01-03"),
        ("30124", "spreadsheet", "1982-06-22"),
        ("1 mar 2024 at 08h36 +0100", "%d %b %Y at %Hh%M %z", "2024-03-01 07:36"),
    ],
)
def test_a_time_format_settles_it(cell, time_format, expected):
    assert times(pd.Series([cell]), time_format=time_format)[0] == pd.Timestamp(expected)
    with pytest.raises(UserError, match="row 1: '2024131' does not fit"):
        times(pd.Series([cell, "2024131"]), time_format=time_format)


def test_the_task_file_settles_what_is_ambiguous(tmp_path):
    keys, frame = example("fraud")
    frame.assign(date="01/02/2024", amount="1.234", merchant="café").to_csv(tmp_path / keys["path"], encoding="cp1252")
    first = load(tmp_path, keys, date_order="dmy", decimal=",", encoding="cp1252").frame.iloc[0]
    assert first[["time", "numeric amount", "categorical merchant"]].tolist() == [
        pd.Timestamp(2024, 2, 1),
        1234,
        "CAFÉ",
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_ids_and_codes_stay_text(tmp_path, suffix):
    written = ["0541", "541", "NA", "None", "nan", "4111111111111111111", "4111111111111111112"]
    frame, path = pd.DataFrame({"id": written, "n": 1}), tmp_path / f"t.{suffix}"
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
    writers.get(suffix, lambda path: frame.to_json(path, orient="records", lines=True))(path)
    assert values.ids(Reader(path, "utf-8").read(["id"], 99)["id"]).tolist() == [x.upper() for x in written]


def test_a_tsv_may_hold_bare_quotes(tmp_path):
    (path := tmp_path / "t.tsv").write_text('a\tb\n"No," she said\tx\n"open\ty\nshut\tz\n')
    assert Reader(path, "utf-8").read(["a", "b"], 9)["a"].tolist() == ['"No," she said', '"open', "shut"]


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("order", [["text", "label"], ["label", "text"]])
def test_two_stray_quotes_swallow_no_rows(tmp_path, separator, order):
    frame = pd.DataFrame({"text": [f"line {i}" for i in range(12)], "label": ["odd", "even"] * 6})[order]
    frame.loc[2, "text"], frame.loc[8, "text"] = '"quoted at first', 'a screen of 12"'
    (path := tmp_path / "t.txt").write_text(text(frame, sep=separator, quoting=csv.QUOTE_NONE, quotechar="'"))
    if separator == "\t":
        assert Reader(path, "utf-8").read(order, 99).to_numpy().tolist() == frame.to_numpy().tolist()
    else:
        with pytest.raises(UserError, match="stray quote in row 4, which makes one row of 7"):
            Reader(path, "utf-8").read(order, 99)
    frame.loc[3, "text"], frame.loc[4, "text"] = "Hello,\nthanks", "Hello\nthanks, bye"
    path.write_text(text(frame, sep=separator))
    assert Reader(path, "utf-8").read(order, 99).to_numpy().tolist() == frame.to_numpy().tolist()


def test_rows_left_out_are_counted_and_a_missing_amount_is_kept(tmp_path):
    keys, frame = example("fraud")
    frame.loc[:1, "date"], frame.loc[2, "is_fraud"], frame.loc[3:40, "amount"] = "", "NA", ""
    task = tasks.identify(task_file(tmp_path, keys, frame))
    table = tasks.table_of(task)
    assert (task.left_out, len(table.frame)) == ("2 without date; 1 without is_fraud", len(frame) - 3)
    data, missing = encode_events(table, fit_events(table)), table.frame["numeric amount"].isna()
    assert np.isfinite(data.numbers).all()
    assert not set(data.codes[missing, 2]) & set(data.codes[~missing, 2])


def test_a_sorted_text_file_is_stratified_with_copies_together(tmp_path):
    keys, frame = example("messages")
    copies = frame[::5].assign(body=frame["body"][::5].str.upper() + " ")
    table = load(tmp_path, keys, pd.concat([frame, copies]).sort_values("topic"), id=False).frame
    assert (table["unit"].nunique(), len(table)) == (len(frame), len(frame) + len(copies))
    assert (table.groupby("unit")["split"].nunique() == 1).all()
    sizes = table.groupby(["label", "language", "split"])["unit"].nunique().unstack()
    assert sizes[["train", "dev", "test"]].to_numpy().tolist() == [[42, 6, 12]] * 9


def test_a_given_split_is_kept_gets_a_dev_part_and_leaks_no_text(tmp_path):
    keys, frame = example("messages")
    frame["part"] = np.where(frame.index % 4, "Train", "test")
    table = load(tmp_path, keys, pd.concat([frame, frame[:1].assign(part="train")]), split="part")
    texts = table.frame.groupby("split")["text"].agg(sorted)
    assert texts["test"] == sorted(frame["body"][::4])
    assert sorted(texts["train"] + texts["dev"]) == sorted(frame["body"][frame["part"] == "Train"])
    assert sum(table.left_out.values()) == 1


def test_a_label_is_never_an_input_and_every_split_has_positives(tmp_path):
    table = load(tmp_path, *example("fraud"))
    stolen = table.frame.query("label == '1'").groupby("split")["entity"].nunique()
    assert (stolen / stolen.sum()).to_dict() == pytest.approx({"train": 0.7, "dev": 0.1, "test": 0.2}, abs=0.03)
    fitted = fit_events(table)
    data, blind = (encode_events(replace(table, frame=f), fitted) for f in (table.frame, table.frame.assign(label="0")))
    assert data.labels.tolist() == table.frame["label"].astype(int).tolist()
    for ours, theirs in zip(*([d.codes, d.numbers, tree_features(d, 16)[0]] for d in (data, blind)), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_an_id_follows_the_roles_of_the_columns(tmp_path):
    keys, frame = example("fraud")
    changes = [{}, {"numeric": []}, {"label": None, "next": "category"}, {"label": None, "next": "merchant"}]
    assert len({tasks.identify(task_file(tmp_path, keys, frame, **each)).content for each in changes}) == 4


def test_a_hub_data_set_is_fetched_once_with_its_class_names(tmp_path, monkeypatch):
    import datasets

    keys, frame = example("messages")
    whole = datasets.Dataset.from_pandas(frame).class_encode_column("topic")
    parts = whole.train_test_split(100, seed=0)
    monkeypatch.setattr(datasets, "load_dataset", lambda name, subset: {("org/messages", None): parts}[name, subset])
    table = load(tmp_path, keys, path=None, hub="org/messages", split="split")
    assert sorted(table.frame.query("split == 'test'")["text"]) == sorted(parts["test"]["body"])
    assert set(table.spellings.values()) == set(frame["topic"])
    monkeypatch.delattr(datasets, "load_dataset")
    assert load(tmp_path, keys, path=None, hub="org/messages", split="split").frame.equals(table.frame)


def only_in_test(frame):
    frame["part"] = np.where(frame.index % 4, "train", "test")
    return frame.assign(topic=frame["topic"].mask(frame.index == 0, "praise"))


@pytest.mark.parametrize(
    ("name", "changes", "edit", "cause"),
    [
        ("messages", {"lable": "topic"}, None, "not 'lable'; the nearest is 'label'"),
        ("messages", {"label": "topics"}, None, "no column 'topics'; the nearest is 'topic'"),
        ("messages", {"label": None}, None, "a text task needs label"),
        ("messages", {"entity": "x"}, None, "entity is not a key of a text task"),
        ("messages", {"text": 3}, None, "text must be a name"),
        ("messages", {"sources": ["eng"]}, None, "the nearest is 'en'"),
        ("messages", {"path": "nowhere.csv"}, None, "nowhere.csv"),
        ("messages", {"split": "lang"}, None, "is not train, dev or test"),
        ("messages", {"encoding": "ascii"}, None, "save it as UTF-8"),
        ("messages", {}, lambda f: f.assign(topic="one"), "'topic' has a single class"),
        ("messages", {}, lambda f: f.assign(topic=f.index, lang="en"), "540 classes, over the limit"),
        ("messages", {}, lambda f: f[:0], "it has no rows"),
        ("messages", {}, lambda f: f.assign(topic=""), "column 'topic' is empty"),
        ("messages", {}, lambda f: f[::100], "too few distinct texts"),
        ("messages", {"split": "part"}, only_in_test, "row 2: 'PRAISE' is a class that the test split has"),
        ("fraud", {"numeric": ["amount", "Is Fraud"]}, None, "is also an input"),
        ("fraud", {"next": "category"}, None, "either next or label"),
        ("fraud", {}, lambda f: f[f["card"] < "0004"], "too few entities"),
        ("fraud", {}, lambda f: f.assign(is_fraud=0), "'is_fraud' has a single class"),
        ("fraud", {}, lambda f: f.assign(is_fraud=f.index == 9), "the test split has none"),
        ("fraud", {}, lambda f: f.assign(date="01/02/2024"), "cards.csv: column 'date', row 2: '01/02/2024' is ambig"),
        ("fraud", {}, lambda f: f.assign(card="4.11111E+15"), "has lost digits"),
        ("fraud", {}, lambda f: f.assign(card=np.where(f.index % 2, "aB", "Ab")), "only in letter case"),
        ("fraud", {"split": "s"}, lambda f: f.assign(s=np.where(f.index % 9, "train", "test")), "only in time order"),
    ],
)
def test_a_mistake_gives_one_line_before_any_model_loads(xpe, tmp_path, monkeypatch, name, changes, edit, cause):
    monkeypatch.delattr("xpe.model.hub.identify")
    keys, frame = example(name)
    status, _, err = xpe("run", "--task", task_file(tmp_path, keys, edit(frame) if edit else frame, **changes))
    assert (status, len(err.splitlines())) == (2, 1)
    assert cause in err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n1,2,5\n", "row 3 has more cells than the header"),
        ("a,b,\n1,2,\n1,2,5,\n", "row 3 has more cells than the header"),
        ('a,b\n"1,2\n3,4\n', "unclosed quote"),
        ("A,b,A\n1,2,3\n", "2 columns called 'a'"),
        ("", "it is empty"),
    ],
)
def test_a_broken_csv_is_refused_not_misread(tmp_path, content, cause):
    (path := tmp_path / "t.csv").write_text(content)
    with pytest.raises(UserError, match=cause):
        Reader(path, "utf-8").read(["a", "b"], 9)


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    keys, frame = example("fraud")
    frame.to_parquet(tmp_path / "t.parquet")
    with (tmp_path / "huge.csv").open("w") as file:
        file.truncate(opening.MOST_BYTES + 1)
    monkeypatch.setattr(layout, "MOST_EVENTS", 1000)
    for path, cause in {keys["path"]: "1,000 rows", "t.parquet": "1,000 rows", "huge.csv": "4,000 MB"}.items():
        with pytest.raises(UserError, match=f"over the limit of {cause}"):
            load(tmp_path, keys, frame, path=path)
