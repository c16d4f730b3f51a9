"""Adversarial losses for a changing set of (row, label) pairs, in chunks of bounded size.

The softmin spans chunks, so this takes two loops. The first finds each pair's worst input and
its loss. The second runs when the gradient is asked for, and knows each pair's weight by then.
Only one chunk's activations are alive at a time, and the loops stop after the last wanted pair,
also under XLA, where a mask would skip nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from attacks.ascent import Forward
from models.base.passes import Passes, Statistics
from models.devices import is_under_xla

Ascend = Callable[[Forward, tf.Tensor, tf.Tensor], tf.Tensor]
"""From a forward pass, inputs and labels to the worst inputs."""

PairLoss = Callable[[Forward, tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
"""From a forward pass, the worst inputs, the clean ones and labels to the losses."""

_DRAWS_PER_CHUNK = 2**16


def pair_losses(
    passes: Passes, x: tf.Tensor, wanted: tf.Tensor, ascend: Ascend, loss: PairLoss, chunk_size: int
) -> tf.Tensor:
    """A differentiable table in the shape of `wanted`: the loss of each wanted pair, else 0."""
    chunks = _Chunks(passes, x, wanted, chunk_size)

    def attack(i: tf.Tensor, table: tf.Tensor, worst: tf.TensorArray) -> tuple[Any, ...]:
        chunk = chunks.take(i, passes.statistics)
        z = ascend(chunk.forward, chunk.x, chunk.labels)
        values = tf.where(chunk.is_real, loss(chunk.forward, z, chunk.x, chunk.labels), 0.0)
        return i + 1, tf.tensor_scatter_nd_add(table, chunk.pairs, values), worst.write(i, z)

    worst = tf.TensorArray(tf.float32, chunks.most, infer_shape=False, element_shape=chunks.shape)
    _, table, worst = chunks.loop(attack, tf.zeros_like(wanted, tf.float32), worst)
    variables = [weight.value for weight in passes.network.trainable_weights]
    statistics = tf.nest.flatten(passes.statistics)

    def gradients(weights: tf.Tensor) -> list[tf.Tensor | None]:
        def add(i: tf.Tensor, totals: list[tf.Tensor]) -> tuple[Any, ...]:
            watched = [tf.identity(value) for value in statistics]
            chunk = chunks.take(i, tf.nest.pack_sequence_as(passes.statistics, watched))
            z = tf.ensure_shape(worst.read(i), chunks.shape)
            with tf.GradientTape() as tape:
                tape.watch(watched)
                values = loss(chunk.forward, z, chunk.x, chunk.labels)
            shares = tf.where(chunk.is_real, tf.gather_nd(weights, chunk.pairs), 0.0)
            parts = tape.gradient(values, variables + watched, shares, "zero")
            return i + 1, [total + part for total, part in zip(totals, parts, strict=True)]

        return [None, *chunks.loop(add, [tf.zeros_like(v) for v in variables + statistics])[1]]

    attach = tf.custom_gradient(lambda table, *sources: (tf.identity(table), gradients))
    return attach(tf.stop_gradient(table), *map(tf.convert_to_tensor, variables), *statistics)


class _Chunk(NamedTuple):
    pairs: tf.Tensor
    is_real: tf.Tensor
    x: tf.Tensor
    labels: tf.Tensor
    forward: Forward


class _Chunks:
    """The wanted pairs, cut up. XLA needs chunks of one size, so there the last one is padded."""

    def __init__(self, passes: Passes, x: tf.Tensor, wanted: tf.Tensor, size: int) -> None:
        self._passes, self._x = passes, x
        self._classes, self._is_padded = wanted.shape[-1], is_under_xla()
        flat = tf.reshape(tf.cast(wanted, tf.int32), [-1])
        # Where rows share batch statistics, cutting them up would change the result.
        self._size = tf.size(flat) if passes.couples_rows else tf.minimum(size, tf.size(flat))
        self._count = tf.reduce_sum(flat)
        self._order = tf.pad(tf.math.top_k(flat, tf.size(flat)).indices, [[0, self._size]])
        self.most = (tf.size(flat) + self._size - 1) // self._size
        self.shape = tf.TensorShape([None, *x.shape[1:]])

    def loop(self, body: Callable[..., tuple[Any, ...]], *state: Any) -> Any:
        return tf.while_loop(
            lambda i, *_: i * self._size < self._count, body, (0, *state), parallel_iterations=1
        )

    def take(self, i: tf.Tensor, statistics: Statistics) -> _Chunk:
        left = self._count - i * self._size
        # A last pair gets company: oneDNN can take fifty times as long on one row as on two.
        size = self._size if self._is_padded else tf.minimum(self._size, tf.maximum(left, 2))
        flat = tf.slice(self._order, [i * self._size], [size])
        rows, labels = flat // self._classes, flat % self._classes
        is_real = tf.range(size) < left

        def forward(z: tf.Tensor, draw: Any) -> tf.Tensor:
            # Padding passes for labelled, which keeps it out of the real pairs' statistics.
            return self._passes(z, (i + 1) * _DRAWS_PER_CHUNK + draw, ~is_real, statistics)

        x = tf.ensure_shape(tf.gather(self._x, rows), self.shape)
        return _Chunk(tf.stack([rows, labels], axis=1), is_real, x, labels, forward)
