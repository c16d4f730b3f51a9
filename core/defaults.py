"""The defaults that the data decides. The commands, the tuner, the experiments and `fit` read them.

For each setting, the first case that applies gives the value. A case is a key of `CASES`, a
method (which stands for its subclasses too), or `ELSE`. Where none applies, the default stands in
`flags.settings.Settings` or in the method's signature.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from core import formulas
from core.formulas import Run
from core.words import ALL, HUB, NO_TEACHER, OWN_TEACHER, SPREADING

ELSE = ""


class Formula(NamedTuple):
    """A default that is worked out. `--help` shows its words."""

    words: str
    value: Callable[[Run], Any]


CASES: dict[str, Callable[[Run], Any]] = {
    "tables": lambda run: run.facts.kind == "table",
    "series": lambda run: run.facts.kind == "series",
    "images": lambda run: len(run.facts.shape) == 3,
    "pixels": lambda run: run.facts.is_pixels,
    "your own files": lambda run: run.facts.is_own_data,
    "under 2,000 labels": lambda run: run.facts.available_labels < 2000,
    "a threat file": lambda run: run.facts.has_threat_file,
    "a backbone": lambda run: run.facts.network == "backbone",
    "a frozen backbone, for ssdrl or erm": formulas.has_only_a_head,
    "a backbone as teacher": lambda run: run.given.get("teacher", "").startswith(HUB),
    "colour images that all get a label, for DRL and the SSDRLs": lambda run: (
        run.facts.kind == "colour"
        and "wasserstein" in run.signature.family
        and formulas.knows_every_label(run)
    ),
    "photo_cnn": formulas.trains_photo_cnn,
    "a new head": lambda run: run.new_head,
    "a trained network": lambda run: run.facts.network == "trained",
    "a network that looks its inputs up": lambda run: run.facts.looks_inputs_up,
    "images and a network without convolutions": lambda run: (
        len(run.facts.shape) == 3 and not run.facts.has_convolutions
    ),
    # These methods compare no passes, so each pass may have its own statistics.
    "cnn on colour images, for a method that needs no clean pass": lambda run: (
        run.facts.kind == "colour"
        and run.network in ("cnn", "photo_cnn")
        and {"wasserstein", "l1_adversarial"} & {*run.signature.family}
    ),
    "a proved phi": formulas.has_proved_phi,
    "a proved phi by intervals": lambda run: (
        formulas.has_proved_phi(run) and not run.facts.is_lipschitz
    ),
    "grey images and a proved phi": lambda run: (
        run.facts.kind == "grey" and formulas.has_proved_phi(run)
    ),
    "a proved phi on a table with up to 50 labels for each class": lambda run: (
        run.facts.kind == "table"
        and run.facts.labeled <= 50 * run.facts.classes
        and formulas.has_proved_phi(run)
    ),
    "a Lipschitz network": lambda run: run.facts.is_lipschitz,
    "a table in l2, or --proved_phi": lambda run: (
        (formulas.is_provable_table(run) or run.given.get("proved_phi")) and run.eval_norm == "l2"
    ),
    # Intervals have no use for gamma, which is what a search would vary.
    "mlp on a table in l-inf": lambda run: (
        run.eval_norm == "linf"
        and formulas.is_provable_table(run)
        and run.network == "mlp"
        and not (run.facts.is_searched or formulas.is_given(run, "gamma", "target_radius", "leash"))
    ),
    "a flag of the softmin": lambda run: (
        "wasserstein" in run.signature.family and formulas.is_given(run, "steer", "softmin_lambda")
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
_THE_REST = Formula(
    "the rest of those", lambda r: max(formulas.whole_batch(r) - formulas.labeled_rows(r), 16)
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
            "a tenth of the labels, at most 1,000; none of under 300 or beside --labels=N, unless "
            "a search or --keep=best needs them",
            formulas.validation_labels,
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
        ELSE: Formula("the data's usual radius, or a ball's --epsilon", formulas.eval_epsilon)
    },
    "epsilon": {
        "vat": Formula("twice the l2 --eval_epsilon", lambda run: 2 * formulas.l2_radius(run)),
        ELSE: Formula(
            "the data's usual radius", lambda run: formulas.usual_radius(run, run.ball_norm)
        ),
    },
    "proved_phi": {
        "a Lipschitz network": Formula(
            "on, unless a flag of the ascent is given",
            lambda run: not formulas.wants_an_ascent(run),
        ),
        "mlp on a table in l-inf": True,
        ELSE: False,
    },
    "ascent_steps": {"a proved phi": 0, "ssdrl": _ASCENT, "fast_ssdrl": _ASCENT, "drl": _ASCENT},
    "step_size": {
        ELSE: Formula(
            "2.5 / --ascent_steps, at most 1.25",
            lambda run: formulas.usual_step_size(run.ascent_steps),
        )
    },
    "gamma": {
        ELSE: Formula(
            "0.2 / --target_radius^2", lambda run: 0.8 * (0.5 / formulas.mean_radius(run)) ** 2
        )
    },
    "target_radius": {
        "--gamma": None,
        "a proved phi by intervals": None,
        "a proved phi": Formula(
            "the threat's l2 radius, and 1/16 of the usual one", formulas.mean_radius
        ),
        "photo_cnn": Formula("4/5 of the l2 --eval_epsilon", formulas.mean_radius),
        ELSE: Formula("5/8 of the l2 --eval_epsilon", formulas.mean_radius),
    },
    "leash": {"a proved phi": 1.1, "photo_cnn": 1.4, ELSE: 1.6},
    "overshoot": {
        ELSE: Formula(
            "1.5, and less past the usual radius",
            lambda run: round(1 + 0.5 / formulas.hardness(run), 2),
        )
    },
    "bound_share": {
        ELSE: Formula(
            "0.05, and up to 0.3 past the usual radius",
            lambda run: round(min(0.05 * formulas.hardness(run) ** 2, 0.3), 2),
        )
    },
    # The network.
    "network": {
        "sdp": "one_hidden_layer",
        "a table in l2, or --proved_phi": "lipschitz",
        "tables": "mlp",
        "ibp": "relu_cnn",
        "colour images that all get a label, for DRL and the SSDRLs": "photo_cnn",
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
        "photo_cnn": 0.7,
        ELSE: 1.0,
    },
    "shift": {
        "sdp": 0,
        "--augment=0": 0,
        "grey images and a proved phi": Formula(
            "1/28 of the side, or none from 10,000 rows",
            lambda run: round(min(run.facts.shape[:2]) / 28) * (formulas.rows_used(run) < 10_000),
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
        "a frozen backbone, for ssdrl or erm": 0,
        "a backbone": 100,
        "photo_cnn": Formula(
            "a third of the rows, from 1,000 to 4,800, or 3,200 with a teacher",
            formulas.photo_steps,
        ),
        "a proved phi by intervals": Formula("twice as many", lambda run: 2 * formulas.steps(run)),
        "a proved phi": Formula(
            "a tenth of the rows, from 1,000 to 6,000",
            formulas.proved_steps,
        ),
        "ibp": Formula("twice as many", lambda run: 2 * formulas.steps(run)),
        ELSE: Formula(
            "a third of the rows, from 1,000 to 1,500 (grey images 1,200, colour 4,000)",
            formulas.steps,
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
        "a proved phi": Formula(
            "twice their share of 256 rows (grey images 512)", formulas.labeled_rows
        ),
        "photo_cnn": Formula("twice their share of 128 rows", formulas.labeled_rows),
        "ibp": Formula("16, or 112 with all labels", lambda r: 16 if r.facts.unlabeled else 112),
        ELSE: 48,
    },
    "unlabeled_batch_size": {
        "a backbone": 16,
        "a proved phi": _THE_REST,
        "photo_cnn": _THE_REST,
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
        "photo_cnn": 0.008,
        "a Lipschitz network": Formula(
            "0.008, or 0.014 for grey images",
            lambda run: 0.014 if run.facts.kind == "grey" else 0.008,
        ),
        ELSE: 0.004,
    },
    "report": {"a backbone as teacher": Formula("on", lambda run: bool(run.facts.unlabeled))},
    "schedule": {"sdp": "cosine", ELSE: "one_cycle"},
    "weight_average": {"sdp": 0.0, "a Lipschitz network": 0.0, ELSE: 0.99},
}
