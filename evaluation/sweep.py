"""The threats of an evaluation: one norm and box, at several radii."""

import dataclasses
import math

from evaluation.subjects.subject import Subject
from flags.evaluation import PAPER_ATTACKS, AttackConfig
from threat.norms import L2, norm_named
from threat.radii import SAMPLE_SIZE, customary_radii, radii_from
from threat.threat import Threat

_AROUND = (0.25, 0.5, 1.0, 1.5, 2.0)


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Attributes:
    threat: the one that the report dwells on.
    radii: in rising order. Under the Wasserstein attack only the checks use them.
    """

    threat: Threat
    radii: list[float]

    def l2_radius(self, shape: tuple[int, ...]) -> float:
        """An l2 radius about as hard as the main one."""
        radius = self.threat.radius or self.radii[-1] or 1.0
        return radius * self.threat.norm.in_l2(math.prod(shape))


def sweep_for(subject: Subject, config: AttackConfig, dataset: str = "") -> Sweep:
    card = subject.card
    # A threat file's own radius is 1, unless the model was trained under this very file.
    has_these_columns = card and card.columns == list(subject.columns or ())
    is_new = subject.space == "stated" and not has_these_columns
    fitted = subject.fitted_threat
    usual = card.eval_norm if card and not is_new else fitted.norm.name if fitted else "linf"
    name = config.norm or usual
    norm = L2 if config.attack in PAPER_ATTACKS else norm_named(name, "--norm")
    is_own = card and (card.input_space, card.eval_norm) == (subject.space, norm.name)
    own = card.eval_epsilon if card and is_own else None
    if fitted and fitted.norm is norm:
        own = fitted.radius
    if subject.space == "stated":
        own = card.eval_epsilon if card and not is_new and card.eval_norm == norm.name else 1.0
    if radii := sorted(set(config.epsilon)):
        threat = Threat(norm, own if own in radii else radii[len(radii) // 2], subject.box)
        threat.at(radii[-1]).check_radius("--epsilon", subject.input_shape)
        return Sweep(threat, radii)
    middle = own or customary_radii(dataset, subject.space).get(norm.name)
    if not middle:
        sample = subject.spread(SAMPLE_SIZE)
        middle = radii_from(sample.x, sample.labels)[norm.name]
    radii = [middle if f == 1 else float(f"{f * middle:.6g}") for f in _AROUND]
    return Sweep(Threat(norm, middle, subject.box), radii)
