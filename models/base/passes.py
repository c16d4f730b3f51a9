"""The passes through a network in one training step, with batch norm and dropout under control."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from attacks.classifier import logits_in
from attacks.layer_swaps import all_layers, fast_elus, fast_layers, swapped
from core.errors import InputError
from models.base.noise import derive_key

Statistics = dict[int, tuple[tf.Tensor, tf.Tensor]]


class Passes:
    """Runs a network in training mode any number of times, and leaves its variables alone.

    A first, clean pass gives `clean_logits` and the step's one update of the moving
    statistics; a compiled step drops it where nothing uses it. `batch_norm` is one of:

    - "clean": every pass uses the clean batch's statistics, and gradients flow through them.
      Rows then do not affect each other, so they can be skipped or chunked exactly.
    - "standard": each pass uses its own statistics, as in Keras, so no clean pass is needed. The
      latest one outside a loop updates the moving statistics, and lends its own to chunks.
    - "per_pass": the rule of the SSDRL authors' code. Each pass uses its own statistics,
      labelled and unlabelled rows apart; the clean labelled rows update the moving ones.
    - "frozen": the moving statistics are used and stay as they are.
    """

    def __init__(
        self,
        network: keras.Model,
        x: tf.Tensor,
        is_labeled: tf.Tensor,
        batch_norm: str,
        key: tf.Tensor,
    ) -> None:
        self.network, self._is_labeled = network, is_labeled
        self._mode, self._key = batch_norm, key
        self._seed_states = [v for v in network.variables if v.name == "seed_generator_state"]
        self._norms = [
            layer
            for layer in all_layers(network)
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        ]
        odd = [layer.name for layer in self._norms if getattr(layer, "renorm", False)]
        if odd and batch_norm != "frozen":
            raise InputError(
                f"The layer {odd[0]} has renorm=True, which training passes do not apply. Turn "
                "that off, or pass --batch_norm=frozen."
            )
        self._graph = tf.compat.v1.get_default_graph()
        statistics: Statistics = {}
        self.clean_logits, scope = self._run(x, 0, is_labeled, statistics)
        self.activity_losses = list(scope.losses)
        self._remember(statistics, scope)

    @property
    def couples_rows(self) -> bool:
        return self._mode == "per_pass" and bool(self._norms)

    @property
    def takes_rows_singly(self) -> bool:
        """Whether a row's logits are the same at any place in a batch, and in any company."""
        has_own_statistics = self._mode in ("standard", "per_pass") and self._norms
        return not self._seed_states and not has_own_statistics

    def __call__(
        self,
        x: tf.Tensor,
        draw: Any = 0,
        is_labeled: tf.Tensor | None = None,
        statistics: Statistics | None = None,
    ) -> tf.Tensor:
        """float32 logits. Passes with the same `draw` share their dropout masks."""
        is_labeled = self._is_labeled if is_labeled is None else is_labeled
        if statistics or self._mode != "standard" or not self._norms:
            return self._run(x, draw, is_labeled, statistics or self.statistics)[0]
        own: Statistics = {}
        logits, scope = self._run(x, draw, is_labeled, own)
        if tf.compat.v1.get_default_graph() is self._graph:
            self._remember(own, scope)
        return logits

    def _remember(self, statistics: Statistics, scope: keras.StatelessScope) -> None:
        self.statistics = statistics
        updates = ((w, scope.get_current_value(w)) for w in self.network.non_trainable_weights)
        self.updates = [(weight, value) for weight, value in updates if value is not None]

    def _run(
        self, x: tf.Tensor, draw: Any, is_labeled: tf.Tensor, statistics: Statistics
    ) -> tuple[tf.Tensor, keras.StatelessScope]:
        seeds = [
            (state, derive_key(self._key, tf.cast(draw, tf.int64) * len(self._seed_states) + i))
            for i, state in enumerate(self._seed_states)
        ]
        call_numbers = itertools.count()  # A layer that is called twice has two statistics.
        calls = {
            layer: functools.partial(self._normalize, layer, is_labeled, statistics, call_numbers)
            for layer in self._norms
        }
        with (
            keras.StatelessScope([(s, tf.cast(k, s.dtype)) for s, k in seeds], True) as scope,
            swapped("call", calls),
            fast_layers(self.network),
            fast_elus(self.network),
        ):
            return logits_in(self.network(x, training=True)), scope

    def _normalize(
        self,
        layer: keras.layers.BatchNormalization,
        is_labeled: tf.Tensor,
        statistics: Statistics,
        call_numbers: Iterator[int],
        inputs: tf.Tensor,
        training: bool | None = None,
        mask: Any = None,
    ) -> tf.Tensor:
        if self._mode == "frozen" or not training:
            return type(layer).call(layer, inputs, training=False)
        x = tf.cast(inputs, tf.float32)
        others = [axis for axis in range(1, len(x.shape)) if axis != layer.axis % len(x.shape)]
        if self._mode == "per_pass":
            (mean, variance), tracked = _moments_apart(x, others, is_labeled)
        else:
            name = next(call_numbers)
            if name not in statistics:
                statistics[name] = tf.nn.moments(x, [0, *others], keepdims=True)
            mean, variance = tracked = statistics[name]
        for moving, value in zip((layer.moving_mean, layer.moving_variance), tracked, strict=True):
            moving.assign(layer.momentum * moving + (1 - layer.momentum) * tf.reshape(value, [-1]))
        shape = [1, *mean.shape[1:]]
        offset, scale = (
            None if weight is None else tf.reshape(weight, shape)
            for weight in (layer.beta, layer.gamma)
        )
        normalized = tf.nn.batch_normalization(x, mean, variance, offset, scale, layer.epsilon)
        return tf.cast(normalized, layer.compute_dtype)


def _moments_apart(
    x: tf.Tensor, others: list[int], is_labeled: tf.Tensor
) -> tuple[tuple[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    """For each row the mean and variance of its own kind of rows; and the labelled rows' pair.

    Masks keep shapes static for XLA, and a kind with no rows does no harm.
    """
    kinds = tf.one_hot(tf.cast(is_labeled, tf.int32), 2)
    shares = tf.math.divide_no_nan(kinds, tf.reduce_sum(kinds, axis=0))
    tracked_kind = tf.cast(tf.reduce_any(is_labeled), tf.int32)

    def average(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        by_row = tf.reduce_mean(values, others, keepdims=True)
        by_kind = tf.einsum("nk,n...->k...", shares, by_row)
        return tf.einsum("nk,k...->n...", kinds, by_kind), tf.gather(by_kind, tracked_kind)

    mean, tracked_mean = average(x)
    variance, tracked_variance = average(tf.math.squared_difference(x, mean))
    return (mean, variance), (tracked_mean, tracked_variance)
