"""Proved models from few labels, each beside the same run on the labels alone."""

from pathlib import Path

import pandas as pd

from experiments.drawing import by_seed
from experiments.experiment import Experiment, Findings, Job, dataset_of, seeds_of
from experiments.few_labels.cases import (
    CREDIT,
    Flags,
    cases_of,
    examples_of,
    find_data,
    findings_of,
    job_of,
)
from experiments.request import Request
from experiments.verdicts import judge

_SUPERVISED = "labels alone"
_SECONDS = 0.5  # The verifier's, for each example.
_LIPSCHITZ_CASES: list[tuple[str, Flags]] = [
    ("mnist.npz", {"labels": 100, "eval_epsilon": 1.0}),
    ("pendigits.csv", {"labels": 100, "eval_epsilon": 0.32, "label_column": "label"}),
    ("cifar10_part.npz", {"labels": 4000, "eval_epsilon": 36 / 255}),
    ("mnist.npz", {"labels": 1000, "eval_epsilon": 1.58}),
    ("svhn_part.npz", {"labels": 1000, "eval_epsilon": 36 / 255}),
    ("credit_default.csv", {"labels": 500, **CREDIT}),
    ("solar_cells.npz", {"labels": 200}),
]
_IBP_VARIANTS: dict[str, Flags] = {
    "ibp": {},
    _SUPERVISED: {"labels_only": True},
    "no l1": {"l1": 0.0},
    "steered": {"teacher": "none"},
}


def _without_teacher_if_smoke(request: Request) -> Flags:
    return {"teacher": "none"} if request.config.scale == "smoke" else {}


def _lipschitz_jobs(request: Request) -> list[Job]:
    jobs = []
    for seed in seeds_of(request):
        for case in cases_of(request, _LIPSCHITZ_CASES):
            labels = (case | request.given).get("labels", "all")
            for name in ("ssdrl", _SUPERVISED):
                flags = case | _without_teacher_if_smoke(request)
                variant = {"network": "lipschitz", "labels_only": name == _SUPERVISED}
                data = f"{Path(case['dataset']).stem}, {labels} labels"
                tags = {"data": data, "method": name, "seed": seed}
                examples = examples_of(request, None)
                jobs.append(job_of(request, flags, variant, tags, examples=examples))
    return jobs


def _ibp_jobs(request: Request) -> list[Job]:
    """On images the two side questions, and all labels, get the first seed alone."""
    seeds, examples = seeds_of(request), examples_of(request, None)

    def job(data: str, variant: str, seed: int, flags: Flags) -> Job:
        flags = flags | _without_teacher_if_smoke(request)
        tags = {"data": data, "method": variant, "seed": seed}
        options: Flags = {"examples": examples, "certify": True, "certify_seconds": _SECONDS}
        return job_of(request, flags, _IBP_VARIANTS[variant], tags, **options)

    dataset = dataset_of(request, find_data(request, "mnist.npz") or "mnist")
    recipe, name = {"recipe": "mnist_certified", "dataset": dataset}, Path(dataset).stem
    jobs = [
        job(f"{name}, {epsilon}", variant, seed, recipe | {"epsilon": epsilon})
        for seed in seeds
        for epsilon in ((0.1,) if request.config.scale == "smoke" else (0.1, 0.3))
        for variant in (_IBP_VARIANTS if (seed, epsilon) == (0, 0.1) else ("ibp", _SUPERVISED))
    ]
    jobs.append(job(f"{name}, all labels, 0.1", "ibp", 0, recipe | {"labels": "all"}))
    table = find_data(request, "pendigits.csv")
    if table and "dataset" not in request.given:
        flags = {"method": "ibp", "dataset": table, "label_column": "label", "labels": 100}
        jobs += [
            job("pendigits, 0.1", variant, seed, flags | {"epsilon": 0.1})
            for seed in seeds
            for variant in _IBP_VARIANTS
        ]
    return jobs


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    def certified(data: str, method: str | list[str]) -> pd.Series:
        return by_seed(rows, "certified_error", data=data, method=method)

    claims = [
        judge(
            f"On {data}, the unlabelled rows cut the certified error.",
            "That from the labels alone less the run's, in points",
            certified(data, _SUPERVISED) - certified(data, ["ssdrl", "ibp"]),
            above=0,
        )
        for data in rows.data[rows.method == _SUPERVISED].unique()
    ]
    return findings_of(rows, claims)


def _describe_lipschitz(request: Request) -> str:
    return (
        "Every run has --network=lipschitz and its defaults. The certified error is that of the "
        "Lipschitz bound alone, on all test examples; the strong attack meets "
        f"{examples_of(request, None) or 'all'} of them. The seconds of training include the "
        "teacher's."
    )


def _describe_ibp(request: Request) -> str:
    return (
        "Images have --recipe=mnist_certified, and the table has the defaults and 100 labels. The "
        f"exported model is attacked and certified on {examples_of(request, None) or 'all'} test "
        f"examples, with {_SECONDS} s of search for each. The seconds of training include the "
        "teacher's."
    )


IBP = Experiment("Proofs from few labels", _ibp_jobs, _conclude, _describe_ibp)
LIPSCHITZ = Experiment(
    "Lipschitz networks from few labels", _lipschitz_jobs, _conclude, _describe_lipschitz
)
