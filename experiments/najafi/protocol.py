"""The runs behind all of the paper's figures, and the settings and numbers that it published."""

import functools
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from core.errors import InputError
from experiments.experiment import Experiment, Findings, Job, dataset_of, departures, seeds_of
from experiments.najafi.measures import najafi_errors
from experiments.request import Request
from experiments.runs import pass_seconds, training_seconds
from training.request import RunRequest, loosely, read_recipe

NAMES = {
    "drl": "DRL",
    "pseudo_label": "PL",
    "vat": "VAT",
    "ssdrl": "SSDRL",
    "fast_ssdrl": "F-SSDRL",
}


class Published(NamedTuple):
    """Attributes:
    best_gamma: F-SSDRL's best, on clean images and under each attack.
    errors: in percent, read by eye from the authors' poster, at its weakest attack.
    """

    gammas: tuple[float, ...]
    best_gamma: dict[str, float]
    vat_epsilon: float
    errors: dict[str, float]


_LARGE_GAMMAS = (0.2, 0.5, 1, 2, 5, 10, 20)
PUBLISHED = {
    "paper_mnist": Published(
        (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5),
        {"clean": 0.1, "wasserstein": 0.5, "pgm": 0.02},
        4,
        {"drl": 4.9, "pseudo_label": 9.5, "vat": 1.3, "fast_ssdrl": 1.3},
    ),
    "paper_svhn": Published(
        _LARGE_GAMMAS,
        {"clean": 20, "wasserstein": 20, "pgm": 10},
        5,
        {"drl": 14.7, "pseudo_label": 9.8, "vat": 13, "fast_ssdrl": 7.8},
    ),
    "paper_cifar10": Published(
        _LARGE_GAMMAS,
        {"clean": 5, "wasserstein": 1, "pgm": 0.5},
        5,
        {"drl": 23.3, "pseudo_label": 23.5, "vat": 16.3, "fast_ssdrl": 19},
    ),
}
_VAT_EPSILONS = (0.5, 1, 2, 5, 10, 20, 50)
_SCALES: dict[str, dict[str, Any]] = {
    "smoke": {"network": "linear", "steps": 10, "decay_steps": 5, "ascent_steps": 1},
    "cpu": {
        "network": "small_cnn",
        "steps": 1500,
        "decay_steps": 1000,
        "learning_rate": 0.003,
        "warmup_steps": 150,
        "label_tolerance": 0.01,
    },
    "paper": {},
}
# On two cores, SVHN and CIFAR-10 keep the paper's layers and the ratio of its batch.
_COLOUR_ON_CPU = {"steps": 2000, "batch_size": 16, "unlabeled_batch_size": 64}
# SSDRL attacks every label that is still likely, which with five steps takes hours. One whole
# step reaches the ascent's end only where the loss is linear, so SSDRL's adversary may be weaker.
_COLOUR_SSDRL = {"ascent_steps": 1, "kappa": 1.0}
_EXAMPLES = {"smoke": 16, "cpu": 1000, "paper": None}
_VARIED = ("gamma", "epsilon", "softmin_lambda", "target_radius")

Run = tuple[str, dict[str, float]]
"""A method, and the settings that this run has of those that the paper varies."""


class Protocol:
    def __init__(self, request: Request) -> None:
        self._request, self.scale = request, request.config.scale
        named = Path(request.given.get("dataset", "")).name.lower()
        like = "svhn" if "svhn" in named else "cifar10" if "cifar" in named else "mnist"
        recipe = request.given.get("recipe", f"paper_{like}")
        if recipe not in PUBLISHED:
            raise InputError(f"This experiment takes --recipe={', '.join(PUBLISHED)}.")
        if clashes := [name for name in _VARIED if name in request.given]:
            raise InputError(f"--{clashes[0]} is for this experiment to vary. Drop it.")
        self.published, self.is_mnist = PUBLISHED[recipe], recipe == "paper_mnist"
        self._recipe = read_recipe(recipe)
        scaled = _SCALES[self.scale]
        self.is_narrow = self.scale == "cpu" and not self.is_mnist
        if self.is_narrow:
            scaled = scaled | _COLOUR_ON_CPU | {"network": f"narrow_{self._recipe['network']}"}
        self._changes = scaled | request.given
        self._changes["dataset"] = dataset_of(request, self._recipe["dataset"])
        self._changes.pop("recipe", None)
        self._ssdrl_changes = {
            name: value
            for name, value in _COLOUR_SSDRL.items()
            if self.is_narrow and name not in request.given
        }
        self._examples = request.config.examples or _EXAMPLES[self.scale]

    @property
    def robust_methods(self) -> list[str]:
        """The paper ran full SSDRL on MNIST only. Below its scale, skipping labels affords it."""
        return ["drl", *["ssdrl"] * (self.is_mnist or self.scale != "paper"), "fast_ssdrl"]

    @property
    def best_gamma(self) -> dict[str, float]:
        """By purpose. Where a run takes half an hour, one gamma serves for all."""
        best = self.published.best_gamma
        return dict.fromkeys(best, best["clean"]) if self.is_narrow else best

    @property
    def gammas(self) -> list[float]:
        if self.scale == "paper":
            return list(self.published.gammas)
        ends = [self.published.gammas[-1 if self.is_mnist else 0]] * (self.scale == "cpu")
        return sorted({*self.published.best_gamma.values(), *ends})

    @property
    def vat_epsilons(self) -> list[float]:
        others = {"smoke": (2,), "cpu": (1, 10, 50), "paper": _VAT_EPSILONS}[self.scale]
        return sorted({self.published.vat_epsilon, *others})

    def chosen(self, purpose: str) -> list[Run]:
        """Each method at the paper's own setting, so that no test result of ours picks one."""
        gamma = self.best_gamma[purpose]
        baselines: list[Run] = [
            ("pseudo_label", {}),
            ("vat", {"epsilon": self.published.vat_epsilon}),
        ]
        return baselines + [(method, {"gamma": gamma}) for method in self.robust_methods]

    def over_gamma(self) -> list[Run]:
        return [(method, {"gamma": g}) for method in self.robust_methods for g in self.gammas]

    def over_epsilon(self) -> list[Run]:
        return [("vat", {"epsilon": epsilon}) for epsilon in self.vat_epsilons]

    def jobs(self, runs: Iterable[Run], attack: str | None = None) -> list[Job]:
        common = self._recipe | self._changes
        attacking = {"attack": attack, "examples": self._examples, "kappa": common["kappa"]}
        options = attacking if attack else {}
        jobs = []
        for seed, (method, varied) in itertools.product(seeds_of(self._request), runs):
            varied = {name: float(value) for name, value in varied.items()}
            own = self._ssdrl_changes if method == "ssdrl" else {}
            named = common | own | varied | {"method": method, "seed": seed}
            run = loosely(named)
            tags = {
                "method": method,
                **{name: run.given.get(name) for name in _VARIED[:3]},
                "seed": seed,
            }
            seconds = functools.partial(self._seconds, run, attack)
            jobs.append(Job(tags, najafi_errors, run, options, seconds))
        return jobs

    def caution(self) -> str:
        """For every page that shows a curve under the paper's attacks."""
        space = (self._recipe | self._changes)["input_space"]
        pixels = ", where a radius is twice that in pixels from 0 to 1" * (space == "signed")
        return (
            "These are the paper's attacks, and they can miss most errors: they follow the "
            "gradient of the cross-entropy, which vanishes on a confident model. A flat curve is "
            f"no sign of robustness; eval.py measures that. The space is {space}{pixels}."
        )

    def describe(self) -> str:
        attacked = f"{self._examples:,}" if self._examples else "all"
        own = " and ".join(f"{name} {value:g}" for name, value in self._ssdrl_changes.items())
        return (
            f"{departures(self._request, self._recipe, self._changes)} "
            f"{f'SSDRL alone has {own}. ' * bool(own)}"
            f"Splits: {len(seeds_of(self._request))}. Clean errors are on all test examples, and "
            f"attacks on {attacked}."
        )

    def _seconds(self, run: RunRequest, attack: str | None) -> float:
        passes = bool(attack) * 11 * 16 * (self._examples or 10_000)
        return training_seconds(run) + passes * pass_seconds(run.on_mnist().network)


def experiment(
    title: str,
    jobs: Callable[[Protocol], list[Job]],
    conclude: Callable[[Protocol, pd.DataFrame], Findings],
) -> Experiment:
    return Experiment(
        title,
        lambda request: jobs(Protocol(request)),
        lambda request, rows: conclude(Protocol(request), rows),
        lambda request: Protocol(request).describe(),
    )
