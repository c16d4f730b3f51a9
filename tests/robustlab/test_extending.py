"""A norm is one class, and a user's method has the hooks that the built-in ones use."""

import numpy as np
import pytest
import tensorflow as tf

import robustlab
from core.formats import read_json
from storage.run_folder import RunFolder
from tests.helpers import dense_network, sgd_gradient
from threat.norms import NORMS, Norm
from threat.rows import row_max, row_sum

OWN_METHOD = """
import robustlab


class Mine(robustlab.L1Adversarial):
    @classmethod
    def for_run(cls, run, network, **arguments):
        return cls(network, run.usual_radius("l2") / 2, norm="l2", ascent_steps=1, **arguments)

    def before_training(self, run):
        twin = run.new_network()
        run.train_plainly(twin, 100, "A head start")
        self.network.set_weights(twin.get_weights())

    def after_training(self, run, network):
        broken = run.broken_rows(network, "validation", self.training_threat())
        return {"mine": [self.adversary.epsilon, len(broken)], "clean_error": -1}
"""


class L1(Norm):
    name, label, order = "l1", "l1", 1

    def project(self, ball, z):
        offset = ball.box.clip(z, ball.x) - ball.x
        return ball.x + offset * tf.minimum(ball.radius / (row_sum(tf.abs(offset)) + 1e-20), 1)

    def steepest_step(self, ball, z, gradient):
        return tf.where(tf.abs(gradient) == row_max(tf.abs(gradient)), tf.sign(gradient), 0)

    def random_start(self, ball, noise):
        return 0 * noise("uniform")


def test_a_new_norm_is_attacked_certified_reported_and_trained_against(monkeypatch):
    monkeypatch.setitem(NORMS, "l1", L1())
    random = np.random.default_rng(0)
    kernel, x = random.normal(size=(5, 2)), random.normal(size=(80, 5)).astype(np.float32)
    network, y = dense_network([kernel, [0, 0]]), np.argmax(x @ kernel, axis=1)
    worst = np.abs(np.diff(x @ kernel))[:, 0] - 0.7 * np.abs(np.diff(kernel)).max()
    report = robustlab.evaluate(network, x, y, bounds=None, norm="l1", epsilon=0.7, certify=True)
    (row,) = report.results
    assert 0.1 < row["robust_error"] == row["certified_error"] == np.mean(worst < 0)
    assert "in the l1 norm" in report.to_dict()["statement"]
    _, logs = sgd_gradient(robustlab.L1Adversarial(network, 0.7, norm="l1", bounds=None), x, y)
    assert logs["labeled_loss"] == pytest.approx(np.mean(np.logaddexp(0, -worst)), rel=1e-5)


def test_an_own_method_is_made_prepared_and_measured_through_its_hooks(digits_file, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_METHOD)
    flags = {"dataset": digits_file, "network": "linear", "shift": 0, "steps": 1, "report": False}
    run = robustlab.train(method=f"{tmp_path}/mine.py:Mine", out=tmp_path / "run", **flags)
    result, radius = read_json(run / "result.json"), RunFolder(run).flags()["eval_epsilon"]
    assert result["mine"] == [radius / 2, result["validation_labels"]]
    assert 0 < result["clean_error"] < 0.4
