"""An attack with a target, as an ordinary one on two classes: the target, and the best other."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from attacks.classifier import Classifier
from data.class_names import class_named
from evaluation.attack_result import AttackResult
from evaluation.subjects.subject import Subject


def with_target(subject: Subject, name: str | None) -> Subject:
    """None keeps the model's own target, and an empty name drops it."""
    if name is None:
        return subject
    target = class_named(name, subject.class_names, subject.name) if name else None
    return dataclasses.replace(subject, target=target)


def aimed(subject: Subject, rows: np.ndarray, target: int) -> Subject:
    """These rows, each of which is broken once it is taken for the target."""
    own = subject.classifier

    def logits(x: tf.Tensor) -> tf.Tensor:
        found = own.logits(x)
        rest = tf.reduce_max(tf.where(tf.range(own.classes) == target, tf.float32.min, found), 1)
        return tf.stack([rest, found[:, target]], axis=1)

    def answers(x: Any) -> np.ndarray:
        return np.eye(2)[(own.predict(x) == target).astype(int)]

    outputs = "logits" if own.outputs == "softmax" else own.outputs
    has_two = own.classes == 2
    return dataclasses.replace(
        subject,
        classifier=own if has_two else Classifier(logits, 2, outputs, None, answers, own),
        inputs=lambda positions: subject.inputs(rows[positions] if len(rows) else positions),
        labels=np.full(len(rows), 1 - target if has_two else 0, np.int32),
        identities=None if subject.identities is None else subject.identities[rows],
        enlargement=None,
        target=None,
    )


def on_all_rows(subject: Subject, rows: np.ndarray, part: AttackResult) -> AttackResult:
    """From the result on the `aimed` rows. Any example that is wrong when clean counts too."""
    keeps_points = part.adversarial is not None
    result = AttackResult.empty(subject, part.strengths, part.main, keeps_points)
    result.predictions[:] = subject.answers()
    result.broken[:, rows] = part.broken
    result.broken |= result.wrong
    if result.adversarial is not None:
        result.adversarial[:] = subject.inputs(np.arange(len(subject.labels)))
        result.adversarial[:, rows] = part.adversarial
    if part.margins is not None and subject.classifier.classes == 2:
        result.margins = np.tile(subject.margins(), (len(part.strengths), 1))
        result.margins[:, rows] = part.margins
    result.tallies, result.rejected, result.measures = part.tallies, part.rejected, part.measures
    assert subject.target is not None
    shown = (one._replace(position=rows[one.position]) for one in part.gallery)
    result.gallery = [
        one._replace(prediction=subject.target) for one in shown if not result.wrong[one.position]
    ]
    return result
