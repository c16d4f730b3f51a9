"""Any model, seen as a function from float32 inputs to logits."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from attacks.layer_swaps import fast_layers
from core.errors import InputError

SMALLEST_PROBABILITY = 1e-30


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """Attributes:
    logits: runs the model in inference mode, and undoes a final softmax or sigmoid.
    outputs: what the model gives: "logits"; "softmax", whose logits could be read off its
        last layer; or "probabilities", of which only the logarithm can be taken.
    network: the Keras model, where there is one.
    source: the classifier whose classes this one merges, if any.
    """

    logits: Callable[[tf.Tensor], tf.Tensor]
    classes: int
    outputs: str
    network: keras.Model | None
    model: Callable[..., Any]
    source: "Classifier | None" = None

    def own_output(self, x: tf.Tensor) -> tf.Tensor:
        """It shares no code with the attacks, so that it can judge them."""
        options = {} if self.network is None else {"training": False}
        return tf.cast(self.model(x, **options), tf.float32)

    def scores(self, x: np.ndarray) -> np.ndarray:
        return self.own_output(tf.constant(x)).numpy().reshape(len(x), -1)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.classes_of(self.scores(x))

    def classes_of(self, scores: np.ndarray) -> np.ndarray:
        """From the model's own output; -1 where that is not a number."""
        scores = scores.reshape(len(scores), -1)
        threshold = 0.0 if self.outputs == "logits" else 0.5
        classes = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > threshold
        return np.where(np.isnan(scores).any(axis=1), -1, classes)

    @classmethod
    def of(cls, model: Callable[..., Any], sample: np.ndarray) -> "Classifier":
        """Looks at what `model` gives for the inputs in `sample`."""
        network = model if isinstance(model, keras.Model) else None

        def run(x: tf.Tensor) -> tf.Tensor:
            if network is None:
                return model(x)
            with fast_layers(network):
                return network(x, training=False)

        seen = _try_on(run, sample)
        values = tf.cast(seen, tf.float32).numpy().reshape(len(sample), -1)
        outputs = "logits"
        if hasattr(seen, "_keras_logits"):
            outputs = "softmax"
        elif _are_probabilities(values) and (values.shape[1] > 1 or _stays_in_range(run, sample)):
            outputs = "probabilities"

        def logits(x: tf.Tensor) -> tf.Tensor:
            result = tf.reshape(logits_in(run(x)), [-1, values.shape[1]])
            if values.shape[1] == 1:
                first = 1 - result if outputs == "probabilities" else tf.zeros_like(result)
                result = tf.concat([first, result], axis=1)
            if outputs == "probabilities":
                return tf.math.log(tf.maximum(result, SMALLEST_PROBABILITY))
            return result

        return cls(logits, max(values.shape[1], 2), outputs, network, model)


def logits_in(outputs: tf.Tensor) -> tf.Tensor:
    """A Keras model's outputs in float32, from before its softmax or sigmoid if it ends in one."""
    return tf.cast(getattr(outputs, "_keras_logits", outputs), tf.float32)


def _try_on(run: Callable[[tf.Tensor], Any], sample: np.ndarray) -> tf.Tensor:
    try:
        seen = run(tf.constant(sample, tf.float32))
    except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"The model does not take inputs of shape {sample.shape[1:]}: {cause}"
        ) from None
    if not tf.is_tensor(seen) and (count := len(keras.tree.flatten(seen))) > 1:
        raise InputError(
            f"The model has {'two' if count == 2 else count} outputs, so pick the one with the "
            "classes' scores, as in keras.Model(model.input, model.outputs[0])."
        )
    if not tf.is_tensor(seen) or len(seen.shape) > 2 or not seen.dtype.is_floating:
        raise InputError("The model must give one tensor with a score for each class.")
    return seen


def _are_probabilities(values: np.ndarray) -> bool:
    adds_up = values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=1e-2)
    return bool(adds_up and values.min() >= 0 and values.max() <= 1)


def _stays_in_range(run: Callable[[tf.Tensor], Any], sample: np.ndarray) -> bool:
    """A single logit may lie in [0, 1] by chance, but not on wild inputs too."""
    noise = 1000 * np.random.default_rng(0).normal(size=sample.shape)
    values = np.asarray(run(tf.constant(np.concatenate([noise, -noise]), tf.float32)), np.float32)
    return not np.any((values < 0) | (values > 1))
