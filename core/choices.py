"""From what was given and facts about the data, to every setting that the data decides.

The commands, the tuner, the experiments and `fit` all come through `choose`. It reads nothing.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from core import presets
from core.errors import InputError
from core.facts import Facts, Signature
from core.presets import Formula, Preset, Task, pick_preset, value_of
from core.words import ALL, HUB, NO_TEACHER

T = TypeVar("T")
Given = Mapping[str, Any]

# How far an l2 attack may change a photo, in levels of a pixel. On CIFAR-10 the first two are the
# customary 0.5 and 36/255.
_LEVELS_HELD = {"trained": 2.3, "lipschitz": 0.65, "backbone": 0.2}
_LEAST_VALIDATION_LABELS = 30  # A handful would show no trend, and are missed in training.
_FALSE_ALARMS = 100  # From so many, their rate is known to about a tenth of itself.
_OF_THE_ASCENT = ["ascent_steps", "kappa", "label_tolerance", "chunk_size"]
_OF_GAMMA = ["gamma", "target_radius", "leash"]
_OF_STEPS = ["gamma", "target_radius", "ascent_steps", "learning_rate", "optimizer", "batch_size"]

RULES = {
    "series": "on if the inputs look like series",
    "keep_labels": "the classes that --network knows",
    "labels": "all, but a large named data set such as mnist keeps 1,000 unless the method is sdp",
    "validation_labels": "a tenth of the labels, at most 1,000. None if there are under 300 or "
    "you pass --labels=N, unless a search, --keep=best or --false_positive_rate needs them",
    "split_seed": "--seed",
    "input_space": "pixel for pixels, else standard",
    "eval_norm": "the method's --norm; linf under a threat file; else l2",
    "eval_epsilon": "the data's usual radius, or the method's --epsilon; 1 under a threat file",
    "epsilon": "the data's usual radius; for vat, twice the l2 --eval_epsilon",
    "ascent_steps": "5 for trades, rst and l1_adversarial; 0 with --proved_phi; 2 for DRL and the "
    "SSDRLs on images if the network has ReLUs; else 1",
    "step_size": "2.5 / --ascent_steps, at most 1.25",
    "gamma": "0.2 / --target_radius^2",
    "target_radius": "about 5/8 of the l2 --eval_epsilon, or about all of it with --proved_phi; "
    "none if you pass --gamma",
    "overshoot": "1.5, and less past the usual radius",
    "bound_share": "0.05, and up to 0.3 past the usual radius",
    "new_head": "on if the outputs are not the classes",
    "freeze": "on for a backbone",
    "batch_norm": "frozen under a new head; standard for the colour networks, if the method "
    "compares no passes; else clean",
    "flip": "on if mirror images look alike",
    "weighting": "shares with a teacher's probabilities; else equal",
    "softmin_lambda": "0 with a teacher's probabilities; else -1",
    "class_weights": "threshold for a table; else none",
    "steer": "on if there are labels to guess and --softmin_lambda is below 0",
    "label_tolerance": "0 with --proved_phi; 0.5 with --steer; else 0.01",
    "warmup_steps": "a tenth of --steps for the SSDRLs and ibp, without a teacher's prior; else 0",
    "ramp_steps": "a fifth of --steps, at most 200; half of them for ibp; 1000 for sdp",
    "validate_every": "a tenth of --steps, at least 20",
    "report": "on if a backbone teaches",
}
"""In words, the defaults that no preset holds. The functions below work them out."""


class SplitChoices(NamedTuple):
    """What must be known before the split. The other settings follow from its sizes."""

    labels: int | str
    validation_labels: int
    split_seed: int
    input_space: str
    fits_only_a_head: bool


@dataclasses.dataclass(frozen=True)
class Choices:
    """Attributes:
    facts: with those of the network that the preset chose.
    values: by flag, given or not.
    reasons: why each one that was not given has its value.
    idle: the flags that the preset has no use for, each with the way to a preset that has.
    """

    preset: Preset
    facts: Facts
    values: Mapping[str, Any]
    reasons: Mapping[str, str]
    idle: Mapping[str, str]


class _Sheet:
    """Takes down each setting once: as it was given, or else its default."""

    def __init__(self, given: Given, task: Task, preset: Preset) -> None:
        self.given, self.task, self.preset = given, task, preset
        self.values, self.reasons = dict[str, Any](), dict[str, str]()

    def by_rule(self, name: str, default: T, reason: str | None = None) -> T:
        self.values[name] = self.given.get(name, default)
        self.reasons[name] = reason or f"default: {RULES[name]}"
        return self.values[name]

    def by_preset(self, name: str, entry: T | Formula[T]) -> T:
        words = f": {entry.words}" if isinstance(entry, Formula) else ""
        return self.by_rule(name, value_of(entry, self.task), f"preset {self.preset.name}{words}")


def choose_split(given: Given, facts: Facts, method: Signature) -> SplitChoices:
    pool = facts.available_labels
    takes_all = "sdp" in method.family or facts.is_own_data or pool < 2000
    labels = given.get("labels", ALL if takes_all else 1000)
    suits_a_head = (
        facts.network == "backbone"
        and given.get("freeze", True)
        and given.get("head_steps") != 0
        and given.get("method", "ssdrl") in ("ssdrl", "erm")
        and not (_has_teacher(given) or facts.is_searched)
    )
    # --labels=N is all that a run spends, unless it needs validation.
    needs_some = given.get("keep") == "best" or facts.is_searched
    tenth, usual = min(pool // 10, 1000), 1000
    if given.get("false_positive_rate"):
        usual = max(round(_FALSE_ALARMS / given["false_positive_rate"]), usual)
        needs_some, tenth = True, min(usual, pool // 4)
    if facts.validation_part:
        validation = min(given.get("validation_labels", usual), facts.validation_part)
    elif "validation_labels" in given:
        validation = given["validation_labels"]
    elif labels == ALL:
        shows_a_trend = tenth >= _LEAST_VALIDATION_LABELS and not suits_a_head
        validation = tenth if needs_some or shows_a_trend else 0
    else:
        validation = min(tenth, max(pool - labels, 0)) if needs_some else 0
    return SplitChoices(
        labels,
        validation,
        given.get("split_seed", given.get("seed", 0)),
        given.get("input_space", "pixel" if facts.is_pixels else "standard"),
        facts.network == "backbone" and given.get("steps", 0 if suits_a_head else None) == 0,
    )


def choose(given: Given, facts: Facts, method: Signature) -> Choices:
    """A flag that the preset has no use for is refused."""
    split = choose_split(given, facts, method)
    ball_norm = given.get("norm", method.ball_norm) if method.ball_norm else None
    usual_norm = ball_norm or ("linf" if facts.has_threat_file else "l2")
    uses_unlabeled = method.uses_unlabeled and not given.get("labels_only")
    task = Task(
        facts=facts.with_network(given.get("network")),
        method=method,
        proved_phi=given.get("proved_phi"),
        network=given.get("network"),
        has_teacher=_has_teacher(given),
        norm=given.get("eval_norm", usual_norm),
        unlabeled=facts.unlabeled if uses_unlabeled else 0,
        fits_only_a_head=split.fits_only_a_head,
    )
    sheet = _Sheet(given, task, pick_preset(task))
    facts = facts.with_network(sheet.by_preset("network", sheet.preset.network))
    for name in ("labels", "validation_labels", "split_seed", "input_space"):
        sheet.by_rule(name, None)
        sheet.values[name] = getattr(split, name)
    sheet.by_rule("series", facts.kind == "series")
    sheet.by_rule("keep_labels", facts.known_classes if facts.kind == "table" else ())
    sheet.by_rule("eval_norm", usual_norm)
    _choose_optimizer(sheet, facts, method)
    _choose_augmentation(sheet, facts)
    sheet.by_rule("class_weights", "threshold" if facts.kind == "table" else "none")
    has_prior = _choose_teacher(sheet, method)
    _choose_schedule(sheet, facts, method, has_prior)
    _choose_adversary(sheet, facts, method, ball_norm)
    _choose_guessing(sheet)
    idle = _idle_flags(sheet, method)
    for name, remedy in idle.items():
        if given.get(name, method.defaults.get(name)) != method.defaults.get(name):
            typed = f"--no{name}" if given[name] is False else f"--{name}"
            raise InputError(f"{typed} {remedy}")
    return Choices(sheet.preset, facts, sheet.values, sheet.reasons, idle)


def usual_step_size(ascent_steps: int) -> float:
    """Steps add up to 2.5 radii (Madry et al., 2018); a lone one is 1.25 (Wong et al., 2020)."""
    return min(2.5 / max(ascent_steps, 1), 1.25)


def usual_radius(norm: str, facts: Facts, settings: Given) -> float:
    """The data's own; on photos no more than the network can hold."""
    radius = facts.radii.get(norm, 0.0)
    is_backbone = facts.network == "backbone" and settings["freeze"]
    if not (facts.kind == "colour" or is_backbone) or settings["input_space"] != "pixel":
        return radius
    network = "lipschitz" if facts.is_lipschitz else "trained"
    levels = _LEVELS_HELD["backbone" if is_backbone else network]
    most = _three_digits(levels / 255 * math.sqrt(facts.size))
    if facts.radii["l2"] <= most:
        return radius
    return _three_digits(radius * most / facts.radii["l2"])


def _choose_optimizer(sheet: _Sheet, facts: Facts, method: Signature) -> None:
    preset = sheet.preset
    new_head = sheet.by_rule("new_head", not facts.fits_classes)
    freeze = sheet.by_rule("freeze", facts.network == "backbone")
    if new_head or facts.network == "trained":
        reason = "default: a network that has learnt something is changed gently"
        sheet.by_rule("optimizer", "adam", reason)
        sheet.by_rule("learning_rate", 1e-4 if new_head and not freeze else 1e-3, reason)
    else:
        sheet.by_preset("optimizer", preset.optimizer)
        sheet.by_preset("learning_rate", _pacing(preset, facts).learning_rate)
    if "l1_adversarial" in method.family:
        sheet.by_rule("optimizer", "adam", "default: Muon would undo the zeros of an l1 penalty")
    sheet.by_preset("schedule", preset.schedule)
    sheet.by_preset("weight_average", _pacing(preset, facts).weight_average)
    # These methods compare no passes, so each pass may have its own statistics.
    compares_no_passes = {"wasserstein", "l1_adversarial"} & set(method.family)
    is_colour_network = facts.kind == "colour" and sheet.values["network"] in ("cnn", "photo_cnn")
    usual = "standard" if compares_no_passes and is_colour_network else "clean"
    sheet.by_rule("batch_norm", "frozen" if new_head else usual)


def _pacing(preset: Preset, facts: Facts) -> Preset:
    """A Lipschitz network keeps its own rate and takes no average, under any method."""
    if not facts.is_lipschitz:
        return preset
    return presets.GREY_PROVED if facts.kind == "grey" else presets.PROVED


def _choose_augmentation(sheet: _Sheet, facts: Facts) -> None:
    is_image = len(facts.shape) == 3
    is_off = sheet.given.get("augment") == 0 or (is_image and sheet.given.get("shift") == 0)
    is_dense = is_image and not facts.has_convolutions
    if is_off or is_dense or facts.looks_inputs_up or facts.is_single_step:
        reason = "default: 0 with --shift=0, and for a network that cannot use it"
        sheet.by_rule("augment", 0.0, reason)
    else:
        sheet.by_preset("augment", sheet.preset.augment)
    if is_off:
        sheet.by_rule("shift", 0, "default: 0 with --augment=0")
    else:
        sheet.by_preset("shift", sheet.preset.shift)
    sheet.by_rule("flip", facts.mirrors_look_alike and not (is_off or is_dense))


def _choose_schedule(sheet: _Sheet, facts: Facts, method: Signature, has_prior: bool) -> None:
    preset, family = sheet.preset, set(method.family)
    steps = sheet.by_preset("steps", preset.steps)
    sheet.by_preset("batch_size", preset.batch_size)
    if preset.batch_rows:
        whole = value_of(preset.batch_rows, sheet.task)
        rest = max(whole - value_of(preset.batch_size, sheet.task), 16)
        words = f"{whole} rows less the labelled ones"
        sheet.by_rule("unlabeled_batch_size", rest, f"preset {preset.name}: {words}")
    else:
        sheet.by_preset("unlabeled_batch_size", preset.unlabeled_batch_size)
    sheet.by_rule("validate_every", max(steps // 10, 20))
    warms_up = family & {"ssdrl", "fast_ssdrl", "ibp"} and not (facts.is_single_step or has_prior)
    sheet.by_rule("warmup_steps", steps // 10 if warms_up else 0)
    if "sdp" in family:
        sheet.by_rule("ramp_steps", 1000)
    elif "ibp" in family:
        sheet.by_rule("ramp_steps", steps // 2)
    else:
        sheet.by_rule("ramp_steps", 0 if facts.is_single_step else min(steps // 5, 200))


def _choose_adversary(sheet: _Sheet, facts: Facts, method: Signature, ball: str | None) -> None:
    preset, norm = sheet.preset, sheet.task.norm
    l2_radius = usual_radius("l2", facts, sheet.values)
    if norm == "l2" and sheet.given.get("eval_epsilon"):
        l2_radius = sheet.given["eval_epsilon"]
    epsilon = usual_radius(ball or norm, facts, sheet.values)
    epsilon = sheet.by_rule("epsilon", 2 * l2_radius if "vat" in method.family else epsilon)
    judged = epsilon if ball == norm and epsilon else usual_radius(norm, facts, sheet.values)
    if facts.has_threat_file and not ball:  # Its changes are the unit, in either norm.
        judged = 1.0
    judged = sheet.by_rule("eval_epsilon", judged)
    # Past the usual radius a full overshoot reaches other classes, and bounds grow loose.
    hardness = max(epsilon / facts.radii["linf"], 1)
    sheet.by_rule("overshoot", round(1 + 0.5 / hardness, 2))
    sheet.by_rule("bound_share", round(min(0.05 * hardness**2, 0.3), 2))

    proved_phi = sheet.by_preset("proved_phi", preset.proved_phi)
    if proved_phi:
        ascent_steps = 0
    elif "wasserstein" in method.family:  # One step finds too little where the loss has kinks.
        ascent_steps = 2 if len(facts.shape) == 3 and facts.has_relus else 1
    else:
        ascent_steps = method.defaults.get("ascent_steps", 1)
    sheet.by_rule("step_size", usual_step_size(sheet.by_rule("ascent_steps", ascent_steps)))

    # Inputs that the model is sure of barely move, so at this mean the others meet the leash.
    mean_radius = preset.radius_share * l2_radius
    if proved_phi:  # The l2 radius that covers the threat, and a margin, which helps on new rows.
        corner = math.sqrt(max(facts.size - facts.fixed, 1)) if norm == "linf" else 1
        covering, usual = judged * corner, facts.radii["l2"]
        mean_radius = covering + usual / 16
        if sheet.task.rows >= presets.MANY_ROWS:
            # Far past the usual radius, the rows that cannot be proved would take over the loss.
            mean_radius = max(min(covering, usual) + usual / 16, 0.9 * covering)
        mean_radius = _three_digits(mean_radius)
    is_adapted = "gamma" not in sheet.given and _has_a_gamma(preset)
    target_radius = sheet.by_rule("target_radius", mean_radius if is_adapted else None)
    sheet.by_rule("gamma", 0.8 * (0.5 / (target_radius or mean_radius)) ** 2)
    sheet.by_preset("leash", preset.leash)


def _choose_teacher(sheet: _Sheet, method: Signature) -> bool:
    """Says whether the softmin gets a teacher's probabilities as its prior."""
    teacher = sheet.by_preset("teacher", sheet.preset.teacher)
    is_soft = sheet.by_preset("prior_temperature", sheet.preset.prior_temperature) > 0
    is_taught = teacher != NO_TEACHER and sheet.task.unlabeled > 0
    has_prior = is_soft and is_taught and "ssdrl" in method.family
    sheet.by_rule("weighting", "shares" if has_prior else "equal")
    # Below 0 the softmin hardens the prior, and the ranking of the rows is lost.
    sheet.by_rule("softmin_lambda", 0.0 if has_prior else method.defaults.get("softmin_lambda", 0))
    return has_prior


def _choose_guessing(sheet: _Sheet) -> None:
    teacher, is_optimistic = sheet.values["teacher"], sheet.values["softmin_lambda"] < 0
    guesses = sheet.task.unlabeled > 0 and teacher == NO_TEACHER
    steer = sheet.by_rule("steer", guesses and is_optimistic)
    tolerance = 0.5 if steer else 0.01
    sheet.by_rule("label_tolerance", 0.0 if sheet.values["proved_phi"] else tolerance)
    sheet.by_rule("report", teacher.startswith(HUB) and sheet.task.facts.unlabeled > 0)


def _idle_flags(sheet: _Sheet, method: Signature) -> dict[str, str]:
    """Only where the preset chose. Whoever names the objective or the teacher knows of it."""
    preset, given, idle = sheet.preset, sheet.given, dict[str, str]()
    start = f"does nothing in the preset {preset.name}, which"
    if preset.proved_phi and "proved_phi" not in given:
        names = _OF_THE_ASCENT if _has_a_gamma(preset) else _OF_THE_ASCENT + _OF_GAMMA
        remedy = "Drop it, or pass --noproved_phi for an ascent (proved_phi=False in Python)."
        idle |= dict.fromkeys(
            names, f"{start} minimises a certified bound and has no ascent. {remedy}"
        )
    is_taught = sheet.task.unlabeled > 0 and sheet.values["teacher"] != NO_TEACHER
    if is_taught and "teacher" not in given and "wasserstein" in method.family:
        remedy = "Drop it, or pass --teacher=none for the softmin."
        has_prior = sheet.values["prior_temperature"] and "ssdrl" in method.family
        names = ["steer"] if has_prior else ["steer", "softmin_lambda"]
        idle |= dict.fromkeys(names, f"{start} has a teacher. {remedy}")
    if preset is presets.HEAD and "steps" not in given:
        names = [*_OF_STEPS, "keep"] if given.get("keep") == "best" else _OF_STEPS
        idle |= dict.fromkeys(names, f"{start} takes no steps. Drop it, or pass --steps=100.")
    return idle


def _has_a_gamma(preset: Preset) -> bool:
    return preset is not presets.INTERVALS and preset is not presets.RAMPS


def _has_teacher(given: Given) -> bool:
    return given.get("teacher", NO_TEACHER) != NO_TEACHER


def _three_digits(value: float) -> float:
    return float(f"{value:.3g}")
