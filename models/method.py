"""The base class of every method. All bookkeeping lives here, once."""

import math
import os
import random
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from attacks.classifier import logits_in
from attacks.layer_swaps import all_layers
from core.errors import InputError
from core.ranges import AUGMENT, BATCH_NORM, COUNT, SEED, Rule
from data.labels import UNLABELED, as_labels
from data.streams import batches
from losses.classification import cross_entropy
from models.ball_adversary import BallAdversary
from models.devices import is_under_xla
from models.export import export_saved_model
from models.input_checks import batch_labels, check_network, checked_inputs
from models.run import Run
from models.step import Step
from models.term_means import TermMeans
from threat.box import Bounds, Box
from threat.threat import Threat

_SHARE = Rule("from 0 to 1, or None", lambda value: value is None or 0 <= value <= 1)


class Method(keras.Model):
    """A way to train `network`, which is any Keras model from inputs to logits.

    A subclass writes `train_step` between `begin_step` and `finish_step`. A batch is `(x, y)`
    or `(x, y, sample_weight)`, and `y == -1` marks an unlabelled row.

    Args:
        network: the model to train. It stays a plain Keras model.
        bounds: `(low, high)` of the inputs, as numbers or arrays; None for no limits.
        fixed_features: a mask over one input's features that no adversary may move.
        batch_norm: which statistics a pass uses: "clean", "standard", "per_pass" or "frozen".
        labeled_share: weighs the labelled mean by this and the unlabelled mean by the rest,
            as Najafi et al. write their objective. None weighs both by 1, as their code does.
        warmup_steps: the first steps, in which the unlabelled mean has no weight.
        augment: the strength of random changes to each batch; 1 is usual. Images are warped and
            recoloured, series of (time, channels) are delayed, and they and tables get noise.
        seed: decides batches, dropout masks and noise. By default it follows
            `keras.utils.set_random_seed`.
    """

    uses_unlabeled = True
    """Whether batches should hold unlabelled rows. A supervised subclass sets it to False."""

    is_certified = False
    """Whether it trains for proofs. Validation then measures the certified error too."""

    search_space: ClassVar[Mapping[str, str]] = {}
    """For a user's subclass: the arguments that tune.py varies, such as {"beta": "0.1:10:log"}."""

    def __new__(cls, *args: Any, **kwargs: Any) -> "Method":
        method = super().__new__(cls, *args, **kwargs)
        # A closure, because Keras would track a dict of arguments as part of the model.
        vars(method)["_arguments"] = lambda: {"args": args, "kwargs": kwargs}
        return method

    def __init__(
        self,
        network: keras.Model,
        *,
        bounds: Bounds = (0.0, 1.0),
        fixed_features: ArrayLike | None = None,
        batch_norm: str = "clean",
        labeled_share: float | None = None,
        warmup_steps: int = 0,
        augment: float = 0.0,
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        if not isinstance(network, keras.Model):
            raise InputError(f"network must be a keras.Model, not {type(network).__name__}.")
        self.network = network
        self.box = Box.of(bounds, fixed_features)
        self.batch_norm = BATCH_NORM.check("batch_norm", batch_norm)
        self.labeled_share = _SHARE.check("labeled_share", labeled_share)
        self.warmup_steps = COUNT.check("warmup_steps", warmup_steps)
        self.augment = float(AUGMENT.check("augment", augment))
        self.seed = SEED.check("seed", random.randrange(2**31) if seed is None else seed)
        self._terms, self._is_checked, self._output_size = TermMeans(), False, 0

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.network(inputs, training=training)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        raise NotImplementedError(f"{type(self).__name__} must define train_step.")

    def training_threat(self) -> Threat | None:
        """What its gradient ascent may do, if it has one. Then the network must give gradients."""
        adversary = getattr(self, "adversary", None)
        return adversary.threat(self.box) if isinstance(adversary, BallAdversary) else None

    @classmethod
    def for_run(cls, run: Run, network: keras.Model, **arguments: Any) -> Self:
        """How train.py makes the method. Override it to add arguments that need the run."""
        return cls(network, **arguments)

    def before_training(self, run: Run) -> None:
        """Called before train.py's first step. What it leaves in variables is checkpointed."""

    def after_training(self, run: Run, network: keras.Model) -> dict[str, Any]:
        """More entries for result.json. `network` has the weights that are exported."""
        return {}

    def begin_step(self, data: Any) -> Step:
        """Checks and unpacks a batch. Use the result in a `with` block."""
        number = tf.cast(self.optimizer.iterations, tf.int64)
        share = self.labeled_share
        labeled, unlabeled = (1.0, 1.0) if share is None else (share, 1 - share)
        weights = {
            "labeled": labeled,
            "unlabeled": tf.where(number < self.warmup_steps, 0.0, float(unlabeled)),
            "all": 1.0,
        }
        options = self.box, self.seed, self.batch_norm, weights, self.augment
        return Step(self.network, self._unpack(data), number, *options)

    def finish_step(self, step: Step) -> dict[str, tf.Tensor]:
        """Updates the weights by the gradient of the step's losses. Returns the logs."""
        step._update(self.optimizer, self.trainable_weights)
        self._terms.update_state(step._logs)
        # Each replica holds its share of the loss, and Keras averages what replicas log.
        self._loss_tracker.update_state(step._loss * self.distribute_strategy.num_replicas_in_sync)
        return self._compiled_logs(step.x, step.labels, step.clean_logits, step.is_labeled)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        """The clean cross-entropy and the compiled metrics, on the labelled rows."""
        x, y, sample_weight = self._unpack(data)
        logits, labels = logits_in(self(x)), tf.maximum(y, 0)
        weights = tf.cast(y != UNLABELED, tf.float32)
        weights *= 1.0 if sample_weight is None else sample_weight
        self._loss_tracker.update_state(cross_entropy(logits, labels), weights)
        logs = self._compiled_logs(x, labels, logits, weights)
        return {name: value for name, value in logs.items() if name not in self._terms.result()}

    def compile(
        self, optimizer: Any = "adam", loss: Any = None, metrics: Any = None, **kwargs: Any
    ) -> None:
        """As in Keras, without a loss. Metrics see the clean logits of the labelled rows."""
        if loss is not None:
            raise InputError(f"{type(self).__name__} has its own loss: compile it without one.")
        optimizer = keras.optimizers.get(optimizer)
        is_half = any(layer.compute_dtype == "float16" for layer in all_layers(self.network))
        if is_half and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        # Only weighted metrics can leave the unlabelled rows out.
        weighted = [*(metrics or ()), *(kwargs.pop("weighted_metrics", None) or ())]
        super().compile(optimizer, weighted_metrics=weighted or None, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_weights)

    def fit(
        self, x: Any = None, y: Any = None, batch_size: int | None = None, *args: Any, **kwargs: Any
    ) -> keras.callbacks.History:
        """As in Keras. On arrays, half of each batch is labelled and half is unlabelled."""
        if y is not None:
            x, sampling = self._sample_arrays(x, y, batch_size or 32, kwargs)
            return super().fit(x, None, None, *args, **sampling)
        if isinstance(x, tf.data.Dataset):
            x = self._checked_stream(x)
            kwargs["shuffle"] = False
        else:
            self._check_network(getattr(self.network, "input_shape", None))
        return super().fit(x, None, batch_size, *args, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().train_on_batch(*self._checked_arrays(x, y), *args, **kwargs)

    def export(
        self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", **kwargs: Any
    ) -> None:
        """Exports the bare network, from `inputs` to `logits` and `probabilities`."""
        if format == "tf_saved_model":
            export_saved_model(self.network, filepath)
        else:
            self.network.export(filepath, format, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return keras.saving.serialize_keras_object(self._arguments() | {"seed": self.seed})

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        arguments = keras.saving.deserialize_keras_object(config, custom_objects)
        for part in (*arguments["args"], *arguments["kwargs"].values()):
            # Keras leaves a Sequential unbuilt here, and some methods read their network at once.
            if isinstance(part, keras.Sequential) and hasattr(part._layers[0], "batch_shape"):
                part.build(part._layers[0].batch_shape)
        method = cls(*arguments["args"], **arguments["kwargs"])
        method.seed = arguments["seed"]
        return method

    def _compiled_logs(
        self, x: tf.Tensor, labels: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return self.compute_metrics(x, labels, logits, tf.cast(weights, tf.float32))

    def _unpack(self, data: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if y is None:
            raise InputError("A batch must be (x, y), with y = -1 where the label is unknown.")
        x, y = tf.cast(x, tf.float32), batch_labels(y)
        classes = self(x).shape[-1]  # This builds the model. A compiled step drops the pass.
        if classes < 2:
            raise InputError("The network has one output. Give it a logit for each class.")
        if not is_under_xla():
            x = checked_inputs(x, y, classes, self.box)
        if sample_weight is not None:
            sample_weight = tf.reshape(tf.cast(sample_weight, tf.float32), [-1])
        return x, y, sample_weight

    def _check_network(self, shape: Any, x: np.ndarray | None = None) -> None:
        """Once, on `x` or else on made-up inputs: reading a stream would use up a batch."""
        if self._is_checked or not shape or None in shape[1:]:
            return
        check_network(self.network, self.box, self.training_threat(), tuple(shape[1:]), x)
        self._is_checked = True

    def _checked_arrays(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        x = np.asarray(x, np.float32)
        self.box.check(x)
        self._check_network(x.shape, x)
        # Found once: an eager pass can take a third as long as a whole compiled step.
        self._output_size = self._output_size or self(x[:1]).shape[-1]
        return x, as_labels(y, len(x), self._output_size)

    def _checked_stream(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        """XLA drops assertions from the step, so there the stream has to make them."""
        self._check_network(tf.nest.flatten(dataset.element_spec)[0].shape)
        if not self.jit_compile:
            return dataset
        classes = self(tf.zeros_like(next(iter(dataset))[0], tf.float32)).shape[-1]

        def check(x: tf.Tensor, y: tf.Tensor, *rest: tf.Tensor) -> tuple[tf.Tensor, ...]:
            x = checked_inputs(tf.cast(x, tf.float32), batch_labels(y), classes, self.box)
            return x, y, *rest

        return dataset.map(tf.autograph.experimental.do_not_convert(check))

    def _sample_arrays(
        self, x: ArrayLike, y: ArrayLike, batch_size: int, options: dict[str, Any]
    ) -> tuple[tf.data.Dataset, dict[str, Any]]:
        """The two-stream sampler, and `fit`'s options less those that Keras has for arrays only."""
        x, y = self._checked_arrays(x, y)
        options = options | {"shuffle": False}
        weights = options.pop("sample_weight", None)
        weights = np.ones(len(y)) if weights is None else np.ravel(weights).astype(float)
        for label, weight in (options.pop("class_weight", None) or {}).items():
            weights[y == label] *= weight
        kept = int(len(y) * (1 - options.pop("validation_split", 0)))
        if kept < len(y) and options.get("validation_data") is None:
            options["validation_data"] = x[kept:], y[kept:], weights[kept:]
            x, y, weights = x[:kept], y[:kept], weights[:kept]
        labeled = int(np.sum(y != UNLABELED))
        unlabeled = (len(y) - labeled) * self.uses_unlabeled
        half = 0 if not unlabeled else batch_size // 2 if labeled else batch_size
        if options.get("steps_per_epoch") is None:
            options["steps_per_epoch"] = math.ceil((labeled + unlabeled) / batch_size)
        done = int(self.optimizer.iterations) if self.compiled else 0
        sampled = batches(
            x, y, batch_size - half, half, seed=self.seed, sample_weight=weights, first_step=done
        )
        return sampled, options
