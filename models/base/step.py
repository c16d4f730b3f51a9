"""One training step, as a method sees it."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from core.ranges import one_of
from data.augment import Augmentation, distorted
from data.labels import UNLABELED
from models.base.noise import derive_key, normal_noise, uniform_noise
from models.base.pairs import Ascend, PairLoss, pair_losses
from models.base.passes import Passes
from models.devices import is_under_xla
from models.networks.lipschitz.orthonormal import is_orthonormal, retracted, tangent
from threat.box import Box
from threat.rows import per_row

_ROWS = one_of("all", "labeled", "unlabeled")
_NOISES = {"normal": normal_noise, "uniform": uniform_noise}
_AUGMENTATION_DRAW = 2**20
_SIZE_STEP = 4
_BY_ROW = ("x", "plain_x", "labels", "is_labeled", "clean_logits", "_row_weights", "_masks")


class Batch(NamedTuple):
    x: tf.Tensor
    y: tf.Tensor
    sample_weight: tf.Tensor | None
    prior: tf.Tensor | None


class Step:
    """A batch, the passes through the network, and the objective as it is added up.

    `Method.begin_step` makes one. Gradients are recorded inside its `with` block, on the tape
    that it was given or else on its own.

    Attributes:
        x: the float32 inputs, labelled and unlabelled rows mixed.
        plain_x: the same before the method's augmentation.
        labels: the int32 labels, with 0 in place of -1 so that any loss can take them.
        is_labeled: which rows have a label.
        prior: a teacher's log probability of each label, if the batch has that.
        target: the class that the attacker wants, if any.
        number: how many steps came before this one.
        box: the inputs' limits; `box.clip(z, x)` brings a perturbed `z` back into them.
        clean_logits: the network's training-mode logits at `x`.
        loss: the objective, as far as it has been added up.
        loss_scale: what a float16 optimizer wants its gradients multiplied by; else 1.

    Example:
        def train_step(self, data):
            with self.begin_step(data) as step:
                noisy = step.forward(step.box.clip(step.x + 0.1 * step.noise(), step.x))
                step.add_loss("noisy_loss", robustlab.cross_entropy(noisy, step.labels), "labeled")
            return self.finish_step(step)
    """

    def __init__(
        self,
        network: keras.Model,
        batch: Batch,
        number: tf.Tensor,
        box: Box,
        target: int | None,
        seed: int,
        batch_norm: str,
        part_weights: dict[str, Any],
        augment: float,
        loss_scale: tf.Tensor,
        tape: tf.GradientTape | None,
    ) -> None:
        self.x, y, sample_weight, self.prior = batch
        self.plain_x, self.is_labeled = self.x, y != UNLABELED
        self.labels = tf.maximum(y, 0)
        self.number, self.box, self.target = number, box, target
        self._network, self._batch_norm, self._part_weights = network, batch_norm, part_weights
        self._row_weights = tf.ones_like(y, tf.float32) if sample_weight is None else sample_weight
        self._replica = tf.distribute.get_replica_context()
        self._key = derive_key(tf.constant([0, seed], tf.int64), number)
        labeled = tf.cast(self.is_labeled, tf.float32)
        self._masks = {"labeled": labeled, "unlabeled": 1 - labeled, "all": tf.ones_like(labeled)}
        self._counts = {rows: self._total(mask) for rows, mask in self._masks.items()}
        self.tape, self._has_own_tape = tape or tf.GradientTape(), tape is None
        self.loss, self.loss_scale = tf.constant(0.0), loss_scale
        self._logs: dict[str, tuple[tf.Tensor, tf.Tensor]] = {}
        self._updates: list[tuple[keras.Variable, tf.Tensor]] = []
        self.has_updated = False
        if augment:
            unit = box.width / 4 if box.is_bounded else box.spread
            draws = itertools.count(_AUGMENTATION_DRAW + 1)
            changed = distorted(
                self.x, augment, unit, lambda kind, shape: self._draw(kind, shape, next(draws))
            )
            self.x = box.without_soft_limits().clip(changed, self.x)

    def __enter__(self) -> Self:
        # A tape that an error here left open would record all that the program does afterwards.
        with contextlib.ExitStack() as recording:
            if self._has_own_tape:
                recording.enter_context(self.tape)
            self._run_clean_pass()
            self._recording = recording.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._recording.close()

    def _run_clean_pass(self) -> None:
        masks_key = derive_key(self._key, -1 - self._replica.replica_id_in_sync_group)
        self._passes = Passes(self._network, self.x, self.is_labeled, self._batch_norm, masks_key)
        self.clean_logits = self._passes.clean_logits
        penalties = self._passes.activity_losses + [
            weight.regularizer(weight)
            for weight in self._network.trainable_weights
            if weight.regularizer is not None
        ]
        if penalties:
            self.add_loss("network_penalty", sum(tf.cast(p, tf.float32) for p in penalties))

    def forward(self, x: tf.Tensor, draw: Any = 0, only: tf.Tensor | None = None) -> tf.Tensor:
        """Training-mode logits for a perturbed copy of the batch.

        Passes with the same `draw` share their dropout masks; `clean_logits` has draw 0.
        `only` marks the rows whose logits are needed. If it marks any, the others may be skipped.
        """
        if only is None or is_under_xla() or not self._passes.takes_rows_singly:
            return self._passes(x, draw, self.is_labeled)
        only |= ~tf.reduce_any(only)
        logits = self._passes(tf.dynamic_partition(x, tf.cast(only, tf.int32), 2)[1])
        others = tf.stop_gradient(self.clean_logits)
        return tf.tensor_scatter_nd_update(others, tf.where(only), logits)

    def noise(self, distribution: str = "normal", draw: int = 0) -> tf.Tensor:
        """Noise in the shape of `x`: standard "normal", or "uniform" in [-1, 1].

        It depends on the seed, the step, `draw` and each row's place in the global batch, so
        a resumed or distributed run draws what an unbroken run on one device does.
        """
        drawn = self._draw(distribution, tf.shape(self.x)[1:], draw)
        return tf.ensure_shape(drawn, self.x.shape)

    def spare_the_target(self, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Attacked inputs, but for the rows of the target class, which nobody attacks."""
        if self.target is None:
            return z
        return tf.where(per_row(labels == self.target, z), self.x, z)

    def ramp(self, steps: int) -> tf.Tensor:
        """A factor that rises evenly to 1 over the first `steps` of training."""
        return tf.minimum(tf.cast(self.number + 1, tf.float32) / max(steps, 1), 1.0)

    def count(self, rows: str = "all") -> tf.Tensor:
        """How many "labeled", "unlabeled" or "all" rows the global batch has."""
        return self._counts[_ROWS.check("rows", rows)]

    def mean(self, values: tf.Tensor, rows: str = "all") -> tf.Tensor:
        """The mean of one value for each row over the global batch, without a gradient."""
        total = self._total(tf.stop_gradient(self._masked(values, rows)))
        return tf.math.divide_no_nan(total, self._total(self._masks[rows]))

    def total(self, values: tf.Tensor, rows: str = "all") -> tf.Tensor:
        """The sum of one vector for each row over the global batch, by the rows' weights."""
        weights = self._masks[_ROWS.check("rows", rows)] * self._row_weights
        return self._replica.all_reduce("SUM", tf.linalg.matvec(values, weights, transpose_a=True))

    def weigh(self, weights: tf.Tensor) -> None:
        """Multiplies each row's weight in the losses that are added from here on."""
        self._row_weights *= tf.stop_gradient(weights)

    @property
    def moments(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """The mean and variance at each batch norm: the clean batch's, or the latest pass's."""
        return list(self._passes.statistics.values())

    @property
    def counts(self) -> tf.Tensor:
        """Which rows add to the objective: all, until `keep` is called."""
        return self._masks["all"] > 0

    def keep(self, counts: tf.Tensor, *others: tf.Tensor) -> list[tf.Tensor]:
        """From here on the other rows add 0 to the objective. Draw any noise before this.

        Where shapes may vary they also leave the batch, and cost nothing. Returns `others`,
        which have an entry for each row, cut in the same way.
        """
        self._masks = {name: tf.where(counts, mask, 0.0) for name, mask in self._masks.items()}
        if is_under_xla() or self._passes.couples_rows:
            return list(others)
        # Some others stay too: a CPU's kernels are compiled anew for each size of batch.
        flags = tf.cast(counts, tf.int32)
        size = (tf.maximum(tf.reduce_sum(flags), 1) + _SIZE_STEP - 1) // _SIZE_STEP * _SIZE_STEP
        places = tf.math.top_k(flags, tf.minimum(size, tf.size(flags))).indices
        for name in _BY_ROW:
            rows = getattr(self, name)
            setattr(self, name, tf.nest.map_structure(lambda v: tf.gather(v, places), rows))
        return [tf.gather(values, places) for values in others]

    def add_loss(self, name: str, values: tf.Tensor, rows: str = "all") -> None:
        """Adds the mean of `values` over these rows to the objective, and logs it.

        `values` has one entry for each row of the batch, or is a scalar such as a penalty on
        the weights. The mean over no rows is 0.
        """
        self.log(name, values, rows)
        weights = self._row_weights if values.shape.rank else 1.0
        total = tf.reduce_sum(weights * self._masked(values, rows))
        self.loss += self._part_weights[rows] * tf.math.divide_no_nan(total, self.count(rows))

    def log(self, name: str, values: tf.Tensor, rows: str = "all") -> None:
        """Puts the mean of `values` over these rows in the logs and the run's history."""
        self._logs[name] = (
            tf.reduce_sum(self._masked(values, rows)),
            tf.reduce_sum(self._masks[rows]),
        )

    def assign_after(self, variable: keras.Variable, value: tf.Tensor) -> None:
        """Sets a variable of the method once the gradient has been taken."""
        self._updates.append((variable, value))

    def augment(self, augmentation: Augmentation) -> None:
        """From here on `x` holds changed inputs. `clean_logits` stay those of the plain ones."""
        dice = tf.reshape(self.noise("uniform", _AUGMENTATION_DRAW), [tf.shape(self.x)[0], -1])
        self.x = augmentation(self.x, (dice + 1) / 2)

    def pair_losses(
        self, wanted: tf.Tensor, ascend: Ascend, loss: PairLoss, chunk_size: int
    ) -> tf.Tensor:
        """A differentiable (rows, labels) table: for each wanted pair, the loss after an ascent.

        It calls `z = ascend(forward, x, labels)` and `loss(forward, z, x, labels)` on chunks.
        """
        return pair_losses(self._passes, self.x, wanted, ascend, loss, chunk_size)

    def update_weights(
        self, optimizer: keras.Optimizer, gradients: list[Any], weights: list[keras.Variable]
    ) -> None:
        """The optimizer's step; and that of batch norm's statistics and of `assign_after`."""
        self.has_updated = True
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            # It skips a step by the first replica's gradient alone, so an overflow is shared.
            overflows = self._total(tf.cast(~optimizer.check_finite(gradients), tf.float32))
            poison = tf.where(overflows > 0, math.nan, 0.0)
            gradients = [None if g is None else tf.convert_to_tensor(g) + poison for g in gradients]
        # Weight decay needs no gradient, so it would not wait for the batch's checks.
        with tf.control_dependencies([self.x]):
            pairs = zip(gradients, weights, strict=True)
            optimizer.apply([tangent(g, w) if is_orthonormal(w) else g for g, w in pairs], weights)
            for kernel in filter(is_orthonormal, weights):
                if kernel.constraint is None:  # Else the optimizer has done it.
                    kernel.assign(retracted(kernel))
            for weight, value in (*self._passes.updates, *self._updates):
                weight.assign(self._agreed(value))

    def _draw(self, distribution: str, shape: Sequence[int], draw: int) -> tf.Tensor:
        draw_noise = _NOISES[one_of(*_NOISES).check("distribution", distribution)]
        rows = [self._replica.num_replicas_in_sync, tf.shape(self.x)[0]]
        drawn = draw_noise(tf.concat([rows, shape], axis=0), derive_key(self._key, draw))
        return tf.gather(drawn, self._replica.replica_id_in_sync_group)

    def _masked(self, values: tf.Tensor, rows: str) -> tf.Tensor:
        mask = self._masks[_ROWS.check("rows", rows)]
        values = tf.cast(values, tf.float32)
        if values.shape.rank > 1:
            raise ValueError(f"Expected one value for each row or a scalar, got {values.shape}.")
        return tf.where(mask > 0, values, 0.0)

    def _agreed(self, value: tf.Tensor) -> tf.Tensor:
        """One value for all replicas, whose batch statistics differ."""
        value = tf.convert_to_tensor(value)
        return self._replica.all_reduce("MEAN", value) if value.dtype.is_floating else value

    def _total(self, values: tf.Tensor) -> tf.Tensor:
        return self._replica.all_reduce("SUM", tf.reduce_sum(values))
