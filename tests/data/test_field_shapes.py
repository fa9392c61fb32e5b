"""The shapes that the field's own data sets have, on changed copies of the examples."""

import bz2
import gzip
import lzma
import re
import tomllib
import zipfile

import numpy as np
import pandas as pd
import pytest
import transformers
from conftest import ROOT
from samples import EXAMPLES, example, load, task_file

from xpe.data import tasks
from xpe.data.encode import encode_events, encode_texts
from xpe.data.fitted import fit_events
from xpe.data.reading import opening, values
from xpe.data.user import taskfile
from xpe.errors import UserError
from xpe.profiles import MINILM

pytestmark = pytest.mark.usefixtures("fresh_tasks")


def content(*arguments, **changes):
    return tasks.identify(task_file(*arguments, **changes)).content


def clean(name):
    return tasks.identify(str(EXAMPLES / f"{name}.toml")).content


@pytest.mark.parametrize("name", ["fraud", "messages"])
@pytest.mark.parametrize("file", ["t.csv.gz", "t.tsv.bz2", "t.jsonl.xz", "t.zip", "t.json", "t.dat", "t", "t.asc"])
def test_compression_arrays_and_any_suffix(tmp_path, name, file):
    keys, frame = example(name)
    text = frame.to_json(orient="records", lines="jsonl" in file) if "json" in file else frame.to_csv(index=False)
    if file.endswith("zip"):
        with zipfile.ZipFile(tmp_path / file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("export/table.csv", text)
    else:
        pack = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.get(file.rpartition(".")[2], bytes)
        (tmp_path / file).write_bytes(pack(text.encode()))
    assert content(tmp_path, keys, path=file) == clean(name)


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    keys, frame = example("fraud")
    frame.to_csv(tmp_path / "t.csv.gz", index=False)
    monkeypatch.setattr(opening, "MOST_BYTES", 2 * (tmp_path / "t.csv.gz").stat().st_size)
    with pytest.raises(UserError, match="over the limit"):
        load(tmp_path, keys, path="t.csv.gz")


@pytest.mark.parametrize("name", ["fraud", "messages"])
def test_a_file_without_a_header(tmp_path, name):
    keys, frame = example(name)
    frame.to_csv(tmp_path / keys["path"], index=False, header=False)
    with pytest.raises(UserError, match=r"columns = \["):
        load(tmp_path, keys)
    assert content(tmp_path, keys, columns=list(frame)) == clean(name)


@pytest.mark.parametrize(
    "parts",
    [
        {"Year": "%Y", "Month": "%-m", "Day": "%-d", "Time": "%H:%M"},
        {"day": "%d", "month": "%b", "year": "%Y", "hour": "%H", "minute": "%M"},
        {"booked": "%d %B %Y", "at": "%I:%M %p"},
    ],
    ids=list,
)
def test_a_time_in_several_columns(tmp_path, parts):
    keys, frame = example("fraud")
    dates = pd.to_datetime(frame.pop("date"))
    frame = frame.assign(**{name: dates.dt.strftime(pattern) for name, pattern in parts.items()})
    assert content(tmp_path, keys, frame, time=list(parts)) == clean("fraud")


def test_steps_give_an_order_and_gaps_in_their_unit_but_no_calendar(tmp_path):
    keys, frame = example("fraud")
    minutes = (pd.to_datetime(frame["date"]) - pd.Timestamp("2023-12-01")) // pd.Timedelta("1min")
    with pytest.raises(UserError, match='time_format = "number"'):
        load(tmp_path, keys, frame.assign(date=minutes % 700))
    steps, dated = load(tmp_path, keys, frame.assign(date=minutes), time_format="number"), load(tmp_path, keys, frame)
    assert steps.frame.drop(columns="time").equals(dated.frame.drop(columns="time"))
    assert fit_events(steps).calendar == {}
    assert fit_events(steps).scales[-1] == pytest.approx(24 * 60 * fit_events(dated).scales[-1], rel=0.1)


def test_a_days_number_and_a_clock_give_weeks_and_hours_but_no_months(tmp_path):
    keys, frame = example("fraud")
    since = pd.to_datetime(frame["date"]) - (start := pd.Timestamp("2023-12-01"))
    table = load(tmp_path, keys, frame.assign(date=since.dt.days.astype(str) + frame["date"].str[10:]))
    assert (table.frame["time"] + start).tolist() == load(tmp_path, keys, frame).frame["time"].tolist()
    assert list(fit_events(table).calendar) == ["day_of_week", "hour"]


def test_an_entity_of_several_columns(tmp_path):
    keys, frame = example("fraud")
    number = frame.pop("card").astype(int)
    table = load(tmp_path, keys, frame.assign(user=number // 12, card=number % 12), entity=["user", "card"])
    assert sorted(table.frame["entity"].value_counts()) == sorted(number.value_counts())  # 1 and 11 is not 11 and 1


@pytest.mark.parametrize(("match_case", "entities"), [(False, 1), (True, 2)])
def test_ids_that_differ_in_case(tmp_path, match_case, entities):
    keys, frame = example("fraud")
    cards = frame["card"].nunique()
    frame["card"] = np.where(frame.index % 2, "Shop ", "SHOP ") + frame["card"]
    assert load(tmp_path, keys, frame, match_case=match_case).frame["entity"].nunique() == entities * cards


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.50 DR", "1,200.00CR", "cr 3", "£4 Dr."], [12.5, -1200, -3, 4]),
        (["12.50", "7.25 CR"], [12.5, -7.25]),
        (["12.50", "7.25 DR"], [12.5, -7.25]),
    ],
)
def test_credits_and_debits_have_opposite_signs(cells, expected):
    assert values.numbers(pd.Series(cells)).tolist() == expected
    with pytest.raises(UserError, match="both a sign and CR"):
        values.numbers(pd.Series([*cells, "-1.50 CR"]))


def test_a_file_for_each_split(tmp_path):
    keys, frame = example("messages")
    frame = frame[frame["lang"] == "en"]
    frame[::3].to_parquet(tmp_path / "b.parquet")
    frame.drop(frame.index[::3]).iloc[:, ::-1].to_csv(tmp_path / "a.tsv", sep="\t")
    table = load(tmp_path, keys, path={"train": "a.tsv", "test": "b.parquet"}).frame
    assert sorted(table.query("split == 'test'")["text"]) == sorted(frame["body"][::3])
    assert (len(table), table["split"].nunique()) == (len(frame), 3)


def test_a_bad_cell_is_named_with_its_splits_file(tmp_path):
    keys, frame = example("fraud")
    frame[:4000].to_csv(tmp_path / "a.csv")
    frame[4000:].assign(amount=["1.5", "five", *["1.5"] * (len(frame) - 4002)]).to_csv(tmp_path / "b.csv")
    with pytest.raises(UserError, match="row 3 of the test file: 'five'"):
        load(tmp_path, keys, path={"train": "a.csv", "test": "b.csv"})


def test_a_pair_is_joined_and_cut_as_its_tokenizer_does(tmp_path):
    keys, frame = example("messages")
    frame["reply"] = frame["body"].str[::-1]
    table = load(tmp_path, keys, frame, text=["body", "reply"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    data = encode_texts(table, table.groups(None), tokenizer, 30)
    ours = {tuple(data.codes[at : at + n, 0]) for rows in data.sequences.values() for at, n, _ in rows}
    theirs = tokenizer(frame["body"].tolist(), frame["reply"].tolist(), truncation=True, max_length=30)["input_ids"]
    assert ours <= set(map(tuple, theirs))
    assert len(ours) > 200 and 0 < data.truncated < len(data.examples)


def test_a_class_that_only_a_target_language_has_is_left_out_and_counted(tmp_path):
    keys, frame = example("messages")
    frame.loc[frame.index[frame["lang"] != "en"][:5], "topic"] = "praise"
    task = tasks.identify(task_file(tmp_path, keys, frame, id=False))
    assert task.left_out == "5 of a class that the source languages' training rows lack"
    assert len(tasks.table_of(task).frame) == len(frame) - 5


def test_a_large_table_is_read_once_until_it_or_its_task_file_changes(tmp_path, monkeypatch):
    keys, frame = example("fraud")
    expected, read, reads = clean("fraud"), taskfile._clean, []
    monkeypatch.setattr(taskfile, "CACHE_ABOVE", 0)
    monkeypatch.setattr(taskfile, "_clean", lambda *given: (reads.append(1), read(*given))[1])
    assert (content(tmp_path, keys, frame), content(tmp_path, keys), len(reads)) == (expected, expected, 1)
    kept = load(tmp_path, keys)
    assert content(tmp_path, keys, numeric=[]) != expected != content(tmp_path, keys, frame.assign(amount="1"))
    monkeypatch.undo()
    fresh = load(tmp_path, keys, frame)
    assert fit_events(kept) == fit_events(fresh)
    np.testing.assert_array_equal(*(encode_events(each, fit_events(each)).codes for each in (kept, fresh)))


def documented(name):
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "own-data.md").read_text(), re.DOTALL)
    (text,) = (block for block in blocks if block.startswith(f"# {name}"))
    return text, tomllib.loads(text)["path"]


def test_the_guides_task_file_for_tabformer(xpe, backbones, tmp_path):
    text, file = documented("tabformer")
    cards = example("fraud")[1]
    at, number = pd.to_datetime(cards["date"]).dt, cards["card"].astype(int)
    columns = {
        **{"User": number // 3, "Card": number % 3, "Year": at.year, "Month": at.month, "Day": at.day},
        **{"Time": at.strftime("%H:%M"), "Amount": "$" + cards["amount"], "Use Chip": "Swipe Transaction"},
        "Merchant Name": pd.util.hash_array(cards["merchant"].to_numpy(object)).view(np.int64),
        **{"Merchant City": "ONLINE", "Merchant State": "CA", "Zip": np.where(number % 2, "91750.0", "")},
        **{"MCC": 5000 + cards["category"].factorize()[0], "Errors?": np.where(cards.index % 50, "", "Bad PIN,")},
        "Is Fraud?": cards["is_fraud"].map({"0": "No", "1": "Yes"}),
    }
    pd.DataFrame(columns).to_csv(tmp_path / file, index=False)
    (task := tmp_path / "tabformer.toml").write_text(text)
    status, out, _ = xpe("run", "03", "--task", task, "--backbone", backbones["llama"], "--seeds", 2, "--steps", 5)
    assert (status, "ROC-AUC" in out) == (0, True)
    table = tasks.table_of(tasks.identify(str(task))).frame
    assert (len(table), table["entity"].nunique()) == (len(cards), number.nunique())
    assert table.query("split == 'train'")["time"].max() < table.query("split == 'test'")["time"].min()


def test_the_guides_task_file_for_a_parallel_set(xpe, backbones, tmp_path):
    text, files = documented("parallel")
    frame = example("messages")[1]
    frame = frame.rename(columns={"topic": "label", "body": "text"}).assign(id=frame.groupby("lang").cumcount())
    frame["lang"] = frame["lang"].replace({"en": "eng"})
    for i, file in enumerate(files.values()):
        frame[frame["id"] % 3 == i].sample(frac=1, random_state=0).to_csv(tmp_path / file, index=False)
    (task := tmp_path / "parallel.toml").write_text(text)
    assert xpe("run", "03", "--task", task, "--backbone", backbones["bert"], "--seeds", 1, "--steps", 2)[0] == 0
    test = tasks.table_of(tasks.identify(str(task))).frame.query("split == 'test'")
    assert (len(test), test["unit"].nunique()) == (180, 60)
