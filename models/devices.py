"""Sets TensorFlow up for the devices of this machine."""

import contextlib
from collections.abc import Callable

import keras
import tensorflow as tf

from attacks.ascent import probe
from attacks.layer_swaps import all_layers


def prepare_devices(first: Callable[[], object] = lambda: None) -> None:
    """Lets GPU memory grow as needed, and turns TF32 off. Call it before any tensor exists.

    `first` is whatever else has to happen before TensorFlow opens its devices.
    """
    tf.get_logger().setLevel("ERROR")
    # It spoils proofs, Muon and VAT. --precision is the way to trade accuracy for speed.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    with contextlib.suppress(RuntimeError):  # A user's program may have opened them already.
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    first()
    tf.config.list_logical_devices()


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def uses_tf32() -> bool:
    """Recent GPUs round the factors of a float32 product to 11 bits, unless told not to."""
    return has_gpu() and tf.config.experimental.tensor_float_32_execution_enabled()


def is_under_xla() -> bool:
    """Whether the code that is being traced will be compiled by XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def compiles_under_xla(network: keras.Model, shape: tuple[int, ...]) -> bool:
    """Forward and back to the input. Some kinds of resizing, for one, do not."""

    @tf.function(jit_compile=True, autograph=False)
    def gradient(x: tf.Tensor) -> tf.Tensor:
        return probe(lambda z, _: tf.cast(network(z), tf.float32), tf.reduce_sum, x).gradient

    try:
        gradient(tf.zeros((1, *shape)))
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
        return False
    return True


def set_precision(network: keras.Model, precision: str) -> None:
    """Makes every layer compute in this dtype. The weights stay float32."""
    for layer in all_layers(network):
        if not isinstance(layer, keras.layers.InputLayer | keras.Model):
            layer.dtype_policy = precision if precision == "float32" else f"mixed_{precision}"
