"""Tables in other formats and encodings, long ones, and cells that are easy to misread."""

import numpy as np
import pandas as pd
import pytest

from core.errors import InputError
from data.sources import load_dataset
from flags.data import DataConfig
from training.plan import make_plan
from training.request import RunRequest


def table(rows=60):
    random = np.random.default_rng(0)
    y = random.integers(2, size=rows)
    numbers = {
        "größe": random.normal(10 + 4 * y).round(3),
        "count": random.integers(5000, size=rows),
    }
    frame = pd.DataFrame(
        numbers | {"kind": random.choice(["a", "b"], rows), "label": np.array(["low", "high"])[y]}
    )
    frame.loc[7, "größe"], frame.loc[9, "label"] = np.nan, None
    return frame


@pytest.fixture
def read(tmp_path):
    def read(frame, name="t.csv", write=None, **flags):
        (write or (lambda f, path: f.to_csv(path, index=False)))(frame, tmp_path / name)
        return load_dataset(DataConfig(dataset=str(tmp_path / name), **flags))

    return read


def csv(**options):
    return lambda frame, path: frame.to_csv(path, **{"index": False} | options)


FORMS = {
    "gzip": ("t.csv.gz", None, {}),
    "xlsx": ("t.xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2), {}),
    "parquet": ("t.parquet", lambda frame, path: frame.to_parquet(path), {}),
    "cp1252": ("t.csv", csv(encoding="cp1252", sep=";", decimal=","), {"encoding": "cp1252"}),
    "utf-16": ("t.txt", csv(encoding="utf-16", sep="\t"), {"encoding": "utf-16"}),
    "a line break in a name": ("t.csv", csv(header=["größe\n(mm)", "count", "kind", "label"]), {}),
    "an index, quotes and NA": ("t.csv", csv(index=True, quoting=1, na_rep="NA"), {}),
}


@pytest.mark.parametrize("rows", [60, 2500])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_frames_values(read, form, rows):
    frame, (name, write, flags) = table(rows), FORMS[form]
    dataset = read(frame, name, write, **flags)
    x = dataset.inputs(np.arange(rows))
    expected = np.c_[
        frame["größe"].fillna(dataset.columns[0].fill),
        frame["größe"].isna(),
        frame["count"],
        pd.get_dummies(frame.kind),
    ]
    np.testing.assert_array_equal(x, np.float32(expected))
    assert list(dataset.y) == list(frame.label.map({"high": 0, "low": 1}).fillna(-1))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("12 kg", "line 2402: column 'count' holds numbers"),
        ("1e39", "line 2402: column 'count'.*too large"),
        ("inf", "line 2402"),
        ("2,25", "decimal marks"),
    ],
)
def test_a_bad_cell_far_down_is_refused_with_its_line(read, cell, cause):
    frame = table(2500).astype({"count": object})
    frame.loc[2400, "count"] = cell
    with pytest.raises(InputError, match=cause):
        read(frame)


def test_grouped_thousands_far_down_are_read(read):
    frame = table(2500).astype({"count": object})
    frame.loc[2400, "count"] = "1,200"
    assert read(frame).inputs(np.array([2400]))[0, 2] == 1200


def test_pieces_join_up_whatever_each_holds(read, monkeypatch):
    monkeypatch.setattr("data.tables.csv_file._BYTES_AT_ONCE", 60_000)
    frame = table(9000).assign(kind=lambda f: f.kind.replace("a", 'two\nlines, "quoted"'))
    whole = read(frame)
    frame["count"] = [f"{n:,}" if row > 8000 else n for row, n in enumerate(frame["count"])]
    assert read(frame).digest == whole.digest
    assert whole.columns[2].categories == ["b", 'two lines, "quoted"']
    frame.loc[8500, "count"] = "oops"
    with pytest.raises(InputError, match=f"line {8502 + (frame.kind[:8501] != 'b').sum()}:"):
        read(frame)


@pytest.mark.parametrize(
    ("name", "numbers", "is_id"),
    [
        ("a", np.delete(np.arange(301), 99), True),
        ("a", np.random.default_rng(0).permutation(300) * 10 + 7, True),
        ("a", np.random.default_rng(0).choice(3000, 300, replace=False), True),
        ("a", np.random.default_rng(0).integers(1, 10**6, 300).cumsum(), True),
        ("CustomerID", np.random.default_rng(0).integers(10**9, size=300), True),
        ("price", np.random.default_rng(0).integers(10**7, size=300), False),
        ("paid", np.random.default_rng(0).integers(900, size=300), False),
        ("store_id", np.random.default_rng(0).integers(30, size=300), False),
    ],
)
def test_a_column_that_only_numbers_the_rows_is_left_out(read, name, numbers, is_id):
    assert (
        name not in [c.name for c in read(table(300).assign(**{name: numbers})).columns]
    ) == is_id


@pytest.mark.parametrize("word", ["None", "-1", "NA"])
def test_a_class_is_not_lost_for_its_spelling(read, word, tmp_path):
    frame = table(300)
    frame[:150].assign(label=frame.label.where(frame.index != 3, word)).to_csv(tmp_path / "u.csv")
    with pytest.raises(InputError, match=f"1 test or validation rows.*--keep_labels={word}"):
        read(frame[150:], test_dataset=str(tmp_path / "u.csv"))
    frame.loc[200:, ["größe", "label"]] = 30.0, word
    with pytest.raises(InputError, match=f"unlike the others.*--keep_labels={word}"):
        read(frame)
    assert word in read(frame, keep_labels=(word,)).class_names


def test_amounts_with_a_currency_are_no_categories(read):
    with pytest.raises(InputError, match="'USD 0' is not a plain one"):
        read(table().assign(price=[f"USD {n % 25}" for n in range(60)]))


def test_hidden_sheets_formulas_and_errors(read):
    def workbook(cell):
        def write(frame, path):
            with pd.ExcelWriter(path, engine="openpyxl") as writer:
                frame[:9].to_excel(writer, sheet_name="old", index=False)
                frame.to_excel(writer, sheet_name="new", index=False)
                writer.book["old"].sheet_state, writer.book.active = "hidden", 1
                writer.book["new"]["B3"] = cell

        return read(table(), "t.xlsx", write)

    found = workbook(int(table()["count"][1]))
    assert found.digest == read(table()).digest
    assert "The sheet 'new' is read." in found.notes
    with pytest.raises(InputError, match="formulas without values, as in B3"):
        workbook("=1+1")
    with pytest.raises(InputError, match="line 3: column 'count' holds the error #DIV/0!"):
        workbook("#DIV/0!")


def test_a_parquet_index_that_is_a_column_too(read):
    found = read(
        table(), "t.parquet", lambda f, path: f.set_index("count", drop=False).to_parquet(path)
    )
    assert found.digest == read(table()).digest


def test_other_encodings_and_a_missing_header_are_named(read):
    with pytest.raises(InputError, match="--encoding=cp1252"):
        read(table(), write=csv(encoding="cp1252"))
    for flags in ({}, {"label_column": "high"}):
        with pytest.raises(InputError, match="no header"):
            read(table(), write=csv(header=False), **flags)


@pytest.mark.parametrize("word", ["None", "-"])
def test_words_for_no_label(read, word):
    frame = table().fillna({"label": word})
    assert read(frame).class_names == ("high", "low")
    assert word in read(frame, keep_labels=(word,)).class_names
    assert word in read(frame.replace({"label": {"low": word}})).class_names


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["NA", "EU", ""], ["EU", "NA"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["1st", "2nd", "3rd"], ["1st", "2nd", "3rd"]),
        (["18-25", "26-40", "older"], ["18-25", "26-40", "older"]),
    ],
)
def test_categories(read, cells, categories):
    dataset = read(table().assign(kind=cells * 20))
    assert dataset.columns[2].categories == categories
    np.testing.assert_array_equal(
        dataset.inputs(np.arange(3))[:, 3:], np.equal.outer(cells, categories)
    )
    assert any("differ only in case" in note for note in dataset.notes) == ("AA" in cells)


def test_a_class_may_be_called_total(read):
    frame = table().dropna().sort_values("label").replace({"low": "Total"}).iloc[:, ::-1]
    assert read(frame).class_names == ("Total", "high")


@pytest.mark.parametrize("change", [lambda v: v * 1e-9, lambda v: v + 1.7e9], ids=["tiny", "far"])
def test_a_columns_scale_and_offset_do_not_reach_the_network(tmp_path, change):
    def inputs(frame):
        frame.to_csv(tmp_path / "t.csv", index=False)
        frame[:9].assign(count=7).to_csv(tmp_path / "test.csv", index=False)
        plan = make_plan(
            RunRequest.of(dataset=tmp_path / "t.csv", test_dataset=tmp_path / "test.csv")
        )
        raw = plan.dataset.inputs(np.arange(60))
        return plan.inputs(np.arange(60)), plan.space._layer(raw.shape[1:])(raw)

    frame = table()
    for found in inputs(frame.assign(größe=change(frame["größe"]))):
        np.testing.assert_allclose(found, inputs(frame)[0], atol=1e-4)
