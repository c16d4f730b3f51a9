"""The defaults that the data decides. The commands, the tuner, the experiments and `fit` read them.

For each setting, the first case that applies gives the value. A case is a key of `CASES`, a
method (which stands for its subclasses too), or `ELSE`. Where none applies, the default stands in
`flags.settings.Settings` or in the method's signature.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

ALL, ELSE = "all", ""
NO_TEACHER, OWN_TEACHER, SPREADING = "none", "ssdrl", "spreading"

Run = Any
"""A `core.resolver.Resolver`: it has each other setting as an attribute, and the `facts`."""


class Formula(NamedTuple):
    """A default that is worked out. `--help` shows its words."""

    words: str
    value: Callable[[Run], Any]


def usual_step_size(ascent_steps: int) -> float:
    """Steps add up to 2.5 radii (Madry et al., 2018); a lone one is 1.25 (Wong et al., 2020)."""
    return min(2.5 / max(ascent_steps, 1), 1.25)


def _steps(run: Run) -> int:
    most = {"grey": 1200, "colour": 4000}.get(run.facts.kind, 1500)
    return min(max(round((run.facts.labeled + run.facts.unlabeled) // 3, -2), 1000), most)


def _validation_labels(run: Run) -> int:
    """--labels=N is all that a run spends, unless it needs validation."""
    if run.facts.validation_part:
        return min(run.facts.validation_part, 1000)
    pool = run.facts.available_labels
    if run.labels == ALL:
        return min(pool // 10, 1000)
    needs_some = run.keep == "best" or run.facts.is_searched
    return min(pool // 10, 1000, max(pool - run.labels, 0)) * needs_some


def _l2_radius(run: Run) -> float:
    """The one that the run will be judged at."""
    return (run.eval_norm == "l2" and run.given.get("eval_epsilon")) or run.facts.radii["l2"]


def _proved_radius(run: Run) -> float:
    """The l2 radius that covers the run's threat, and a margin, which helps on new rows."""
    corner = math.sqrt(math.prod(run.facts.shape) - run.facts.fixed)
    radius = run.eval_epsilon * (corner if run.eval_norm == "linf" else 1)
    return float(f"{radius + run.facts.radii['l2'] / 16:.3g}")


def _mean_radius(run: Run) -> float:
    """Inputs that the model is sure of barely move, so at this mean the others meet the leash."""
    usual = _proved_radius(run) if run.proved_phi else 5 / 8 * _l2_radius(run)
    return run.given.get("target_radius") or usual


def _is_given(run: Run, *flags: str) -> bool:
    """Any of them, with another value than that of the method's signature."""
    usual = run.signature.defaults
    return any(run.given.get(name, usual.get(name)) != usual.get(name) for name in flags)


def _wants_an_ascent(run: Run) -> bool:
    """One of its flags was given. So `proved_phi` is off, unless that was given too."""
    is_given = _is_given(run, "ascent_steps", "kappa", "label_tolerance", "chunk_size")
    return not run.given.get("proved_phi", not is_given)


def _is_provable_table(run: Run) -> bool:
    """A bound on phi is a table for each two classes, so with hundreds it would be slow."""
    takes_phi = "wasserstein" in run.signature.family and not _wants_an_ascent(run)
    return run.facts.kind == "table" and takes_phi and run.facts.classes <= 100


def _has_proved_phi(run: Run) -> bool:
    return "wasserstein" in run.signature.family and run.proved_phi


def _proved_steps(run: Run) -> int:
    return min(max(round(_rows_used(run) // 10, -2), 1000), 6000)


def _rows_used(run: Run) -> int:
    return run.facts.labeled + run.facts.unlabeled * _takes_unlabeled_rows(run)


def _takes_unlabeled_rows(run: Run) -> bool:
    is_wanted = run.signature.uses_unlabeled and not run.given.get("labels_only")
    return bool(is_wanted and run.facts.unlabeled)


def _labeled_rows(run: Run) -> int:
    """Of a batch for a proved phi. Beside a teacher's labels, given ones count twice."""
    size, facts = _proved_batch(run), run.facts
    share = 2 * facts.labeled / (2 * facts.labeled + facts.unlabeled * _takes_unlabeled_rows(run))
    return min(max(round(size * share / 16) * 16, 16), size - 16 * _takes_unlabeled_rows(run))


def _proved_batch(run: Run) -> int:
    """Keeping kernels orthonormal costs the same for any batch, so there it is large."""
    return 128 if not run.facts.is_lipschitz else 512 if run.facts.kind == "grey" else 256


def _eval_epsilon(run: Run) -> float:
    is_same = run.ball_norm == run.eval_norm and run.epsilon
    return is_same or run.facts.radii.get(run.eval_norm, 0.0)


def _hardness(run: Run) -> float:
    """Past the usual radius a full overshoot reaches other classes, and bounds grow loose."""
    return max(run.epsilon / run.facts.radii["linf"], 1)


CASES: dict[str, Callable[[Run], Any]] = {
    "tables": lambda run: run.facts.kind == "table",
    "series": lambda run: run.facts.kind == "series",
    "images": lambda run: len(run.facts.shape) == 3,
    "pixels": lambda run: run.facts.is_pixels,
    "your own files": lambda run: run.facts.is_own_data,
    "under 2,000 labels": lambda run: run.facts.available_labels < 2000,
    "a threat file": lambda run: run.facts.has_threat_file,
    "a backbone": lambda run: run.facts.network == "backbone",
    "a new head": lambda run: run.new_head,
    "a trained network": lambda run: run.facts.network == "trained",
    "a network that looks its inputs up": lambda run: run.facts.looks_inputs_up,
    "images and a network without convolutions": lambda run: (
        len(run.facts.shape) == 3 and not run.facts.has_convolutions
    ),
    # These methods compare no passes, so each pass may have its own statistics.
    "cnn on colour images, for a method that needs no clean pass": lambda run: (
        (run.facts.kind, run.network) == ("colour", "cnn")
        and {"wasserstein", "l1_adversarial"} & {*run.signature.family}
    ),
    "a proved phi": _has_proved_phi,
    "a proved phi by intervals": lambda run: _has_proved_phi(run) and not run.facts.is_lipschitz,
    "grey images and a proved phi": lambda run: run.facts.kind == "grey" and _has_proved_phi(run),
    "a proved phi on a table with up to 50 labels for each class": lambda run: (
        run.facts.kind == "table"
        and run.facts.labeled <= 50 * run.facts.classes
        and _has_proved_phi(run)
    ),
    "a Lipschitz network": lambda run: run.facts.is_lipschitz,
    "a table in l2, or --proved_phi": lambda run: (
        (_is_provable_table(run) or run.given.get("proved_phi")) and run.eval_norm == "l2"
    ),
    # Intervals have no use for gamma, which is what a search would vary.
    "mlp on a table in l-inf": lambda run: (
        run.eval_norm == "linf"
        and _is_provable_table(run)
        and run.network == "mlp"
        and not (run.facts.is_searched or _is_given(run, "gamma", "target_radius", "leash"))
    ),
    "a flag of the softmin": lambda run: (
        "wasserstein" in run.signature.family and _is_given(run, "steer", "softmin_lambda")
    ),
    "a method that trains in a ball": lambda run: run.ball_norm,
    "no label to guess": lambda run: (
        not run.facts.unlabeled or run.teacher != NO_TEACHER or run.given.get("labels_only")
    ),
    "--augment=0": lambda run: run.given.get("augment") == 0,
    "--shift=0 on images": lambda run: len(run.facts.shape) == 3 and run.given.get("shift") == 0,
    "--gamma": lambda run: "gamma" in run.given,
    "--steer": lambda run: run.steer,
    "train_on_batch": lambda run: run.facts.is_single_step,
}

# One step finds too little where the loss has kinks; docs/benchmarks.md has the figures.
_ASCENT = Formula(
    "1, or 2 for images and a network with ReLUs",
    lambda run: 2 if len(run.facts.shape) == 3 and run.facts.has_relus else 1,
)
_A_TENTH = Formula("a tenth of --steps", lambda run: run.steps // 10)

DEFAULTS: dict[str, dict[str, Any]] = {
    # The data and its split.
    "series": {"series": True},
    "keep_labels": {
        "tables": Formula("the classes that --network knows", lambda run: run.facts.known_classes)
    },
    "labels": {"sdp": ALL, "your own files": ALL, "under 2,000 labels": ALL, ELSE: 1000},
    "validation_labels": {
        ELSE: Formula(
            "a tenth of the labels, at most 1,000; none beside --labels=N unless a search or "
            "--keep=best needs them",
            _validation_labels,
        )
    },
    "split_seed": {ELSE: Formula("--seed", lambda run: run.seed)},
    "input_space": {"pixels": "pixel", ELSE: "standard"},
    # The threat.
    "eval_norm": {
        "a method that trains in a ball": Formula("its norm", lambda run: run.ball_norm),
        "a threat file": "linf",
        ELSE: "l2",
    },
    "eval_epsilon": {
        ELSE: Formula("the data's usual radius, or a ball's --epsilon", _eval_epsilon)
    },
    "epsilon": {
        "vat": Formula("twice the l2 --eval_epsilon", lambda run: 2 * _l2_radius(run)),
        ELSE: Formula("the data's usual radius", lambda run: run.facts.radii.get(run.ball_norm, 0)),
    },
    "proved_phi": {
        "a Lipschitz network": Formula(
            "on, unless a flag of the ascent is given", lambda run: not _wants_an_ascent(run)
        ),
        "mlp on a table in l-inf": True,
        ELSE: False,
    },
    "ascent_steps": {"a proved phi": 0, "ssdrl": _ASCENT, "fast_ssdrl": _ASCENT, "drl": _ASCENT},
    "step_size": {
        ELSE: Formula(
            "2.5 / --ascent_steps, at most 1.25", lambda run: usual_step_size(run.ascent_steps)
        )
    },
    "gamma": {
        ELSE: Formula("0.2 / --target_radius^2", lambda run: 0.8 * (0.5 / _mean_radius(run)) ** 2)
    },
    "target_radius": {
        "--gamma": None,
        "a proved phi by intervals": None,
        "a proved phi": Formula("the threat's l2 radius, and 1/16 of the usual one", _mean_radius),
        ELSE: Formula("5/8 of the l2 --eval_epsilon", _mean_radius),
    },
    "leash": {"a proved phi": 1.1, ELSE: 1.6},
    "overshoot": {
        ELSE: Formula(
            "1.5, and less past the usual radius", lambda run: round(1 + 0.5 / _hardness(run), 2)
        )
    },
    "bound_share": {
        ELSE: Formula(
            "0.05, and up to 0.3 past the usual radius",
            lambda run: round(min(0.05 * _hardness(run) ** 2, 0.3), 2),
        )
    },
    # The network.
    "network": {
        "sdp": "one_hidden_layer",
        "a table in l2, or --proved_phi": "lipschitz",
        "tables": "mlp",
        "ibp": "relu_cnn",
        ELSE: "cnn",
    },
    "new_head": {
        ELSE: Formula("on if the outputs are not the classes", lambda r: not r.facts.fits_classes)
    },
    "freeze": {"a backbone": True, ELSE: False},
    "batch_norm": {
        "a new head": "frozen",
        "cnn on colour images, for a method that needs no clean pass": "standard",
    },
    # Augmentation.
    "augment": {
        "train_on_batch": 0.0,
        "sdp": 0.0,
        "ibp": 0.0,
        "a proved phi": 0.0,
        "a backbone": 0.0,
        "a network that looks its inputs up": 0.0,
        "images and a network without convolutions": 0.0,
        "--shift=0 on images": 0.0,
        ELSE: 1.0,
    },
    "shift": {
        "sdp": 0,
        "--augment=0": 0,
        "grey images and a proved phi": Formula(
            "1/28 of the side, or none from 10,000 rows",
            lambda run: round(min(run.facts.shape[:2]) / 28) * (_rows_used(run) < 10_000),
        ),
        "images": Formula("1/14 of the side", lambda run: round(min(run.facts.shape[:2]) / 14)),
        ELSE: 0,
    },
    "flip": {
        "images and a network without convolutions": False,
        "--shift=0 on images": False,
        "--augment=0": False,
        ELSE: Formula("on if mirror images look alike", lambda run: run.facts.mirrors_look_alike),
    },
    # The unlabelled rows.
    "teacher": {
        "ibp": OWN_TEACHER,
        "a flag of the softmin": NO_TEACHER,
        "a proved phi on a table with up to 50 labels for each class": SPREADING,
        "a proved phi": OWN_TEACHER,
        ELSE: NO_TEACHER,
    },
    "weighting": {ELSE: "equal"},
    "steer": {
        "no label to guess": False,
        ELSE: Formula("on if --softmin_lambda is below 0", lambda run: run.softmin_lambda < 0),
    },
    "label_tolerance": {"a proved phi": 0.0, "--steer": 0.5, ELSE: 0.01},
    # The schedule.
    "steps": {
        "sdp": 6000,
        "a backbone": 100,
        "a proved phi by intervals": Formula("twice as many", lambda run: 2 * _steps(run)),
        "a proved phi": Formula(
            "a tenth of the rows, from 1,000 to 6,000",
            _proved_steps,
        ),
        "ibp": Formula("twice as many", lambda run: 2 * _steps(run)),
        ELSE: Formula(
            "a third of the rows, from 1,000 to 1,500 (grey images 1,200, colour 4,000)", _steps
        ),
    },
    "warmup_steps": {
        "train_on_batch": 0,
        "ssdrl": _A_TENTH,
        "fast_ssdrl": _A_TENTH,
        "ibp": _A_TENTH,
        ELSE: 0,
    },
    "ramp_steps": {
        "sdp": 1000,
        "ibp": Formula("half of --steps", lambda run: run.steps // 2),
        "train_on_batch": 0,
        ELSE: Formula("a fifth of --steps, at most 200", lambda run: min(run.steps // 5, 200)),
    },
    "validate_every": {
        ELSE: Formula("a tenth of --steps, at least 20", lambda run: max(run.steps // 10, 20))
    },
    "batch_size": {
        "a backbone": 16,
        "sdp": 256,
        "a proved phi": Formula("twice their share of 256 rows (grey images 512)", _labeled_rows),
        "ibp": Formula("16, or 112 with all labels", lambda r: 16 if r.facts.unlabeled else 112),
        ELSE: 48,
    },
    "unlabeled_batch_size": {
        "a backbone": 16,
        "a proved phi": Formula(
            "the rest of those", lambda run: max(_proved_batch(run) - _labeled_rows(run), 16)
        ),
        "ibp": 96,
        ELSE: 64,
    },
    # Muon's updates are dense, and would undo the zeros of an l1 penalty.
    "optimizer": {
        "a new head": "adam",
        "a trained network": "adam",
        "sdp": "adam",
        "l1_adversarial": "adam",
        ELSE: "muon",
    },
    # A network that has learnt something is changed gently.
    "learning_rate": {
        "a new head": Formula(
            "0.0001, or 0.001 with --freeze", lambda run: 1e-3 if run.freeze else 1e-4
        ),
        "a trained network": 1e-3,
        "sdp": 0.002,
        "a Lipschitz network": Formula(
            "0.008, or 0.014 for grey images",
            lambda run: 0.014 if run.facts.kind == "grey" else 0.008,
        ),
        ELSE: 0.004,
    },
    "schedule": {"sdp": "cosine", ELSE: "one_cycle"},
    "weight_average": {"sdp": 0.0, "a Lipschitz network": 0.0, ELSE: 0.99},
}
