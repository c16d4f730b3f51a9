"""Tells when a model was made for pixels on another scale."""

import contextlib

import keras
import numpy as np

from attacks.attacker import Rows
from core.errors import InputError
from evaluation.subjects.subject import Subject
from models.networks.own import pixel_scaling

_POOR = 0.25


def better_pixel_scale(subject: Subject, rows: Rows, wrong: np.ndarray) -> str | None:
    """A --pixel_scale that at least halves a high error, if there is one."""
    if subject.card or subject.space != "pixel" or wrong.mean() < _POOR or not np.ptp(rows.labels):
        return None
    errors = {}
    for scale in ("bytes", "signed", "torch", "caffe"):
        with contextlib.suppress(InputError):
            scaled = keras.Sequential(pixel_scaling(scale, subject.input_shape))(rows.x)
            errors[scale] = np.mean(subject.classifier.predict(scaled) != rows.labels)
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < wrong.mean() / 2 else None
