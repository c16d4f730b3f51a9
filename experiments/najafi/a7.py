"""Figure A.7: adversarial loss under PGM."""

from experiments.najafi.curves import attack_findings, attack_jobs
from experiments.najafi.protocol import experiment

EXPERIMENT = experiment(
    "Najafi et al., Figure A.7: adversarial loss under PGM",
    lambda protocol: attack_jobs(protocol, "pgm"),
    lambda protocol, rows: attack_findings(protocol, rows, "pgm", "adversarial_loss"),
)
