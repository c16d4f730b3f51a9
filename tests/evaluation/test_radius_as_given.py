"""A proved radius is about the input that the user gave."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import robustlab
from data.images.decoding import decode_image
from data.images.enlargement import Enlargement


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return file.getvalue()


@pytest.mark.parametrize(("side", "shape"), [(4, (8, 8, 1)), (5, (8, 8, 1)), (7, (8, 12, 3))])
@pytest.mark.parametrize("order", [2, np.inf])
def test_no_change_of_a_file_moves_its_enlargement_farther_than_stated(side, shape, order):
    random, enlargement = np.random.default_rng(0), Enlargement.of([[side, side, 1]], shape, 1.0)
    for size in (1, 1, 1, 2, 20):
        before = random.integers(20, 230, (side, side))
        after = before + size * (random.random(before.shape) < random.choice([0.1, 1]))
        one, other = (decode_image(png(np.uint8(x)), shape)[0].numpy() for x in (before, after))
        radius = np.linalg.norm((after - before).ravel(), order)
        (covered,) = enlargement.in_the_network(radius, order)
        assert np.linalg.norm((1.0 * other - one).ravel(), order) <= covered + 1e-6
        assert enlargement.in_the_file(covered, order).numpy() == pytest.approx(radius, abs=1e-4)


@pytest.mark.serves
@pytest.mark.usefixtures("unchecked")
def test_a_file_of_half_the_side_has_half_the_radius_everywhere(digits, digits_file, tmp_path):
    flags = {"method": "erm", "network": "linear", "steps": 60}
    run = robustlab.train(dataset=digits_file, out=tmp_path / "run", **flags)
    classify, radii, proved = (
        tf.saved_model.load(run / "saved_model").signatures["classify"],
        {},
        {},
    )
    for side, epsilon in ((7, 0.05), (14, 0.1)):
        for number, (x, y) in enumerate(zip(digits[2][:40], digits[3], strict=False)):
            (folder := tmp_path / str(side) / str(y)).mkdir(parents=True, exist_ok=True)
            small = Image.fromarray(np.uint8(255 * x[::2, ::2, 0]))
            small.resize((side, side), Image.NEAREST).save(folder / f"{number}.png")
        answers = robustlab.predict(run, folder.parent)
        radii[side] = answers.certified_radius
        files = [(folder.parent / name).read_bytes() for name in answers.file]
        served = classify(image_bytes=tf.constant(files))["certified_radius"]
        np.testing.assert_allclose(served, radii[side], atol=1e-4)
        report = robustlab.evaluate(run, dataset=folder.parent, epsilon=epsilon, attack="linear")
        proved[side] = report.results[0]["proved"]
    np.testing.assert_allclose(radii[7], radii[14] / 2, atol=1e-5)
    assert 0 < proved[7] == proved[14] < 1 - report.clean_error


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("network", [None, "lipschitz"])
def test_nothing_is_proved_where_nothing_may_move(network, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.choice([*"xyz"], 200), "b": random.choice([*"uv"], 200)})
    labeled = table.assign(label=np.where(table.a == "x", "p", "q"))
    run = robustlab.train(dataset=labeled, network=network, steps=10, out=tmp_path)
    assert json.loads((run / "result.json").read_text())["certified_error"] is None
    assert not robustlab.predict(run, table).certified_radius.any()
    assert robustlab.evaluate(run, attack="fgsm").results[0].get("certified_error") is None
    with pytest.raises(robustlab.InputError, match="nothing to prove"):
        robustlab.predict(run, table, certify=True)


@pytest.mark.serves
def test_a_first_blank_is_flagged_and_an_attackers_limit_is_not(tmp_path, caplog):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"bill": random.normal(size=200), "town": random.choice([*"uv"], 200)})
    threat = pd.DataFrame({"column": ["bill"], "change": [0.1], "lowest": [0]})
    flags = {"threat": threat, "method": "erm", "network": "linear", "steps": 2}
    run = robustlab.train(x=table, y=table.bill > 0, out=tmp_path, **flags)
    new = pd.DataFrame({"bill": [-0.5, np.nan, 0.5, 99], "town": ["u", "u", "", "u"]})
    caplog.set_level("INFO", "robustlab")
    doubts = robustlab.predict(run, new).doubt.str[:13].tolist()
    assert doubts == ["", "bill is blank", "town is blank", "bill is out o"]
    assert "no proof covers a change in: " in caplog.text
    classify = tf.saved_model.load(run / "saved_model").signatures["classify"]
    served = classify(bill=np.float32(new.bill), town=tf.constant(new.town.tolist()))
    assert served["out_of_range"].numpy().tolist() == [False, True, True, True]
