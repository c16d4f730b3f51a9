"""What the paper measures on a trained run."""

from pathlib import Path
from typing import Any

from attacks.wasserstein import PAPER_GAMMAS, PAPER_STEPS
from evaluation.curves import paper_curve
from evaluation.evaluate import attacker_for
from evaluation.examples import from_source
from evaluation.outcome import Outcome
from evaluation.subject import make_subject
from experiments.experiment import Row
from experiments.runs import shared_run
from flags.data import DataConfig
from flags.evaluation import AttackConfig
from flags.options import values_for
from storage.opening import open_model
from training.safety import Diverged

_RADII = (0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0)


def najafi_errors(
    grid: Path,
    flags: dict[str, Any],
    attack: str | None = None,
    examples: int | None = None,
    kappa: float = 1.0,
) -> list[Row]:
    """Under an attack, a row for each strength: 1/gamma, or epsilon."""
    try:
        run = shared_run(grid, flags)
    except Diverged as error:
        return [{"failure": error.what}]
    clean = {name: run.result()[name] for name in ("clean_error", "collapsed")}
    if not attack:
        return [clean]
    # Not through `evaluate`, which would refuse the paper's radii: they go past the input range.
    opened, source = open_model(run.path), DataConfig(**values_for(DataConfig, flags))
    subject = make_subject(opened, from_source([opened], source, {}).limited_to(examples))
    outcome = Outcome.empty(subject, list(_RADII if attack == "pgm" else PAPER_GAMMAS), 0, False)
    attacker = attacker_for(subject, "l2", AttackConfig())
    paper_curve(outcome, attacker, attack, PAPER_STEPS, kappa, advance=lambda _: None)
    curve = zip(
        outcome.strengths, outcome.broken, outcome.measures["adversarial_loss"], strict=True
    )
    return [
        clean
        | {
            "strength": strength if attack == "pgm" else 1 / strength,
            "error": broken.mean().item(),
            "adversarial_loss": loss.item(),
        }
        for strength, broken, loss in curve
    ]
