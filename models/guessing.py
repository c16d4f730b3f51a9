"""The label that each row is attacked under first, and the table of losses that grows from it."""

from typing import NamedTuple

import tensorflow as tf

from attacks.ascent import Probe, WassersteinAdversary, probe
from core.errors import InputError
from losses.classification import attackers_loss, is_label
from models.base.pairs import PairLoss
from models.base.step import Step

SOFTMIN_LAMBDA = -1.0


class Guess(NamedTuple):
    """Attributes:
    logits: the teacher's log prior, or without one the network's own logits.
    labels: each row's true label, or else the one that weighs most in the softmin.
    clean: the pass that gave the network's logits. The ascent takes it as its first.
    """

    logits: tf.Tensor
    labels: tf.Tensor
    clean: Probe | None = None


def guess_labels(
    step: Step, softmin_lambda: float, prior: tf.Tensor | None, ascends: bool
) -> Guess:
    def labels_by(logits: tf.Tensor) -> tf.Tensor:
        guesses = tf.argmax(logits if softmin_lambda < 0 else -logits, -1, tf.int32)
        return tf.where(step.is_labeled, step.labels, guesses)

    if prior is not None or not ascends:
        logits = step.clean_logits if prior is None else prior
        return Guess(logits, labels_by(logits))
    clean = probe(step.forward, lambda f: attackers_loss(f, labels_by(f), step.target), step.x)
    return Guess(clean.logits, labels_by(clean.logits), clean)


def attack_labels(
    step: Step,
    adversary: WassersteinAdversary,
    loss: PairLoss,
    guess: Guess,
    wanted: tf.Tensor,
    chunk_size: int,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The (rows, labels) table of `loss` after an ascent, and the worst inputs under the guess.

    The guessed labels run as one batch, and the other `wanted` ones in chunks.
    """
    z = adversary.ascend(step.forward, step.x, guess.labels, guess.clean)
    guessed, is_guess = loss(step.forward, z, step.x, guess.labels), is_label(guess.labels, wanted)
    others = step.pair_losses(wanted & ~is_guess, adversary.ascend, loss, chunk_size)
    return tf.where(is_guess, guessed[:, None], others), z


def check_steering(steer: bool | None, softmin_lambda: float) -> bool | None:
    if steer and softmin_lambda >= 0:
        raise InputError(f"Steering needs a softmin_lambda below 0, not {softmin_lambda}.")
    return steer
