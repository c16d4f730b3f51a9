"""A targeted attack, as an ordinary one on two classes: the target, and the best of the rest."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from attacks.classifier import Classifier
from core.errors import InputError
from evaluation.subjects.subject import Subject


def aimed_at(subject: Subject, target: str, keeps_all: bool = False) -> Subject:
    """Every example has the label 0, for any other class. The target's own are left out."""
    names, own = subject.class_names, subject.classifier
    if target not in names:
        raise InputError(
            f"--target={target} is no class of {subject.name}. It has {', '.join(names[:20])}."
        )
    place = names.index(target)
    rows = np.flatnonzero(keeps_all | (subject.labels != place))
    if not len(rows):
        raise InputError(f"Every example is of the class {target} already.")

    def logits(x: tf.Tensor) -> tf.Tensor:
        found = own.logits(x)
        rest = tf.reduce_max(tf.where(tf.range(own.classes) == place, tf.float32.min, found), 1)
        return tf.stack([rest, found[:, place]], axis=1)

    def answers(x: Any) -> np.ndarray:
        return np.eye(2)[(own.predict(x) == place).astype(int)]

    return dataclasses.replace(
        subject,
        classifier=Classifier(
            logits, 2, "logits" if own.outputs == "softmax" else own.outputs, None, answers
        ),
        inputs=lambda positions: subject.inputs(rows[positions]),
        labels=np.zeros(len(rows), np.int32),
        identities=None if subject.identities is None else subject.identities[rows],
        enlargement=None,
        class_names=(f"not {target}", target),
        note=f"The attack aims at the class {target}. An error here is an example of another "
        "class that is taken for it, so it is lower than the robust error.",
    )
