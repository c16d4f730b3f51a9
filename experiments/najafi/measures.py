"""What the paper measures on a trained run."""

from pathlib import Path

from attacks.suite import PAPER_GAMMAS, attack_for
from evaluation.attack_result import AttackResult
from evaluation.attacking import attacker_for, paper_curve
from evaluation.subjects.examples import from_source
from evaluation.subjects.subject import Subject, make_subject
from experiments.experiment import Row
from experiments.runs import shared_run
from flags.data import DataConfig
from flags.evaluation import AttackConfig
from flags.options import values_for
from storage.opening import open_model
from training.request import RunRequest
from training.student.safety import Diverged

_RADII = (0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0)


def najafi_errors(
    grid: Path,
    request: RunRequest,
    attack: str | None = None,
    examples: int | None = None,
    kappa: float = 1.0,
) -> list[Row]:
    """Under an attack, a row for each strength: 1/gamma, or epsilon."""
    try:
        run = shared_run(grid, request)
    except Diverged as error:
        return [{"failure": error.what}]
    clean = {name: run.result()[name] for name in ("objective", "clean_error", "collapsed")}
    if not attack:
        return [clean]
    opened = open_model(run.path)
    found = from_source(
        [opened], values_for(DataConfig, request.given), AttackConfig(attack=attack)
    )
    subject = make_subject(opened, found.limited_to(examples))
    return [clean | row for row in curve_rows(subject, attack, kappa)]


def curve_rows(subject: Subject, attack: str, kappa: float = 1.0) -> list[Row]:
    """Not through `evaluate`, which would refuse the paper's radii: they pass the input range."""
    config = AttackConfig(attack=attack, kappa=kappa)
    result = AttackResult.empty(
        subject, list(_RADII if attack == "pgm" else PAPER_GAMMAS), 0, False
    )
    paper_curve(result, attacker_for(subject, config), attack_for(config), lambda _: None)
    curve = zip(result.strengths, result.broken, result.measures["adversarial_loss"], strict=True)
    return [
        {
            "strength": strength if attack == "pgm" else 1 / strength,
            "error": broken.mean().item(),
            "adversarial_loss": loss.item(),
        }
        for strength, broken, loss in curve
    ]
