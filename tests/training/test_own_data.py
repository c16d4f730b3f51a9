"""From a user's files to a served model."""

import json
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import robustlab
from training.plan import make_plan
from training.request import RunRequest


@pytest.mark.serves
@pytest.mark.usefixtures("unchecked")
def test_served_image_files_get_the_classes_that_evaluation_sees(sample, tmp_path):
    files = []
    for i, (x, y) in enumerate(zip(sample["x_train"][:90], sample["y_train"], strict=False)):
        image = Image.fromarray(x[..., 0]).resize((20 + i, 50)).convert(("L", "RGB", "RGBA")[i % 3])
        files.append(
            tmp_path
            / "images"
            / ("train", "test")[i % 2]
            / ("even", "\u00f6dd")[y % 2]
            / f"{i:02}.{'png' if i % 3 == 2 else 'JPG'}"
        )
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        image.save(files[-1], exif=Image.Exif() if i % 5 else turned())
    run = robustlab.train(
        method="erm",
        dataset=tmp_path / "images",
        data_dir=tmp_path,
        image_size=12,
        validation_labels=0,
        steps=20,
        report=False,
        out=tmp_path / "run",
    )
    loaded, tested = tf.saved_model.load(run / "saved_model"), sorted(files[1::2])
    served = loaded.signatures["classify"](
        image_bytes=tf.constant([file.read_bytes() for file in tested])
    )
    wrong = [
        name.decode() != file.parent.name
        for name, file in zip(served["class_name"].numpy(), tested, strict=True)
    ]
    report = robustlab.evaluate(
        run / "saved_model",
        dataset=tmp_path / "images/test",
        data_dir=tmp_path,
        attack="fgsm",
        epsilon=0,
        save_adversarial=True,
    )
    assert report.clean_error == np.mean(wrong)
    np.testing.assert_allclose(
        served["logits"],
        loaded.signatures["serving_default"](inputs=report.adversarial[0])["logits"],
        atol=1e-5,
    )


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The class follows the size, whose unit is far from 1. Four labels in five are blank."""
    random = np.random.default_rng(0)
    size = random.normal(5000, 800, 600).round()
    age = random.normal(40, 9, 600).round(1)
    home = random.choice(["Sea Side", "hill"], 600)
    age[::17] = np.nan
    labels = np.where(np.arange(600) % 5, "", np.where(size > 5000, "large", "small"))
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(
        "Body size,age,home,kind\n"
        + "".join(f"{a},{b},{c},{d}\n" for a, b, c, d in zip(size, age, home, labels, strict=True))
    )
    run = robustlab.train(
        dataset=path,
        label_column="kind",
        fixed_columns="age",
        steps=200,
        validate_every=100,
        report=True,
        out=path.parent / "run",
    )
    return (
        path,
        run,
        {"body_size": np.float32(size), "age": np.float32(age), "home": np.char.upper(home)},
        labels,
    )


def test_a_table_trains_toward_a_radius_and_ends_with_a_report(table):
    _, run, _, _ = table
    report = json.loads((run / "report/report.json").read_text())
    assert (report["input_space"], report["examples"]) == ("standard", 24)
    assert report["clean_error"] < 0.15
    assert "--target_radius=" in (run / "flags.cfg").read_text()


@pytest.mark.usefixtures("unchecked")
def test_served_columns_match_evaluation_and_fixed_columns_stay(table, tmp_path):
    path, run, columns, labels = table
    (tmp_path / "new.csv").write_text(path.read_text().replace(",\n", ",large\n", 1))
    labels = np.where(np.arange(600) == 1, "large", labels)
    loaded = tf.saved_model.load(run / "saved_model")
    served = loaded.signatures["classify"](
        **{name: tf.constant(values[labels != ""]) for name, values in columns.items()}
    )
    # Away from their run folder, the models do not know which rows they were trained on.
    models = [
        shutil.copy(run / "model.keras", tmp_path),
        shutil.copytree(run / "saved_model", tmp_path / "saved_model"),
    ]
    report = robustlab.evaluate(
        models, dataset=tmp_path / "new.csv", attack="fgsm", epsilon=[0, 0.5], save_adversarial=True
    )
    assert {model["clean_error"] for model in report.models} == {
        np.mean(served["class_name"].numpy().astype(str) != labels[labels != ""])
    }
    assert len({model["results"][1]["robust_error"] for model in report.models}) == 1
    assert "too low" in report.to_dict()["warnings"][0]
    assert "Warning: " in str(report)
    clean, attacked = report.adversarial
    np.testing.assert_allclose(
        served["logits"],
        tf.keras.models.load_model(run / "model.keras").layers[-1](clean),
        atol=1e-4,
    )
    assert list(np.abs(attacked - clean).max(axis=0).round(4)) == [0.5, 0, 0, 0, 0]


@pytest.mark.usefixtures("unchecked")
def test_an_edited_file_is_never_scored_on_rows_that_were_trained_on(table, tmp_path):
    path, run, _, _ = table
    header, *lines = path.read_text().splitlines()
    edited = tmp_path / "edited.csv"
    edited.write_text("\n".join([header, "6001,30,hill,large", *reversed(lines)]))
    report = robustlab.evaluate(run, dataset=edited, attack="fgsm", epsilon=0).to_dict()
    result = json.loads((run / "result.json").read_text())
    assert report["examples"] == result["test_examples"] + result["validation_labels"] + 1
    assert f"{result['labels']} labelled rows are left out" in str(report["notes"])

    before, after = (
        make_plan(RunRequest.of(**flags))
        for flags in (
            {"init_from": run},
            {"init_from": run, "dataset": edited, "label_column": "kind"},
        )
    )
    old, new = (set(plan.dataset.fingerprints[plan.split.test]) for plan in (before, after))
    assert len(new - old) <= 2
    assert not before.warnings
    with pytest.raises(robustlab.InputError, match="takes the column 'home' as an input"):
        robustlab.train(init_from=run, label_column="home")
    with pytest.raises(robustlab.InputError, match="--bounds does nothing"):
        robustlab.evaluate(run, bounds=(0, 1))


def test_copies_of_test_rows_are_not_trained_on_and_a_class_without_any_is_named(digits, tmp_path):
    x, y = (part[:200] for part in digits[:2])
    shown = np.flatnonzero(y != 7)[:30]
    np.savez(tmp_path / "leak.npz", x_train=x, y_train=y, x_test=x[shown], y_test=y[shown])
    plan = make_plan(
        RunRequest.of(method="erm", dataset=tmp_path / "leak.npz", validation_labels=0)
    )
    assert sorted(plan.split.training) == sorted({*range(200)} - {*shown})
    assert re.search("No test example has the class.* 7", plan.warnings[0])


@pytest.mark.usefixtures("unchecked")
@pytest.mark.slow
def test_class_weights_save_one_rare_class_in_200(tmp_path):
    random = np.random.default_rng(0)
    y = (np.arange(8000) % 200 == 0).astype(int)
    np.savez(
        tmp_path / "rare.npz", x_train=random.normal(size=(8000, 2)) + 1.8 * y[:, None], y_train=y
    )

    def recalls(weights):
        run = robustlab.train(
            method="erm",
            network="linear",
            dataset=tmp_path / "rare.npz",
            steps=400,
            batch_size=256,
            learning_rate=0.05,
            class_weights=weights,
            validation_labels=0,
            report=False,
            out=tmp_path / weights,
        )
        report = robustlab.evaluate(run, epsilon=0.1, attack="linear")
        assert "balanced error" in str(report)
        (model,) = report.models
        assert [row["examples"] for row in model["classes"]] == [1592, 8]
        return model["classes"][1]["attacked_recall"], model["balanced_clean_error"]

    (plain_recall, plain_error), (recall, error) = recalls("none"), recalls("balanced")
    assert plain_recall <= 0.5 < recall
    assert error < 0.2 < plain_error
