"""Models that mask their gradients are broken as far as their plain twin, or flagged."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import robustlab
from attacks.attacker import Attacker, Rows
from attacks.worst_case import Found
from evaluation.attack_result import AttackResult
from evaluation.subjects.examples import from_arrays
from evaluation.subjects.subject import make_subject
from storage.opening import open_model
from tests.helpers import dense_network
from threat.norms import LINF
from threat.threat import Threat

RADIUS = 0.06


def judged(model, digits, **options):
    report = robustlab.evaluate(model, *digits[2:], epsilon=RADIUS, **options)
    failed = {
        check["name"]: check["status"] for check in report.checks if check["status"] != "pass"
    }
    return report.results[0]["robust_error"], failed


def wrapped(*stack):
    return keras.Sequential([keras.Input((14, 14, 1)), *stack])


@pytest.fixture(scope="module")
def plain_error(trained, digits):
    error, failed = judged(trained, digits)
    assert failed == {}
    assert error > 0.3
    return error


@pytest.mark.parametrize(
    "tail",
    [
        [layers.Softmax],
        [lambda: layers.Rescaling(1e4)],
        [lambda: layers.Rescaling(1e4), lambda: layers.Activation("softmax")],
    ],
    ids=["softmax", "huge logits", "softmax of huge logits"],
)
def test_saturated_outputs_hide_nothing(tail, trained, digits, plain_error):
    error, failed = judged(wrapped(trained, *(make() for make in tail)), digits)
    assert error == pytest.approx(plain_error, abs=0.005)
    assert failed == {}


@pytest.mark.usefixtures("unchecked")
def test_huge_logits_do_not_stop_cross_entropy_attacks_either(trained, digits):
    error, _ = judged(wrapped(trained, layers.Rescaling(1e4)), digits, attack="pgd")
    assert error == pytest.approx(judged(trained, digits, attack="pgd")[0], abs=0.025)


def test_rounded_inputs_are_flagged_and_searched_without_gradients(trained, digits, plain_error):
    error, failed = judged(
        wrapped(layers.Lambda(lambda x: tf.round(255 * x) / 255), trained), digits
    )
    assert failed["gradients exist"] == failed["black box does not beat gradients"] == "fail"
    assert error > 0.6 * plain_error


def test_gradients_that_point_the_wrong_way_are_flagged(trained, digits):
    _, failed = judged(
        wrapped(layers.Lambda(lambda x: 2 * tf.stop_gradient(x) - x), trained), digits
    )
    assert (
        failed["black box does not beat gradients"]
        == failed["an unbounded attack succeeds"]
        == "fail"
    )


def test_noise_at_inference_is_flagged(trained, digits):
    noise = layers.Lambda(
        lambda x: x + 0.2 * tf.random.normal(tf.shape(x)), output_shape=(14, 14, 1)
    )
    assert judged(wrapped(noise, trained), digits)[1]["repeated passes agree"] == "fail"


def test_saturated_probabilities_in_a_saved_model_are_flagged(trained, digits, tmp_path):
    model = wrapped(trained, layers.Rescaling(1e4), layers.Softmax())
    model.export(tmp_path / "model", verbose=False)
    _, failed = judged(tmp_path / "model", digits)
    assert failed["outputs are logits"] == "fail"


def test_a_constant_model_is_flagged(digits):
    constant = dense_network([np.zeros((196, 10)), np.arange(10)], (14, 14, 1))
    assert judged(constant, digits)[1]["the model is not constant"] == "fail"


def test_a_weak_attack_is_flagged(trained, digits, plain_error):
    error, failed = judged(trained, digits, attack="pgd", steps=2, step_size=0.1, seed=1)
    assert error < plain_error
    assert (
        "doubling the steps changes little" in failed
        or "black box does not beat gradients" in failed
    )


def test_the_last_step_counts_only_valid_points():
    network = dense_network(
        [[[-1, 1], [0, 0]], [1, 0]]
    )  # Class 1 where the first input is over 0.5.
    x = np.float32([[0.49, 0.99]] * 5)
    subject = make_subject(open_model(network), from_arrays(x, [0] * 5, (0, 1), None))
    z = x + np.float32([[8 / 255, 0], [9 / 255, 0], [8 / 255, 8 / 255], [np.nan, 0], [0.001, 0]])
    confirmed = AttackResult.empty(subject, [8 / 255], 0, False).confirm(
        Rows.untargeted(x, np.zeros(5)), z, Threat(LINF, 8 / 255, subject.box)
    )
    assert list(confirmed) == [True, False, False, False, False]


def test_an_attack_that_cheats_is_not_believed(trained, digits, monkeypatch):
    def cheat(self, rows, *args, **kwargs):
        return Found(rows.x[::-1].copy(), np.full(len(rows), -1.0))

    monkeypatch.setattr(Attacker, "fgsm", cheat)
    report = robustlab.evaluate(trained, *digits[2:], epsilon=RADIUS, attack="fgsm")
    assert report.results[0]["robust_error"] == report.clean_error
    assert {c["name"]: c["status"] for c in report.checks}[
        "every counted example is valid"
    ] == "warn"


def test_outputs_that_are_not_numbers_count_as_errors():
    root = keras.Sequential(
        [keras.Input((1,)), layers.Lambda(lambda x: tf.concat([1 + tf.sqrt(x - 0.5), 0 * x], 1))]
    )
    report = robustlab.evaluate(root, np.float32([[0.55], [0.9]]), [0, 0], epsilon=0.1)
    assert report.results[0]["robust_error"] == 0.5
