"""No model is tested on a row that it was trained on."""

import itertools

import numpy as np
import pandas as pd
import pytest

import robustlab
from data.dataset import TEST, TRAIN, Dataset, Stacked
from data.seen_rows import SeenRows
from data.splits import split_rows
from storage.opening import open_model
from tests.helpers import dense_network
from training.plan import make_plan
from training.request import RunRequest

QUICK = {"attack": "linear", "epsilon": 0.1}


def dataset_of(x, y, parts=TRAIN):
    return Dataset(Stacked([np.float32(x)]), y, np.broadcast_to(parts, len(y)), ("a", "b"), "")


@pytest.mark.parametrize("seed", range(4))
def test_copies_stay_on_one_side(seed):
    random = np.random.default_rng(seed)
    source, y = random.integers(100, size=500), random.integers(-1, 2, size=500)
    parts = np.where(np.arange(500) < 20 * (seed % 2), TEST, TRAIN)
    split = split_rows(dataset_of(random.random((100, 3))[source], y, parts), 50, 20, seed, True)
    for one, other in itertools.combinations((split.training, split.validation, split.test), 2):
        assert len(one) * len(other)
        assert not set(source[one]) & set(source[other])


def test_rows_of_a_few_categories_are_no_copies():
    x = np.random.default_rng(0).integers(2, size=(500, 2))
    split = split_rows(dataset_of(x, x[:, 0] ^ x[:, 1]), "all", 0, 0, True)
    assert (len(split.test), len(split.labeled)) == (100, 400)
    assert len(np.unique(x[split.test], axis=0)) == 4


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("shape", [(5,), (8, 8, 1)])
def test_a_run_is_not_tested_on_its_training_rows_as_arrays(shape, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(60, *shape), dtype=np.uint8)
    x, y = pixels / 255, np.arange(60) % 2
    stored = pixels if len(shape) == 3 else x
    flags = {"method": "erm", "network": "linear", "steps": 2, "validation_labels": 0}
    np.savez(
        file := tmp_path / "a.npz",
        x_train=stored[:40],
        y_train=y[:40],
        x_test=stored[40:],
        y_test=y[40:],
    )
    run = robustlab.train(dataset=file, out=tmp_path / "run", report=False, **flags)
    assert robustlab.evaluate(run, x, y, **QUICK).to_dict()["examples"] == 20
    with pytest.raises(robustlab.InputError, match="no labelled rows that the model was not"):
        robustlab.evaluate(run, x[:40], y[:40], **QUICK)


@pytest.mark.usefixtures("unchecked")
def test_fit_remembers_its_rows_and_names_a_collapse(caplog):
    x, y = np.random.default_rng(0).random((60, 2)), np.arange(60) % 2
    model = robustlab.ERM(dense_network([np.zeros((2, 2)), [0, 9]]))
    model.fit(x[:40], y[:40], epochs=1, verbose=0)
    assert "Training collapsed" in caplog.text
    assert robustlab.evaluate(model.network, x, y, **QUICK).to_dict()["examples"] == 20
    assert "of the training data" in str(robustlab.evaluate(model, x[:40], y[:40], **QUICK))


@pytest.mark.usefixtures("unchecked")
def test_float_copies_are_left_out_by_every_entry(tmp_path):
    x, y = np.random.default_rng(0).integers(0, 256, (100, 4, 4, 1), np.uint8), np.arange(100) % 2
    np.savez(tmp_path / "bytes.npz", x_train=x, y_train=y)
    np.savez(floats := tmp_path / "floats.npz", x_train=x / 255, y_train=y)
    flags = {"method": "erm", "network": "linear", "steps": 2}
    run = robustlab.train(dataset=tmp_path / "bytes.npz", out=tmp_path / "run", **flags)
    first = set(make_plan(RunRequest.of(dataset=tmp_path / "bytes.npz", **flags)).split.test)
    assert robustlab.evaluate(run, dataset=floats, **QUICK).to_dict()["examples"] == len(first)
    for more in ({"init_from": run}, {"teacher": run, "labels": 20}):
        test = set(make_plan(RunRequest.of(dataset=floats, **more)).split.test)
        assert test and test <= first


@pytest.mark.usefixtures("unchecked")
def test_rows_with_a_blank_are_known_however_it_was_filled(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)).round(3), columns=[*"abc"])
    table.loc[:79, "a"], y = np.nan, np.arange(100) % 2
    flags = {"method": "erm", "network": "linear", "steps": 2}
    run = robustlab.train(dataset=table.assign(label=y), out=tmp_path / "run", **flags)
    filled = table.fillna(open_model(run).card.columns[0].fill)
    encoded = np.c_[filled.a, table.a.isna(), filled.b, filled.c]
    for x in (encoded, filled[[*"cba"]], table):
        assert robustlab.evaluate(run, x, y, **QUICK).to_dict()["examples"] == 20


@pytest.mark.usefixtures("unchecked")
def test_repeated_arrays_count_once_in_every_interval():
    x = np.tile(np.random.default_rng(0).random((20, 2), "float32"), (100, 1))
    model = dense_network([np.eye(2), np.zeros(2)])
    report = robustlab.evaluate(model, x, x.argmax(1), norm="l2", epsilon=0.002, attack="linear")
    assert report.to_dict()["independent_examples"] == 20
    assert report.models[0]["clean_interval"][1] == pytest.approx(1 - 0.025 ** (1 / 20))
    assert report.results[0]["shift_error"] > 0.25


def test_a_table_of_few_values_is_known_when_it_comes_back_with_more_rows():
    random = np.random.default_rng(0)
    x, independent = random.integers(2, size=(2, 1501, 10))
    first, grown, other = (dataset_of(z, z[:, 0]) for z in (x[:1500], x, independent))
    seen, rows = SeenRows.of(first, np.arange(1200)), np.arange(1501)
    assert set(range(1200)) <= set(seen.among_the_commonplace(grown, rows))
    assert not len(seen.among_the_commonplace(other, rows))
