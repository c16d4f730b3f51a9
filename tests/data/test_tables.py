"""CSV files as people and spreadsheets save them."""

import numpy as np
import pytest

from core.errors import InputError
from data.dataset import TEST, TRAIN
from data.sources import Expected, load_dataset
from data.tables.columns import Column, fixed_features, input_names
from flags.data import DataConfig

CLEAN = """kind,colour,length,mass
ant,red,1.5,1200
bee,black,,3750
,red,2.25,900
ant,,0.5,-40
bee,black,3,15
"""


@pytest.fixture
def read(tmp_path):
    def read(text, known=None, **flags):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_dataset(
            DataConfig(**{"dataset": str(path), "label_column": "kind"} | flags),
            Expected(columns=known),
        )

    return read


def test_the_encoding(read):
    dataset = read(CLEAN, fixed_columns=("Mass",))
    assert (list(dataset.y), dataset.class_names) == ([0, 1, -1, 0, 1], ("ant", "bee"))
    fill = dataset.columns[1].fill
    assert fill in (1.5, 1.875, 2.25)  # A median of the rows that are not held out for the test.
    expected = [
        [0, 1, 1.5, 0, 1200],
        [1, 0, fill, 1, 3750],
        [0, 1, 2.25, 0, 900],
        [0, 0, 0.5, 0, -40],
        [1, 0, 3, 0, 15],
    ]
    np.testing.assert_array_equal(dataset.inputs(np.arange(5)), expected)
    assert list(fixed_features(dataset.columns)) == [True, True, False, True, True]


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": SEMICOLONS,
    "thousands with a decimal comma": SEMICOLONS.replace("1200", "1.200").replace("3750", "3 750"),
    "thousands with a decimal point": CLEAN.replace("1200", '"1,200"'),
    "tabs": CLEAN.replace(",", "\t"),
    "a title and blank rows": "Insects by kind,,,\n\n"
    + CLEAN.replace("\nbee", "\n,,,\n\nbee")
    + "\n\n",
    "spaces and case in names": CLEAN.replace("kind,colour", " Kind , COLOUR").replace(
        ",red,2", ", red ,2"
    ),
    "words for a missing number": CLEAN.replace("black,,", "black,NA,").replace(
        "\n,red", "\nN/A,red"
    ),
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "the index of pandas": "".join(
        f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())
    ),
    "a row of dashes, and a NUL": CLEAN.replace("\nant,red", "\n,-,-,-\nant\0,red"),
    "a true minus sign": CLEAN.replace("-40", "\u221240"),
}


@pytest.mark.parametrize("name", SAME)
def test_variants_read_like_the_clean_file(read, name):
    assert read(SAME[name]).digest == read(CLEAN).digest


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("kind", "sort"), "no column named 'kind'.*sort, colour"),
        (CLEAN.replace("mass", "Length"), "two columns named 'length'"),
        (CLEAN.replace("3750", "3750 g"), "line 3: column 'mass' holds numbers, and '3750 g'"),
        (CLEAN.replace("900", "#DIV/0!"), "line 4: column 'mass'"),
        (CLEAN.replace("900", "1e99"), "too large"),
        (CLEAN.replace("2.25", '"2,25"'), "different decimal marks"),
        (CLEAN.replace("2.25", "2,25"), "line 4: there are 5 cells"),
        (CLEAN.replace(",-40", ""), "line 5: there are 3 cells"),
        (CLEAN + "Total,,7.25,5825\n", "looks like a total"),
        (CLEAN.replace("red,2", "red.,2"), "both 'red' and 'red.'"),
        (CLEAN.replace("ant,,", "\uff41nt,,"), "classes has both"),
        (CLEAN + CLEAN, "header stands again"),
        ("kind;a\nx;1.234\ny;12\n", "--decimal=point or --decimal=comma"),
        ("kind,day\nx,2024-01-02\ny,2024-01-03\n", "column 'day'.*--drop_columns"),
        (
            "kind,who\n" + "".join(f"x,name{i}\n" for i in range(30)),
            "like an ID.*--drop_columns='who'",
        ),
        ("kind,a\n", "no rows"),
        (CLEAN.replace("red", "r\xe9d").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_flags_settle_what_is_unclear(read):
    assert read("kind;a\nx;1.234\ny;12\n", decimal="comma").inputs(np.arange(1)) == 1234
    dataset = read(CLEAN, drop_columns=("length",), categorical_columns=("mass",))
    assert [(c.name, c.width) for c in dataset.columns] == [("colour", 2), ("mass", 5)]
    with pytest.raises(InputError, match="no column named 'lenght'"):
        read(CLEAN, drop_columns=("lenght",))


def test_a_row_counter_is_left_out(read):
    dataset = read("id,kind,a\n" + "".join(f"{i + 7},{i // 15},{i * i}\n" for i in range(30)))
    assert [column.name for column in dataset.columns] == ["a"]
    assert "only numbers the rows" in dataset.notes[0]


@pytest.mark.parametrize(
    ("labels", "names", "y"),
    [
        ("1.0,2,,10.0", ("1", "2", "10"), [0, 1, -1, 2]),
        ("-1,+1,,1", ("-1", "1"), [0, 1, -1, 1]),
        ("0,1,-1,2", ("0", "1", "2"), [0, 1, -1, 2]),
        ("Cat,cat,Cat,None", ("Cat", "None"), [0, 0, 0, 1]),
        ("\xe9,e\u0301,b,b", ("b", "\xe9"), [1, 1, 0, 0]),
        ("a,A,a,b", ("A", "a", "b"), [1, 0, 1, 2]),
    ],
)
def test_labels(read, labels, names, y):
    dataset = read("kind,v\n" + "".join(f"{label},0.5\n" for label in labels.split(",")))
    assert (dataset.class_names, list(dataset.y)) == (names, y)


def test_new_data_is_encoded_by_a_trained_models_columns(read):
    known = read(CLEAN).columns
    dataset = read("Mass,extra,length,kind,colour\n7,x,,bee,green\n", known)
    np.testing.assert_array_equal(dataset.inputs(np.arange(1)), [[0, 0, known[1].fill, 1, 7]])
    assert any("'green' in colour" in note for note in dataset.notes)


def test_more_files_for_the_test_and_for_unlabelled_rows(read, tmp_path):
    (tmp_path / "test.csv").write_text("mass;kind;length;colour\n1;ant;2;red\n")
    (tmp_path / "more.csv").write_text("colour,length,mass\nred,4,5\n")
    dataset = read(
        CLEAN, test_dataset=str(tmp_path / "test.csv"), unlabeled_dataset=str(tmp_path / "more.csv")
    )
    assert (list(dataset.y[5:]), list(dataset.parts[5:])) == ([-1, 0], [TRAIN, TEST])
    np.testing.assert_array_equal(dataset.inputs(np.array([6])), [[0, 1, 2, 0, 1]])


def test_serving_names_are_distinct_identifiers():
    names = ["Mean radius", "mean-radius", "2nd", "\u8eab\u9577"]
    assert input_names([Column(name) for name in names]) == [
        "mean_radius",
        "mean_radius_",
        "column_2nd",
        "column",
    ]


def test_a_quote_left_open_in_the_last_column_is_refused(read):
    with pytest.raises(InputError, match="quote left open"):
        read('a,kind\n1,ant\n2,"bee\n3,ant\n4,bee\n')


def test_digits_of_another_script_are_refused_by_name(read):
    with pytest.raises(InputError, match="column 'a'"):
        read("a,kind\n\u0661,ant\n2,bee\n")
