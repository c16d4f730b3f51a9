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
        frame.to_csv(tmp_path / "test.csv", index=False)
        plan = make_plan(
            RunRequest.of(dataset=tmp_path / "t.csv", test_dataset=tmp_path / "test.csv")
        )
        raw = plan.dataset.inputs(np.arange(60))
        return plan.inputs(np.arange(60)), plan.space._layer(raw.shape[1:])(raw)

    frame = table()
    for found in inputs(frame.assign(größe=change(frame["größe"]))):
        np.testing.assert_allclose(found, inputs(frame)[0], atol=1e-4)
