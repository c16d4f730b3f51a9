"""What the table in `core.defaults` works out from the data and the other settings."""

import math
from typing import Any

from core.words import ALL, NO_TEACHER

Run = Any
"""A `core.facts.Resolver`: it has each other setting as an attribute, and the `facts`."""

# How far an l2 attack may change a photo, in levels of a pixel. On CIFAR-10 the first two are the
# customary 0.5 and 36/255.
_LEVELS_HELD = {"trained": 2.3, "lipschitz": 0.65, "backbone": 0.2}
_LEAST_VALIDATION_LABELS = 30
_FOR_STEPS = "gamma", "target_radius", "ascent_steps", "learning_rate", "optimizer", "batch_size"


def usual_step_size(ascent_steps: int) -> float:
    """Steps add up to 2.5 radii (Madry et al., 2018); a lone one is 1.25 (Wong et al., 2020)."""
    return min(2.5 / max(ascent_steps, 1), 1.25)


def steps(run: Run) -> int:
    most = {"grey": 1200, "colour": 4000}.get(run.facts.kind, 1500)
    return min(max(round((run.facts.labeled + run.facts.unlabeled) // 3, -2), 1000), most)


def validation_labels(run: Run) -> int:
    """--labels=N is all that a run spends, unless it needs validation."""
    if run.facts.validation_part:
        return min(run.facts.validation_part, 1000)
    pool = run.facts.available_labels
    needs_some = run.keep == "best" or run.facts.is_searched
    if run.labels == ALL:  # A handful would show no trend, and are missed in training.
        shows_a_trend = pool // 10 >= _LEAST_VALIDATION_LABELS and not has_only_a_head(run)
        return min(pool // 10, 1000) * (needs_some or shows_a_trend)
    return min(pool // 10, 1000, max(pool - run.labels, 0)) * needs_some


def usual_radius(run: Run, norm: str) -> float:
    """The data's own; on photos no more than the network can hold."""
    facts = run.facts
    radius, is_backbone = facts.radii.get(norm, 0.0), facts.network == "backbone" and run.freeze
    if not (facts.kind == "colour" or is_backbone) or run.input_space != "pixel":
        return radius
    levels = _LEVELS_HELD[
        "backbone" if is_backbone else "lipschitz" if facts.is_lipschitz else "trained"
    ]
    most = float(f"{levels / 255 * math.sqrt(math.prod(facts.shape)):.3g}")
    return (
        radius if facts.radii["l2"] <= most else float(f"{radius * most / facts.radii['l2']:.3g}")
    )


def has_only_a_head(run: Run) -> bool:
    """A step through a backbone takes seconds, so it takes none unless something asks for them."""
    if run.facts.network != "backbone" or not (run.freeze and run.head_steps) or is_taught(run):
        return False
    is_asked = run.facts.is_searched or run.keep == "best" or is_given(run, *_FOR_STEPS)
    return run.method in ("ssdrl", "erm") and not is_asked


def is_taught(run: Run) -> bool:
    return run.given.get("teacher", NO_TEACHER) != NO_TEACHER


def knows_every_label(run: Run) -> bool:
    return not run.facts.unlabeled or (is_taught(run) and not run.given.get("labels_only"))


def trains_photo_cnn(run: Run) -> bool:
    is_built_for = "wasserstein" in run.signature.family and knows_every_label(run)
    return is_built_for and run.network == "photo_cnn"


def photo_steps(run: Run) -> int:
    """For a quarter of an hour on two cores. A teacher and the report take a third of that."""
    return min(max(round(rows_used(run) // 3, -2), 1000), 3200 if is_taught(run) else 4800)


def l2_radius(run: Run) -> float:
    """The one that the run will be judged at."""
    return (run.eval_norm == "l2" and run.given.get("eval_epsilon")) or usual_radius(run, "l2")


def _proved_radius(run: Run) -> float:
    """The l2 radius that covers the run's threat, and a margin, which helps on new rows."""
    corner = math.sqrt(math.prod(run.facts.shape) - run.facts.fixed)
    radius = run.eval_epsilon * (corner if run.eval_norm == "linf" else 1)
    return float(f"{radius + run.facts.radii['l2'] / 16:.3g}")


def mean_radius(run: Run) -> float:
    """Inputs that the model is sure of barely move, so at this mean the others meet the leash."""
    share = 4 / 5 if trains_photo_cnn(run) else 5 / 8
    usual = _proved_radius(run) if run.proved_phi else share * l2_radius(run)
    return run.given.get("target_radius") or usual


def is_given(run: Run, *flags: str) -> bool:
    """Any of them, with another value than that of the method's signature."""
    usual = run.signature.defaults
    return any(run.given.get(name, usual.get(name)) != usual.get(name) for name in flags)


def wants_an_ascent(run: Run) -> bool:
    """One of its flags was given. So `proved_phi` is off, unless that was given too."""
    has_a_flag = is_given(run, "ascent_steps", "kappa", "label_tolerance", "chunk_size")
    return not run.given.get("proved_phi", not has_a_flag)


def is_provable_table(run: Run) -> bool:
    """A bound on phi is a table for each two classes, so with hundreds it would be slow."""
    takes_phi = "wasserstein" in run.signature.family and not wants_an_ascent(run)
    can_move = run.facts.kind == "table" and run.facts.fixed < run.facts.shape[0]
    return can_move and takes_phi and run.facts.classes <= 100


def has_proved_phi(run: Run) -> bool:
    return "wasserstein" in run.signature.family and run.proved_phi


def proved_steps(run: Run) -> int:
    return min(max(round(rows_used(run) // 10, -2), 1000), 6000)


def rows_used(run: Run) -> int:
    return run.facts.labeled + run.facts.unlabeled * _takes_unlabeled_rows(run)


def _takes_unlabeled_rows(run: Run) -> bool:
    is_wanted = run.signature.uses_unlabeled and not run.given.get("labels_only")
    return bool(is_wanted and run.facts.unlabeled)


def labeled_rows(run: Run) -> int:
    """Of a batch in which every row has a label. Beside a teacher's, given ones count twice."""
    size, facts = whole_batch(run), run.facts
    share = 2 * facts.labeled / (2 * facts.labeled + facts.unlabeled * _takes_unlabeled_rows(run))
    unit = 16 if run.proved_phi else 8
    return min(max(round(size * share / unit) * unit, unit), size - 16 * _takes_unlabeled_rows(run))


def whole_batch(run: Run) -> int:
    """Keeping kernels orthonormal costs the same for any batch, so there it is large."""
    return 128 if not run.facts.is_lipschitz else 512 if run.facts.kind == "grey" else 256


def eval_epsilon(run: Run) -> float:
    is_same = run.ball_norm == run.eval_norm and run.epsilon
    return is_same or usual_radius(run, run.eval_norm)


def hardness(run: Run) -> float:
    """Past the usual radius a full overshoot reaches other classes, and bounds grow loose."""
    return max(run.epsilon / run.facts.radii["linf"], 1)
