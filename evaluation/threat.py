"""The norm and the radii of an evaluation."""

import dataclasses
import math

from data.scale import SAMPLE_SIZE, radii_from
from evaluation.subject import Subject
from flags.evaluation import PAPER_ATTACKS, AttackConfig
from flags.radii import check_radius

_AROUND = (0.25, 0.5, 1.0, 1.5, 2.0)


@dataclasses.dataclass(frozen=True)
class Threat:
    """Attributes:
    radii: in rising order. Under the Wasserstein attack only the checks use them.
    main: the index of the radius that the report dwells on.
    """

    norm: str
    radii: list[float]
    main: int

    def l2_radius(self, shape: tuple[int, ...]) -> float:
        """An l2 radius about as hard as the main one: half the way to an l-inf ball's corner."""
        radius = self.radii[self.main] or self.radii[-1] or 1.0
        return radius if self.norm == "l2" else radius * max(math.sqrt(math.prod(shape)) / 2, 1)


def threat_for(
    subject: Subject, config: AttackConfig, usual: dict[str, float] | None = None
) -> Threat:
    card = subject.card if subject.card and subject.card.input_space == subject.space else None
    norm = config.norm or (subject.card.eval_norm if subject.card else "linf")
    norm = "l2" if config.attack in PAPER_ATTACKS else norm
    own = card.eval_epsilon if card and card.eval_norm == norm else None
    box = subject.box
    bounds = (float(box.low.min()), float(box.high.max())) if box.is_bounded else None
    if config.epsilon:
        radii = sorted(set(config.epsilon))
        for radius in radii:
            check_radius("--epsilon", radius, norm, bounds, subject.input_shape)
        return Threat(norm, radii, radii.index(own) if own in radii else len(radii) // 2)
    if not own and not usual:
        sample = subject.spread(SAMPLE_SIZE)
        usual = radii_from(sample.x, sample.labels)
    middle = own or (usual or {})[norm]
    return Threat(
        norm, [middle if f == 1 else float(f"{f * middle:.6g}") for f in _AROUND], _AROUND.index(1)
    )
