"""Lower bounds on the margins of the network `ramps`. Training, proofs and serving share them.

Each ReLU is replaced by a line that bounds it, as in CROWN (Zhang et al., 2018). What is left is a
sum over columns, `sum_j f_j(z_j)`, whose least value is found column by column: over an interval,
over whole steps, over categories, or with a blank. Where the columns share an l2 budget,

    sum_j min_v [f_j(v) + gamma |v - x_j|^2]  -  gamma radius^2

is a lower bound for every gamma >= 0. A bisection looks for the best gamma.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from core.errors import InputError
from losses.classification import is_attacked
from models.networks.ramps.network import Ramps
from threat.moves import FAR, ROUNDING, Moves, Switch
from threat.norms import L2, LINF
from threat.threat import Threat

FLOAT32, TF32 = 2.0**-24, 2.0**-10
"""The relative error of one product."""

_NEVER = 1e30
_LOG_GAMMAS = math.log(1e-2), math.log(1e3)  # Of gamma radius^2, which is in units of a logit.
_HALVINGS, _HALVINGS_IN_TRAINING = 12, 5


class _Segments(NamedTuple):
    """By moving number, segment and row. Rows come last, where a CPU works on many at once.

    Attributes:
        first, last: the offsets from the row that are allowed on the segment. If there are none,
            `first` lies above `last`.
        heights: how far up its ramp the row is, in widths; below 0 or above 1 if it is not on it.
    """

    first: tf.Tensor
    last: tf.Tensor
    heights: tf.Tensor


class _Rows(NamedTuple):
    """Attributes:
    kernel, sums: of the hidden units, and then of the logits' direct parts.
    moving: the kernel's rows by moving number and segment.
    """

    ramps: tf.Tensor
    kernel: tf.Tensor
    sums: tf.Tensor
    moving: tf.Tensor
    segments: _Segments


Allowed = list[tuple[Switch, tf.Tensor]]
"""Each switch, and the rows that may take it."""

Gains = list[tuple[Switch, tf.Tensor]]
"""Each switch, and the least that it adds to the sum, by goal and row."""


class RampBounds:
    """For one network under one threat."""

    def __init__(self, ramps: Ramps, threat: Threat, features: int) -> None:
        if threat.norm not in (L2, LINF):
            raise InputError(
                f"The network ramps has bounds in l2 and linf, not {threat.norm.name}."
            )
        self._ramps, self._threat = ramps, threat
        self._moves = moves = threat.box.moves or Moves.plain(features)
        can_step = moves.steps <= 1.001 * threat.radius * moves.reaches
        can_move = can_step & ~np.broadcast_to(threat.box.fixed, features)
        self._moving = np.intersect1d(np.flatnonzero(can_move), ramps.features)
        # Each number has a flat segment at either end, and more of those to fill the table.
        counts = np.bincount(ramps.features, minlength=features)[self._moving]
        shape = len(self._moving), counts.max(initial=0) + 2
        self._index = np.full(shape, len(ramps.features))
        knots, widths = np.full((shape[0], shape[1] + 1), FAR), np.ones(shape)
        for place, feature in enumerate(self._moving):
            own = np.flatnonzero(ramps.features == feature)
            end = ramps.starts[own[-1]] + ramps.widths[own[-1]]
            knots[place, : len(own) + 2] = -FAR, *ramps.starts[own], end
            self._index[place, 1 : len(own) + 1] = own
            widths[place, 1 : len(own) + 1] = ramps.widths[own]
        self._knots, self._widths = knots[..., None].astype("f"), widths[..., None].astype("f")
        self._steps = moves.steps[self._moving, None, None]
        self._is_paid = (~moves.is_free[self._moving, None, None, None]).astype("f")

    def margins(self, x: tf.Tensor, labels: tf.Tensor, halvings: int = _HALVINGS) -> tf.Tensor:
        """Lower bounds on `f_label - f_k`, by row and class k. Rounding is not taken off."""
        classes = self._ramps.head.units
        rivals = (labels[:, None] + tf.range(1, classes)) % classes
        against = tf.one_hot(rivals, classes)
        lowest = self.lowest(x, tf.one_hot(labels, classes)[:, None] - against, halvings)
        return tf.reduce_sum(lowest[..., None] * against, 1)

    def margins_by_label(self, x: tf.Tensor, clean: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """For training: the (rows, labels, rivals) table `clean`, with bounds where it is attacked.

        Among many classes and with no target, only each row's entry of `labels` is attacked.
        """
        classes = self._ramps.head.units
        if self._threat.target is None and classes > 2:
            own = self.margins(x, labels, _HALVINGS_IN_TRAINING)
            return tf.where(
                tf.one_hot(labels, classes, True, False)[..., None], own[:, None], clean
            )
        attacked = is_attacked(classes, self._threat.target)
        of_label, of_rival = (np.eye(classes, dtype=np.float32)[k] for k in np.nonzero(attacked))
        goals = tf.broadcast_to(of_label - of_rival, [tf.shape(x)[0], *of_label.shape])
        lowest = self.lowest(x, goals, _HALVINGS_IN_TRAINING)
        bounds = tf.tensordot(lowest, of_label[:, :, None] * of_rival[:, None], 1)
        return tf.where(attacked, bounds, clean)

    def proved_margins(self, x: tf.Tensor, labels: tf.Tensor, roundoff: float) -> tf.Tensor:
        """As `margins`, of the logits that float32 gives. The label's own entry is huge."""
        margins = self.margins(x, labels) - tf.gather(self._allowance(roundoff), labels)
        return margins + _NEVER * tf.one_hot(labels, self._ramps.head.units)

    def lowest(self, x: tf.Tensor, goals: tf.Tensor, halvings: int = _HALVINGS) -> tf.Tensor:
        """A lower bound on `goals @ logits`, by row and goal. `goals` is (rows, goals, classes)."""
        ramps, switches = self._ramps, self._moves.switches
        radius = self._threat.radius
        base = self._moves.filled(x, tf.concat) if radius else x
        kernel = tf.concat([ramps.hidden.kernel, ramps.by_column.kernel], 1)
        r, bias = ramps.of(base), tf.concat([ramps.hidden.bias, ramps.head.bias], 0)
        at = _Rows(
            r,
            kernel,
            (r + ramps.offsets) @ kernel + bias,
            tf.gather(tf.pad(kernel, [[0, 1], [0, 0]]), self._index),
            self._segments(base),
        )
        goals = tf.transpose(goals, [1, 0, 2])
        allowed = [(one, one.distances(x) <= radius) for one in switches if radius]
        others = [pair for pair in allowed if not pair[0].is_blank]
        lowest = self._lowest(at, goals, others, halvings)
        if len(others) < len(allowed):
            # A blank lies far away, and would loosen the lines for the rows that have none.
            lowest = tf.minimum(lowest, self._lowest(at, goals, allowed, halvings))
        return tf.transpose(lowest)

    def _lowest(self, at: _Rows, goals: tf.Tensor, switches: Allowed, halvings: int) -> tf.Tensor:
        """If there are blanks among the `switches`, over the points that have at least one."""
        below, above = self._ranges(at, switches)
        # Under a weight above 0 a ReLU is bounded from below, and else by its chord.
        weights = tf.tensordot(goals, self._ramps.head.kernel, [[2], [1]])
        by_chord = tf.minimum(weights, 0.0) * (above / tf.maximum(above - below, 1e-20))
        from_below = tf.maximum(weights, 0.0) * tf.cast(above > -below, tf.float32)
        slopes = tf.concat([by_chord + from_below, goals], -1)
        at_x = tf.reduce_sum(slopes * at.sums, -1) - tf.reduce_sum(by_chord * below, -1)

        gains = []
        for switch, is_allowed in switches:
            own, options = self._options(switch)
            by_ramp = tf.tensordot(slopes, at.kernel[own], [[2], [1]])
            least = tf.reduce_min(tf.tensordot(by_ramp, options, [[2], [1]]), -1)
            change = least - tf.reduce_sum(by_ramp * at.ramps[:, own], -1)
            gains.append((switch, tf.where(is_allowed, change, _NEVER)))
        by_ramp = tf.tensordot(at.moving, slopes, [[2], [2]])
        return at_x + self._least_change(by_ramp, at.segments, gains, halvings)

    def _allowance(self, roundoff: float) -> np.ndarray:
        """For each two classes: by how much rounding may misstate their margin, or its bound."""
        ramps = self._ramps
        with tf.init_scope():
            layers = ramps.hidden, ramps.head, ramps.by_column
            weights = [np.abs(w).astype(float) for layer in layers for w in layer.get_weights()]
        kernel, bias, head, offsets, direct = weights
        sizes = ramps.sizes + self._moves.zeros[ramps.features]
        misplaced = 4 * max(ROUNDING, roundoff) * sizes / ramps.widths
        gains = direct + kernel @ head
        # A number lies on one ramp, or by rounding on two. The others are exactly 0 or 1.
        by_feature = np.zeros((ramps.features.max() + 1, head.shape[1]))
        np.maximum.at(by_feature, ramps.features, misplaced[:, None] * gains)
        total = gains.sum(axis=0) + bias @ head + offsets
        of_sums = 2 * (len(gains) + len(head)) * FLOAT32 + 4 * roundoff
        of_logits = 2 * by_feature.sum(axis=0) + of_sums * total
        return (of_logits[:, None] + of_logits).astype(np.float32)

    def _options(self, switch: Switch) -> tuple[slice, np.ndarray]:
        """The ramps of its column, and their values under each option."""
        ramps, cells = self._ramps, switch.features
        own = slice(*np.searchsorted(ramps.features, [cells.start, cells.stop]).tolist())
        values = switch.options[:, ramps.features[own] - cells.start]
        return own, np.clip((values - ramps.starts[own]) / ramps.widths[own], 0, 1).astype("f")

    def _segments(self, x: tf.Tensor) -> _Segments:
        room = self._threat.room(x)
        x, fall, rise = (
            tf.gather(tf.transpose(values), self._moving)[:, None] for values in (x, *room)
        )
        to_knots = self._knots - x
        first, last = tf.maximum(to_knots[:, :-1], -fall), tf.minimum(to_knots[:, 1:], rise)
        if self._steps.any():
            size = tf.abs(x) + self._moves.zeros[self._moving, None, None]
            first = -_in_steps(ROUNDING * (size + tf.abs(first)) - first, self._steps, tf.floor)
            last = _in_steps(ROUNDING * (size + tf.abs(last)) + last, self._steps, tf.floor)
        return _Segments(first, last, -to_knots[:, :-1] / self._widths)

    def _ranges(self, at: _Rows, switches: Allowed) -> tuple[tf.Tensor, tf.Tensor]:
        """By intervals, how far below 0 and how far above each hidden unit gets before its ReLU."""
        count, segments = self._ramps.hidden.units, at.segments
        kernel, moving = at.kernel[:, :count], at.moving[..., :count]
        is_used = tf.cast(segments.first <= segments.last, tf.float32)
        ends = (
            tf.reduce_min(segments.first * is_used, 1, keepdims=True),
            tf.reduce_max(segments.last * is_used, 1, keepdims=True),
        )
        least, most = (_clipped(segments.heights + end / self._widths, 0.0, 1.0) for end in ends)
        shift, axes = (least + most) / 2 - _clipped(segments.heights, 0.0, 1.0), [[0, 1], [0, 1]]
        middle = at.sums[:, :count] + tf.tensordot(shift, moving, axes)
        spread = tf.tensordot((most - least) / 2, tf.abs(moving), axes)
        low, high = middle - spread, middle + spread
        for switch, is_allowed in switches:
            own, options = self._options(switch)
            now, then = at.ramps[:, own] @ kernel[own], options @ kernel[own]
            share = tf.cast(is_allowed, tf.float32)[:, None]
            low += share * tf.minimum(tf.reduce_min(then, 0) - now, 0.0)
            high += share * tf.maximum(tf.reduce_max(then, 0) - now, 0.0)
        return tf.minimum(low, 0.0), tf.maximum(high, 0.0)

    def _least_change(
        self, by_ramp: tf.Tensor, segments: _Segments, gains: Gains, halvings: int
    ) -> tf.Tensor:
        """How far the sum over columns can fall. `by_ramp` is (numbers, segments, goals, rows)."""
        first, last, heights = (part[:, :, None] for part in segments)
        widths, steps = self._widths[..., None], self._steps[..., None]
        now = tf.reduce_sum(by_ramp * _clipped(heights, 0.0, 1.0), 1, keepdims=True)
        at_start = tf.cumsum(by_ramp, 1, exclusive=True) - now
        at_start += _NEVER * tf.cast(first > last, tf.float32)
        # On a segment the change is `at_start + by_ramp * heights + slopes * offset`.
        slopes = tf.stop_gradient(by_ramp / widths)

        def least_at(gamma: tf.Tensor) -> tf.Tensor:
            price = gamma * self._is_paid
            wanted = _clipped(-slopes / (2 * price + 1e-12), first, last)
            offsets = _clipped(_in_steps(wanted, steps, tf.round), first, last)
            values = at_start + by_ramp * _clipped(heights + offsets / widths, 0.0, 1.0)
            least = tf.reduce_min(values + price * offsets * offsets, 1)
            return self._summed(least, 0 * least, gains, gamma)[0]

        nothing = tf.zeros(tf.shape(by_ramp)[2:])
        if self._threat.norm is LINF:
            return least_at(nothing)
        budget = max(self._threat.radius**2, 1e-20)
        at_zero = tf.stop_gradient(at_start + by_ramp * heights)

        def spent_at(gamma: tf.Tensor) -> tf.Tensor:
            """Roughly: any gamma gives a proof."""
            price = gamma * self._is_paid
            offsets = _clipped(slopes * (-0.5 / (price + 1e-12)), first, last)
            values = at_zero + offsets * (slopes + price * offsets)
            least = tf.reduce_min(values, 1, keepdims=True)
            chosen = tf.reduce_max(tf.cast(values <= least, tf.float32) * tf.abs(offsets), 1)
            return self._summed(least[:, 0], self._is_paid[:, 0] * chosen**2, gains, gamma)[1]

        log_gamma, step = nothing + sum(_LOG_GAMMAS) / 2, (_LOG_GAMMAS[1] - _LOG_GAMMAS[0]) / 4
        for _ in range(halvings):
            is_too_cheap = spent_at(tf.exp(log_gamma) / budget) > budget
            log_gamma, step = log_gamma + tf.where(is_too_cheap, step, -step), step / 2
        gamma = tf.exp(log_gamma) / budget
        return least_at(gamma) - gamma * budget * (1 + 1e-4)

    def _summed(
        self, changes: tf.Tensor, costs: tf.Tensor, gains: Gains, gamma: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Over the columns. A number that may also be emptied takes the worse of the two."""
        total, spent = tf.reduce_sum(changes, 0), tf.reduce_sum(costs, 0)
        blanks = []
        for switch, gain in gains:
            place, cost = np.flatnonzero(self._moving == switch.start), switch.distance**2
            moved, paid = (changes[place[0]], costs[place[0]]) if len(place) else (0, 0)
            instead = gain + gamma * cost - moved
            total += tf.minimum(instead, 0.0)
            spent += tf.cast(instead < 0, tf.float32) * (cost - paid)
            if switch.is_blank:
                blanks.append(instead)
        if blanks:  # One of them must be taken, even if none pays.
            total += tf.maximum(tf.reduce_min(blanks, 0), 0.0)
        return total, spent


def _in_steps(offsets: tf.Tensor, steps: np.ndarray, rounding: Any) -> tf.Tensor:
    if not steps.any():
        return offsets
    whole = rounding(offsets / np.where(steps, steps, 1)) * steps
    return whole + offsets * np.float32(steps == 0)


def _clipped(values: tf.Tensor, low: Any, high: Any) -> tf.Tensor:
    return tf.minimum(tf.maximum(values, low), high)
