"""The certified error of a network in training, on some of its plan's rows."""

import keras
import numpy as np

from attacks.classifier import Classifier
from certificates.certifier import Certifier, Request
from certificates.ledger import proved_among
from core.progress import silence
from training.plan import Plan


def unproved_rows(
    plan: Plan, network: keras.Model, rows: np.ndarray, seconds: float | None
) -> np.ndarray:
    """Which are wrong or have no proof against the plan's threat, given `seconds` for each."""
    x, y = plan.inputs(rows), plan.dataset.y[rows]
    classifier = Classifier.of(network, x[:16])
    right = {i: y[i] for i in np.flatnonzero(classifier.predict(x) == y).tolist()}
    with silence():
        certifier = Certifier(classifier, x[:16], plan.threat.norm)
        verdicts = certifier.certify(Request(x.__getitem__, right, plan.threat, seconds=seconds))
    return ~proved_among(verdicts, len(rows))
