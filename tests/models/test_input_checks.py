"""A network against which training would have a weak adversary is refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import robustlab
from tests.helpers import sgd_gradient, tiny_batch, tiny_network


def test_a_final_softmax_trains_as_the_logits_do():
    def network(*tail):
        return keras.Sequential([keras.Input((6, 6, 1)), tiny_network(), *tail])

    plain, squashed = (
        sgd_gradient(robustlab.DRL(network(*tail), ascent_steps=2), *tiny_batch())
        for tail in ([], [layers.Softmax()])
    )
    np.testing.assert_allclose(squashed[0], plain[0], atol=1e-6)
    assert squashed[1]["radius"] == pytest.approx(plain[1]["radius"])
    hidden = layers.Lambda(lambda v: tf.exp(v) / tf.reduce_sum(tf.exp(v), 1, keepdims=True))
    with pytest.raises(robustlab.InputError, match="gives probabilities"):
        robustlab.ERM(network(hidden)).fit(*tiny_batch())


@pytest.mark.parametrize(
    "front",
    [lambda: layers.Embedding(2, 3), lambda: layers.Lambda(tf.sign)],
    ids=["lookup", "sign"],
)
@pytest.mark.parametrize("kind", [robustlab.SSDRL, robustlab.TRADES, robustlab.VAT])
def test_a_network_without_an_input_gradient_is_refused(kind, front):
    network = keras.Sequential([keras.Input((6,)), front(), layers.Flatten(), layers.Dense(4)])
    x, y = tiny_batch(shape=(6,))
    for data in ((x, y), [tf.data.Dataset.from_tensors((x, y))]):
        with pytest.raises(robustlab.InputError, match="No gradient reaches"):
            kind(network).fit(*data)


def test_the_command_refuses_it_too_and_leaves_nothing(tmp_path):
    x = np.random.default_rng(0).integers(20, size=(60, 6))
    np.savez(tmp_path / "tokens.npz", x_train=x, y_train=x[:, 0] >= 10)
    body = [layers.Embedding(20, 4), layers.Flatten(), layers.Dense(2)]
    keras.Sequential([keras.Input((6,)), *body]).save(tmp_path / "own.keras")
    with pytest.raises(robustlab.InputError, match="No gradient reaches"):
        robustlab.train(
            dataset=tmp_path / "tokens.npz", network=tmp_path / "own.keras", out=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()
