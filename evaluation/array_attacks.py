"""The attacks as functions from a model and arrays to attacked inputs."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from core.errors import InputError
from core.progress import log
from core.workers import cores
from data.labels import as_labels
from data.tables.columns import by_feature
from evaluation.attacking import attack_subject, attacker_for, searches_columns
from evaluation.checks import check_gradients
from evaluation.evaluate import Model
from evaluation.subjects.adapters import raw_moves
from evaluation.subjects.examples import UNSTATED, from_arrays, refuse_other_spaces
from evaluation.subjects.subject import Subject, make_subject
from evaluation.sweep import Sweep, sweep_for
from evaluation.targeting import aimed, with_target
from flags.evaluation import AttackConfig, attack_config
from storage.opening import Opened, open_model
from threat.box import Bounds
from threat.radii import SAMPLE_SIZE

_GRADIENTS_LOOKED_AT = 32


def strong_attack(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: float,
    norm: str = "linf",
    *,
    effort: float = 1.0,
    **threat: Any,
) -> np.ndarray:
    """The ensemble of attacks that `evaluate` uses by default.

    Like every attack function, it returns float32 inputs in the shape of `x`: for each row, the
    worst point that it found. A row that is misclassified already comes back unchanged. The
    attack functions also work inside a `tf.function` that XLA does not compile.

    Args:
        model: a Keras model, or the path of a run folder, a .keras or .onnx file, or a SavedModel.
        x, y: the inputs and their labels.
        epsilon: the radius, in the units of `x`. For a run folder it is in the run's input space,
            and a table's threat file applies.
        norm: "linf" or "l2".
        effort: multiplies the attack's budget.
        **threat: `bounds` is `(low, high)`, by default `(0, 1)`, or None for no limits.
            `fixed_features` is a mask of the features that may not move. `target` is the class
            to aim at, or one for each row. `batch_size` and `seed` are as in eval.py.

    Example:
        attacked = robustlab.strong_attack(network, x, y, epsilon=0.1)
    """
    return _attack("strong", model, x, y, epsilon=epsilon, norm=norm, effort=effort, **threat)


def fgsm(
    model: Model, x: ArrayLike, y: ArrayLike, epsilon: float, norm: str = "linf", **threat: Any
) -> np.ndarray:
    """The fast gradient sign method: one step, to the worst point for the linearised loss.

    Args:
        model, x, y, epsilon, norm, **threat: as for `strong_attack`.

    Example:
        attacked = robustlab.fgsm(network, x, y, epsilon=0.1)
    """
    return _attack("fgsm", model, x, y, epsilon=epsilon, norm=norm, **threat)


def pgd(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: float,
    norm: str = "linf",
    *,
    steps: int = 40,
    restarts: int = 1,
    step_size: float | None = None,
    **threat: Any,
) -> np.ndarray:
    """Projected gradient descent on cross-entropy, from random starts.

    Args:
        model, x, y, epsilon, norm, **threat: as for `strong_attack`.
        steps, restarts: the steps of each run, and the number of runs.
        step_size: in radii. The default is 2.5 / steps.

    Example:
        attacked = robustlab.pgd(network, x, y, epsilon=1, norm="l2", steps=20)
    """
    threat |= {"steps": steps, "restarts": restarts, "step_size": step_size}
    return _attack("pgd", model, x, y, epsilon=epsilon, norm=norm, **threat)


def apgd(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: float,
    norm: str = "linf",
    *,
    steps: int = 100,
    restarts: int = 1,
    loss: str | None = None,
    **threat: Any,
) -> np.ndarray:
    """Auto-PGD (Croce and Hein, 2020), which picks its own step size.

    Args:
        model, x, y, epsilon, norm, **threat: as for `strong_attack`.
        steps, restarts: the steps of each run, and the number of runs.
        loss: "cross_entropy" or the targeted "dlr". By default it runs both.

    Example:
        attacked = robustlab.apgd(network, x, y, epsilon=0.1, loss="cross_entropy")
    """
    threat |= {"steps": steps, "restarts": restarts, "loss": loss}
    return _attack("apgd", model, x, y, epsilon=epsilon, norm=norm, **threat)


def square_attack(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: float,
    norm: str = "linf",
    *,
    steps: int = 5000,
    restarts: int = 1,
    **threat: Any,
) -> np.ndarray:
    """The Square attack (Andriushchenko et al., 2020), which needs no gradient.

    Args:
        model, x, y, epsilon, norm, **threat: as for `strong_attack`.
        steps, restarts: the queries of each run, and the number of runs.

    Example:
        attacked = robustlab.square_attack(network, x, y, epsilon=0.1, steps=200)
    """
    threat |= {"steps": steps, "restarts": restarts}
    return _attack("square", model, x, y, epsilon=epsilon, norm=norm, **threat)


def linear_attack(
    model: Model, x: ArrayLike, y: ArrayLike, epsilon: float, norm: str = "linf", **threat: Any
) -> np.ndarray:
    """The exact attack on a linear model. It breaks every example that can be broken.

    Args:
        model, x, y, epsilon, norm, **threat: as for `strong_attack`.

    Example:
        attacked = robustlab.linear_attack(linear, x, y, epsilon=0.1)
    """
    return _attack("linear", model, x, y, epsilon=epsilon, norm=norm, **threat)


def pgm(
    model: Model, x: ArrayLike, y: ArrayLike, epsilon: float, *, steps: int = 15, **threat: Any
) -> np.ndarray:
    """The l2 projected gradient method of Najafi et al. It returns the last iterate.

    Args:
        model, x, y, epsilon, **threat: as for `strong_attack`.
        steps: the number of gradient steps.

    Example:
        attacked = robustlab.pgm(network, x, y, epsilon=1)
    """
    return _attack("pgm", model, x, y, epsilon=epsilon, steps=steps, **threat)


def wasserstein_attack(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    gamma: float,
    *,
    steps: int = 15,
    kappa: float = 1.0,
    **threat: Any,
) -> np.ndarray:
    """The ascent of Najafi et al. on `l(z, y) - gamma/2 ||z - x||^2`. It returns the last iterate.

    Args:
        model, x, y, **threat: as for `strong_attack`.
        gamma: the penalty on moving an input.
        steps, kappa: the number of steps. Step t has the size `kappa / (gamma (t + 1))`.

    Example:
        attacked = robustlab.wasserstein_attack(network, x, y, gamma=0.5)
    """
    return _attack("wasserstein", model, x, y, gamma=gamma, steps=steps, kappa=kappa, **threat)


def array_subject(
    model: Model | Opened,
    x: ArrayLike,
    y: ArrayLike | None,
    bounds: Bounds = UNSTATED,
    fixed_features: ArrayLike | None = None,
    target: int | str | None = None,
) -> Subject:
    """`target` is a class's number or name. None keeps the model's own."""
    opened = model if isinstance(model, Opened) else open_model(model)
    if bounds is not UNSTATED and bounds is not None:
        refuse_other_spaces([opened], in_pixels=False)
    subject = make_subject(opened, from_arrays(x, y, bounds, fixed_features))
    if target is None or isinstance(target, str):
        return with_target(subject, target)
    (number,) = as_labels([target], 1, subject.classifier.classes).tolist()
    return dataclasses.replace(subject, target=number)


def _attack(
    name: str,
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    bounds: Bounds = UNSTATED,
    fixed_features: ArrayLike | None = None,
    target: ArrayLike | None = None,
    **settings: Any,
) -> np.ndarray:
    if tf.is_symbolic_tensor(x) or tf.is_symbolic_tensor(y):
        _check_for_a_second_thread()
        options: dict[str, Any] = {
            "bounds": bounds,
            "fixed_features": fixed_features,
            "target": target,
        }
        attack = functools.partial(_attack, name, model, **options, **settings)
        return tf.ensure_shape(tf.numpy_function(attack, [x, y], tf.float32), x.shape)  # type: ignore[union-attr]
    config = attack_config(**settings | {"attack": name, "save_adversarial": True})
    subject = array_subject(opened := open_model(model), x, y, bounds, fixed_features)
    if isinstance(target, str):
        subject, target = with_target(subject, target), None
    z = _aimed_points(subject, config, target)
    if subject.space in ("pixel", "raw"):
        return z
    moves = z - subject.inputs(np.arange(len(z)))
    is_scaled = subject.space in ("standard", "stated")
    moves = moves * subject.unit if is_scaled else raw_moves(opened.model, moves)
    if subject.columns:
        steps = by_feature(subject.columns, [column.step for column in subject.columns], 0)
        whole = np.round(moves / np.where(steps, steps, 1)) * steps
        moves = np.where(np.isclose(moves, whole, 0, steps / 10) & (steps > 0), whole, moves)
    return (np.asarray(x) + moves).astype(np.float32)


def _check_for_a_second_thread() -> None:
    """The caller's graph holds one of TensorFlow's threads, and would wait forever for ours."""
    threads = tf.config.threading.get_inter_op_parallelism_threads()
    threads = threads or int(os.environ.get("TF_NUM_INTEROP_THREADS", 0)) or cores()
    if threads == 1:
        raise InputError(
            "Inside a tf.function, an attack needs two of TensorFlow's threads, and there is one. "
            "Set TF_NUM_INTEROP_THREADS=2 before Python starts, or call the attack outside."
        )


def _aimed_points(subject: Subject, config: AttackConfig, target: ArrayLike | None) -> np.ndarray:
    sweep = checked_sweep(subject, config)
    if target is None:
        return _worst_points(subject, sweep, config)
    z = np.array(subject.inputs(np.arange(count := len(subject.labels))))
    targets = as_labels(
        np.full(count, target) if np.ndim(target) == 0 else target,
        count,
        subject.classifier.classes,
    )
    for label in np.unique(targets):
        rows = np.flatnonzero(targets == label)
        z[rows] = _worst_points(aimed(subject, rows, label), sweep, config)
    return z


def _worst_points(subject: Subject, sweep: Sweep, config: AttackConfig) -> np.ndarray:
    result, _ = attack_subject(subject, sweep, config)
    standing = np.flatnonzero(~result.broken[-1])[:_GRADIENTS_LOOKED_AT]
    needs_none = config.attack in ("square", "linear") or searches_columns(subject, config)
    if len(standing) and not needs_none:
        attacker, rows = attacker_for(subject, config), subject.rows(standing)
        attacker.reuse_traces(rows.x[:4])
        check = check_gradients(attacker, rows)
        if check.status == "fail":
            log.warning("Warning: of the rows that still stand, %s %s", check.detail, check.advice)
    assert result.adversarial is not None
    return result.adversarial[-1]


def checked_sweep(subject: Subject, config: AttackConfig) -> Sweep:
    """These functions give no report, so a warning about the radius goes to the log."""
    sweep = sweep_for(subject, config)
    if config.epsilon and (warning := sweep.threat.warning(subject.spread(SAMPLE_SIZE).x)):
        log.warning("Warning: %s", warning)
    return sweep
