"""Certified error against the radius."""

import numpy as np

from certificates.certifier import Certifier
from certificates.stack import NotCertifiable
from core.progress import progress_bar
from evaluation.subject import Subject
from evaluation.sweep import Sweep


def certifier_for(subject: Subject, sweep: Sweep, certificate: str | None) -> Certifier | str:
    """Or why there is none. Asking for one that does not apply is a mistake, and raises."""
    try:
        return Certifier(subject.classifier, subject.sample, sweep.threat.norm, certificate)
    except NotCertifiable as refusal:
        return str(refusal)


def certify_radii(subject: Subject, certifier: Certifier, sweep: Sweep) -> np.ndarray:
    """Proofs by (radius, example). It knows nothing of the attack, so each can check the other."""
    proved = np.zeros((len(sweep.radii), len(subject.labels)), bool)
    with progress_bar(f"Certifying {subject.name}", proved.size, "example") as bar:
        for positions, rows in subject.blocks():
            left = np.arange(len(rows))
            for level, threat in enumerate(map(sweep.threat.at, sweep.radii)):
                left = left[certifier.certify(rows.x[left], rows.labels[left], threat)]
                proved[level, positions[left]] = True
                bar.update(len(rows))
    return proved
