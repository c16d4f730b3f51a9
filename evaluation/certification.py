"""Certified error against the radius."""

import dataclasses

import numpy as np

from bounds.certifier import Certifier
from bounds.stack import NotCertifiable
from data.progress import progress_bar
from evaluation.subject import Subject
from evaluation.threat import Threat


@dataclasses.dataclass(frozen=True)
class Certified:
    """`proved` is by (radius, example). If it is None, `refusal` says why."""

    certificates: list[str]
    proved: np.ndarray | None
    refusal: str | None = None


def certify_radii(subject: Subject, threat: Threat, certificate: str | None) -> Certified:
    """It knows nothing of what the attack breaks, so that each can check the other."""
    try:
        certifier = Certifier(
            subject.classifier, subject.sample, threat.norm, subject.box, certificate
        )
    except NotCertifiable as refusal:
        return Certified([], None, str(refusal))
    proved = np.zeros((len(threat.radii), len(subject.labels)), bool)
    with progress_bar(f"Certifying {subject.name}", proved.size, "example") as bar:
        for positions, rows in subject.blocks():
            left = np.arange(len(rows))
            for level, radius in enumerate(threat.radii):
                left = left[certifier.certify(rows.x[left], rows.labels[left], radius)]
                proved[level, positions[left]] = True
                bar.update(len(rows))
    return Certified(certifier.certificates, proved)
