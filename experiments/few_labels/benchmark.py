"""SSDRL against its baselines, with no flag but the data, the labels and the radius."""

import pandas as pd

from experiments.drawing import by_seed
from experiments.experiment import Experiment, Findings, Job, seeds_of
from experiments.few_labels.cases import boosting_errors, cases_of, missing_note
from experiments.few_labels.pages import ERRORS, error_table, plot, warnings
from experiments.request import Request
from experiments.verdicts import judge

_METHODS = "ssdrl", "drl", "vat", "erm"


def _jobs(request: Request) -> list[Job]:
    jobs = []
    for seed in seeds_of(request):
        for case in cases_of(request):
            jobs += [case.job(request, name, {"method": name, "seed": seed}) for name in _METHODS]
            if "label_column" in jobs[-1].run.given:
                flags = {"method": "erm", "seed": seed}
                jobs.append(case.job(request, "boosting", flags, boosting_errors))
    return jobs


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    def gain(y: str, data: str) -> pd.Series:
        drl, ssdrl = (by_seed(rows, y, data=data, method=name) for name in ("drl", "ssdrl"))
        return drl - ssdrl

    sets = rows.data.unique()
    claims = [
        judge(
            f"On average the unlabelled rows cut the {words} error.",
            "DRL's less SSDRL's over all sets, in points",
            sum(gain(y, data) for data in sets) / len(sets),
            above=0,
        )
        for y, words in ERRORS.items()
    ]
    measures = ["seconds", "balanced_error", "majority_error", "epsilon", "labels"]
    means = rows.groupby(["data", "method"])[measures].mean()
    details = pd.DataFrame(
        {"data": data, "labels": f"{own.labels:.0f}", "l2 radius": f"{own.epsilon:.2g}"}
        | {f"{words} gain": f"{gain(y, data).mean():+.1f}" for y, words in ERRORS.items()}
        | {
            "majority's error": f"{100 * own.majority_error:.1f}",
            "balanced error": f"{100 * own.balanced_error:.1f}",
            "DRL's": f"{100 * drl.balanced_error:.1f}",
            "seconds": f"{own.seconds:.0f}",
            "times DRL's": f"{own.seconds / drl.seconds:.1f}",
        }
        for data in sets
        for own, drl in [(means.loc[data, "ssdrl"], means.loc[data, "drl"])]
    )
    tables = {
        "Test error (%), clean / under the strong attack": error_table(rows),
        "SSDRL beside DRL; gains are in points": details,
    }
    return Findings(plot(rows), tables, claims, [*warnings(rows), *missing_note(request)])


def _describe(request: Request) -> str:
    examples = _jobs(request)[0].options["examples"]
    attacked = f"up to {examples:,}" if examples else "all"
    return (
        "Every method has the defaults that the data chooses, and so the same network, "
        f"augmentation and steps; for each of {len(seeds_of(request))} seeds also the same "
        f"labelled rows. The strong attack is in l2, on {attacked} test examples; clean errors "
        "are on all. Boosting is scikit-learn's, and is not attacked."
    )


EXPERIMENT = Experiment("Few labels on seven data sets", _jobs, _conclude, _describe)
