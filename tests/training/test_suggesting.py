import csv
import os
import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import chisquare

import robustlab
from data.sources import load_dataset
from data.tables.sheets import read_sheet
from flags.data import DataConfig
from flags.suggestion import parse_suggest
from tests import hub
from tests.helpers import photo_folder
from training.plan import make_plan
from training.request import RunRequest
from training.suggesting.command import suggest_command
from training.suggesting.selection import choose_rows
from training.suggesting.typed_file import TypedFile
from training.suggesting.worksheet import Worksheet


def suggest(**flags):
    return suggest_command(*parse_suggest([f"--{name}={value}" for name, value in flags.items()]))


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        delimiter = ";" if ";" in file.readline() else ","
        file.seek(0)
        return list(csv.DictReader(file, delimiter=delimiter))


def fill(path, label_of, **saving):
    lines = [line | {"label": line["label"] or label_of(line)} for line in read(path)]
    pd.DataFrame(lines).to_csv(path, index=False, **saving)
    return lines


def plan_of(**flags):
    return make_plan(RunRequest.of(**flags))


def test_each_cluster_gets_a_typical_row_and_a_covered_one_gets_none():
    random = np.random.default_rng(0)
    clusters = np.repeat(np.arange(10), [300, 300, *[20] * 8])
    offsets = random.normal(0, 1, (len(clusters), 10))
    x, rows = np.float32(20 * np.eye(10)[clusters] + offsets), np.arange(len(clusters))
    typical, drawn = choose_rows(x.__getitem__, rows[1:-1], rows[[0, -1]], 10, seed=0)
    assert sorted(clusters[typical]) == list(range(1, 9)) and len(drawn) == 2
    lengths = np.linalg.norm(offsets, axis=1)
    assert lengths[typical].mean() < np.quantile(lengths, 0.2)


def test_the_rows_for_the_test_are_a_fair_draw():
    x, rows = np.float32(np.arange(20)[:, None] ** 3), np.arange(20)
    drawn = [choose_rows(x.__getitem__, rows, rows[:0], 5, seed)[1] for seed in range(400)]
    assert chisquare(np.bincount(np.concatenate(drawn), minlength=20)).pvalue > 0.01


def test_a_folder_without_labels_goes_to_a_run_in_two_rounds(tmp_path):
    truth = photo_folder(pool := tmp_path / "pool")
    with pytest.raises(robustlab.InputError, match="robustlab suggest"):
        plan_of(dataset=pool)
    out = suggest(dataset=pool, count=20)
    blank = read(out)
    assert out == pool / "labels.csv" and list(blank[0]) == ["file", "label", "suggested_for"]
    assert len(blank) == 20 and not any(line["label"] for line in blank)
    page = (pool / "labels.html").read_text()
    assert re.findall(r'alt="(.*?)"', page) == [line["file"] for line in blank]
    assert read(suggest(dataset=pool, count=20)) == blank
    with pytest.raises(robustlab.InputError, match="has no labels yet"):
        plan_of(dataset=pool)

    pd.DataFrame(blank).assign(remark="=é").to_csv(out, index=False)
    first = fill(out, lambda line: truth[line["file"]], sep=";", encoding="utf-8-sig")
    both = read(suggest(dataset=pool, count=10))
    assert both[:20] == first
    assert len({line["file"] for line in both}) == 30
    fill(out, lambda line: truth[line["file"]])
    tidy = (text := out.read_text()).replace("suggested_for", "Suggested For")
    out.write_text(tidy)
    plan = plan_of(dataset=pool)
    marked = {line["file"] for line in both if line["suggested_for"] == "test"}
    assert {plan.dataset.files[row].name for row in plan.split.test} == marked and len(marked) == 6
    assert (len(plan.split.labeled), len(plan.split.unlabeled)) == (24, 60)
    with pytest.raises(robustlab.InputError, match="suggested as typical"):
        plan_of(dataset=pool, test_dataset=pool)
    head = plan_of(dataset=pool, network=hub.DINOV2)
    np.testing.assert_array_equal(head.split.test, plan.split.test)

    out.write_text(text)
    lines = pd.read_csv(out)
    lines.assign(label=lines.label.mask(lines.suggested_for == "test")).to_csv(out, index=False)
    with pytest.raises(robustlab.InputError, match="marked for the test"):
        plan_of(dataset=pool)


def test_class_folders_keep_their_labels_and_their_fifth(tmp_path):
    truth = photo_folder(pool := tmp_path / "pool", 30, sorts=True)
    with pytest.raises(robustlab.InputError, match="--ignore_labels"):
        suggest(dataset=pool, count=5)
    assert (
        len(read(suggest(dataset=pool, count=5, ignore_labels=True, out=tmp_path / "a.csv"))) == 5
    )
    more = photo_folder(pool / "unlabeled", 30, side=57)
    (pool / "unlabeled/000.png").rename(pool / "-=odd.png")
    before = plan_of(dataset=pool)
    out = suggest(dataset=pool, count=30)
    assert {line["file"]: line["label"] for line in read(out)[:30]} == truth
    assert "'-=odd.png" in out.read_text()
    fill(out, lambda line: more.get(line["file"][-7:], "blue"))
    after = plan_of(dataset=pool)
    old, new = ({plan.dataset.files[row] for row in plan.split.test} for plan in (before, after))
    assert old < new and len(new) == 6 + 6 and len(after.split.labeled) == 48


def test_an_array_with_a_test_part_trains_on_every_suggested_row(digits, tmp_path):
    x, y, x_test, y_test = digits
    np.savez(data := tmp_path / "digits.npz", x_train=x, x_test=x_test, y_test=y_test)
    out = suggest(dataset=data, count=50, out=tmp_path / "labels.csv")
    fill(out, lambda line: y[int(line["row"]) - 1])
    plan = plan_of(dataset=data, label_file=out)
    assert (len(plan.split.labeled), len(plan.split.test)) == (50, 200)
    np.testing.assert_array_equal(plan.dataset.y[plan.split.labeled], y[plan.split.labeled])

    np.save(lone := tmp_path / "lone.npy", x)
    assert len(plan_of(dataset=lone, label_file=out).split.test) == 10
    np.save(lone, x[::-1])
    with pytest.raises(robustlab.InputError, match="is not the one that"):
        plan_of(dataset=lone, label_file=out)


def test_a_table_shows_its_cells_and_a_model_doubts_a_wrong_label(tmp_path):
    random, y = np.random.default_rng(0), np.arange(300) % 2
    frame = pd.DataFrame({"name": [f"=n{i}" for i in range(300)], "size": random.normal(9 * y)})
    frame.assign(weight=random.normal(9 * y)).to_csv(table := tmp_path / "table.csv", index=False)
    flags = {"dataset": table, "drop_columns": "name"}
    out = suggest(count=40, out=tmp_path / "labels.csv", **flags)
    lines = fill(out, lambda line: "ab"[y[int(line["row"]) - 1]])
    assert all(line["name"] == f"'=n{int(line['row']) - 1}" for line in lines)
    with pytest.raises(robustlab.InputError, match="Pass it as --label_file"):
        plan_of(dataset=out)
    run = robustlab.train(
        method="erm",
        network="linear",
        steps=200,
        learning_rate=0.1,
        label_file=out,
        out=tmp_path / "run",
        **flags,
    )
    lines[3]["label"], lines[7]["label"] = "ba"["ab".index(lines[3]["label"])], "slip"
    pd.DataFrame(lines).to_csv(out, index=False)
    checked = read(suggest(count=0, out=out, model=run, **flags))
    assert [i for i, line in enumerate(checked) if line["doubt"]] == [3, 7]
    assert [line["label"] for line in checked] == [line["label"] for line in lines]


def test_labels_that_are_saved_during_a_long_pass_are_kept(tmp_path, monkeypatch):
    np.save(data := tmp_path / "x.npy", np.random.default_rng(0).random((20, 3)))
    out = suggest(dataset=data, count=5, out=tmp_path / "labels.csv")
    monkeypatch.setattr(Worksheet, "suggest", lambda *_: fill(out, lambda line: "mine"))
    with pytest.raises(robustlab.InputError, match="was saved meanwhile"):
        suggest(dataset=data, count=9, out=out)
    assert [line["label"] for line in read(out)] == ["mine"] * 5


def test_a_suggested_image_in_a_test_folder_is_no_test_row(tmp_path):
    truth = {
        f"{part}/{name}": label
        for part, side in (("train", 8), ("test", 9))
        for name, label in photo_folder(tmp_path / "pool" / part, 9, side).items()
    }
    known = [f"{name},{label}\n" for name, label in truth.items() if name[-5] in "012"]
    (tmp_path / "pool/labels.csv").write_text("image,class\n" + "".join(known))
    lines = pd.read_csv(out := suggest(dataset=tmp_path / "pool", count=12, teacher="none"))
    assert list(lines) == ["image", "class"] and len(lines) == 18
    lines.assign(**{"class": lines.image.map(truth)}).to_csv(out, index=False)
    plan = plan_of(dataset=tmp_path / "pool")
    assert (len(plan.split.test), len(plan.split.labeled)) == (3, 15)


def test_a_file_of_someone_elses_is_left_alone(tmp_path):
    photo_folder(pool := tmp_path / "pool", 6)
    for name, text in {"a.csv": "day,cost\n1,2\n", "b.html": "<p>Mine"}.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(robustlab.InputError, match=name):
            suggest(dataset=pool, count=3, out=(tmp_path / name).with_suffix(".csv"))
        assert (tmp_path / name).read_text() == text


@pytest.mark.parametrize(
    ("encoding", "mark", "end"),
    [("utf-8", ",", "\n"), ("cp1252", ";", "\r\n"), ("utf-16", "\t", "\r\n")],
)
def test_a_typed_list_only_gains_lines(tmp_path, encoding, mark, end):
    photo_folder(pool := tmp_path / "pool", 20, side=8)
    typed = (
        'Toys count\n\nfile,label,remark\n001.png,Käse,"a\nb"\n001.png,Käse,again\n002.png,Öl,+1'
    )
    before = typed.replace(",", mark).replace("\n", end).encode(encoding)
    (own := tmp_path / "mine.csv").write_bytes(before)
    own.chmod(0o600)
    (pool / "labels.csv").symlink_to(own)
    os.link(own, twin := tmp_path / "twin.csv")
    for count in (3, 5):
        suggest(dataset=pool, count=count, teacher="none", encoding=encoding)
    assert twin.read_bytes().startswith(before) and (pool / "labels.csv").is_symlink()
    assert own.stat().st_mode & 0o777 == 0o600
    added = own.read_bytes().decode(encoding).partition("+1")[2]
    assert re.fullmatch(rf"{end}(0\d\d\.png{mark}{mark}{end}){{5}}", added)
    dataset = load_dataset(DataConfig(dataset=str(pool), encoding=encoding))
    assert dataset.class_names == ("Käse", "Öl")
    assert len(dataset.suggested) + len(dataset.drawn) == 5


def test_one_encoding_reads_a_table_and_its_labels(tmp_path):
    frame = pd.DataFrame({"größe": np.arange(40) / 3, "stadt": ["Köln", "Bonn"] * 20})
    frame.to_csv(table := tmp_path / "t.csv", index=False, encoding="cp1252")
    out = suggest(dataset=table, encoding="cp1252", count=10, out=tmp_path / "labels.csv")
    lines = pd.read_csv(out, encoding="cp1252").assign(label=["Käse", "Öl"] * 5)
    for saved_as in ("cp1252", "utf-8-sig"):
        lines.to_csv(out, index=False, encoding=saved_as)
        plan = plan_of(dataset=table, label_file=out, encoding="cp1252")
        assert plan.dataset.class_names == ("Käse", "Öl")


def test_a_cell_is_set_without_a_change_to_any_other(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b'row;label\r\n1; "a;""b"\r\n\r\n2;=c \r\n')
    file = TypedFile(read_sheet(path, DataConfig(), ["label"], None), [], None)
    file.set_cell(2, "doubt", "=x;y")
    file.write(path)
    assert path.read_bytes() == b'row;label;doubt\r\n1; "a;""b";\r\n\r\n2;=c ;"\'=x;y"\r\n'


def grey_images(folder, count):
    folder.mkdir(parents=True)
    random = np.random.default_rng(list(folder.name.encode()))
    for number in range(count):
        pixels = random.integers(256, size=(12, 12), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def test_sub_folders_that_a_list_contradicts_never_become_its_labels(tmp_path):
    for month in ("may", "june"):
        grey_images(tmp_path / month, 8)
    (tmp_path / "labels.csv").write_text("file,label\nmay/0.png,cat\nmay/1.png,dog\n")
    with pytest.raises(robustlab.InputError, match="give the images different classes"):
        load_dataset(DataConfig(dataset=str(tmp_path)))
    lines = read(suggest(dataset=tmp_path, count=5))
    assert [line["label"] for line in lines] == ["cat", "dog", *[""] * 5]
    assert load_dataset(DataConfig(dataset=str(tmp_path))).class_names == ("cat", "dog")


def test_after_a_failed_write_the_folders_labels_are_still_copied(tmp_path, monkeypatch):
    for name in ("cat", "dog", "unlabeled"):
        grey_images(tmp_path / name, 6)
    (tmp_path / "labels.csv").write_text("file,label\nunlabeled/0.png,cat\n")
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(TypedFile, "write", mock.Mock(side_effect=PermissionError))
        suggest(dataset=tmp_path, count=5)
    assert sum(bool(line["label"]) for line in read(suggest(dataset=tmp_path, count=5))) == 13


def test_a_new_column_follows_a_heading_of_two_lines(tmp_path):
    (file := tmp_path / "labels.csv").write_text('Title\nfile,label,"checked\nby"\na.png,cat,Al\n')
    typed = TypedFile(read_sheet(file, DataConfig(), ["label"], None), [], None)
    typed.set_cell(0, "doubt", "dog")
    typed.write(file)
    assert file.read_text() == 'Title\nfile,label,"checked\nby",doubt\na.png,cat,Al,dog\n'
