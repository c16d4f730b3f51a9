"""Figure A.2: error under the Wasserstein attack."""

from experiments.najafi.curves import attack_findings, attack_jobs
from experiments.najafi.protocol import experiment

EXPERIMENT = experiment(
    "Najafi et al., Figure A.2: error under the Wasserstein attack",
    lambda protocol: attack_jobs(protocol, "wasserstein"),
    lambda protocol, rows: attack_findings(protocol, rows, "wasserstein", "error"),
)
