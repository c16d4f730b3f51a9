"""The one training loop: `strategy.run` on the method's `train_step`, with Keras callbacks."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from models.base.method import Method
from models.devices import has_gpu

Streams = Callable[..., tf.data.Dataset]
"""Takes `first_step`, `replica` and `replicas`, and gives that replica's batches."""

_STEPS_BETWEEN_LOOKS = 10  # Reading the loss waits for the device.


def run_steps(
    method: Method,
    streams: Streams,
    steps: range,
    report_every: int,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> None:
    """Runs these steps. To a callback, a batch and an epoch are both numbered by steps done.

    An epoch ends every `report_every` steps and at the last one; its logs are the means since
    the one before. `on_train_batch_end` comes after that, so that a checkpoint taken there
    holds everything up to its step. Now and then its logs hold the latest loss.
    """
    strategy = method.distribute_strategy
    batches = iter(_placed(streams, steps.start, strategy))
    train_step = method.train_step
    if method.jit_compile:
        train_step = tf.function(train_step, jit_compile=True, autograph=False)

    @tf.function(autograph=False)
    def advance(batches: Any) -> tf.Tensor:
        losses = strategy.run(lambda batch: train_step(batch)["loss"], args=(next(batches),))
        return strategy.reduce("MEAN", losses, axis=None)

    watchers = keras.callbacks.CallbackList(list(callbacks), model=method)
    watchers.on_train_begin()
    try:
        for done in range(steps.start + 1, steps.stop + 1):
            loss = advance(batches)
            if done % report_every == 0 or done == steps.stop:
                watchers.on_epoch_end(done, method.get_metrics_result())
                method.reset_metrics()
            watchers.on_train_batch_end(done, {} if done % _STEPS_BETWEEN_LOOKS else {"loss": loss})
    finally:
        watchers.on_train_end()


def _placed(streams: Streams, first_step: int, strategy: tf.distribute.Strategy) -> Any:
    def of_one_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        """Its share of each batch, in one piece for each of its devices."""
        workers = context.num_input_pipelines
        share = streams(first_step=first_step, replica=context.input_pipeline_id, replicas=workers)
        rows = share.element_spec[0].shape[0] * workers // context.num_replicas_in_sync
        return share.rebatch(rows, drop_remainder=True)

    if strategy is not tf.distribute.get_strategy():
        return strategy.distribute_datasets_from_function(of_one_worker)
    batches = streams(first_step=first_step)
    return (
        batches.apply(tf.data.experimental.prefetch_to_device("/GPU:0")) if has_gpu() else batches
    )
