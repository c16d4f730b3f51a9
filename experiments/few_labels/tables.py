"""Tables with a real attacker: credit defaults and phishing pages. And seven tables without one."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer

from core.atomic import write_text
from evaluation.evaluate import evaluate
from evaluation.report.figures import panels
from experiments.drawing import by_seed
from experiments.experiment import Experiment, Findings, Job, Row, seeds_of
from experiments.few_labels.cases import CREDIT, Flags, find_data
from experiments.request import Request
from experiments.runs import START_SECONDS, shared_run
from experiments.verdicts import judge
from models import trees
from training.plan import make_plan
from training.request import RunRequest, loosely

_CREDIT_THREAT = """column,change,direction,lowest,step,values,blank
PAY_0,1,down,-2,1,,{blank}
PAY_AMT1,2000,up,,,,
PAY_AMT2,2000,up,,,,
BILL_AMT1,2000,down,0,,,
"""
_CREDIT_TRAINING, _CREDIT_TEST = 21_000, 6000
_FEW = 200
_UNATTACKED: dict[str, Flags] = {
    "breast_cancer.csv": {},
    "credit_default.csv": CREDIT,
    "magic.csv": {},
    "pendigits.csv": {},
    "penguins.csv": {"label_column": "species"},
    "satimage.csv": {},
}
# Accuracy and attacked recall in percent, on TabularBench's leaderboard (Simonetto et al., 2024).
_LEADERBOARD = (94.6, 11.0), (89.6, 81.2), (86.2, 90.0)
_FRONT = "phishing"
_FIGURES = {
    "accuracy": ".1%",
    "certified_recall": ".1%",
    "auc": ".3f",
    "certified_auc": ".3f",
    "trees_auc": ".3f",
    "trees_robust_auc": ".3f",
    "seconds": ".0f",
}


def _credit_cases(table: str, folder: Path) -> dict[str, Flags]:
    """In the file's order: the first rows train, and the last ones test."""
    header, *rows = Path(table).read_text().splitlines(keepends=True)
    files = {
        "credit_train.csv": "".join([header, *rows[:_CREDIT_TRAINING]]),
        "credit_test.csv": "".join([header, *rows[-_CREDIT_TEST:]]),
        "credit_threat.csv": _CREDIT_THREAT.format(blank=""),
        "credit_wide_threat.csv": _CREDIT_THREAT.format(blank="yes") + "EDUCATION,,,,,any,\n",
    }
    train, test, threat, wide = _written(files, folder)
    flags = CREDIT | {"dataset": train, "test_dataset": test, "threat": threat, "target": "0"}
    return {
        "credit": flags,
        "credit, with a category and a blank": flags | {"threat": wide},
        "credit, 500 labels": flags | {"labels": 500},
    }


def _phishing_cases(data: Path, folder: Path) -> dict[str, Flags]:
    """Each column's unit is its range, and whole numbers stay whole."""
    known = pd.read_csv(data / "features.csv")
    threat = pd.DataFrame({"column": known.feature, "change": known["max"] - known["min"]})
    threat = threat.assign(
        lowest=known["min"], highest=known["max"], step=known.type.map({"int": 1})
    )
    (file,) = _written(
        {"phishing_threat.csv": threat[threat.change > 0].to_csv(index=False)}, folder
    )
    flags = {"dataset": str(data / "train.csv"), "test_dataset": str(data / "test.csv")}
    flags |= {"threat": file, "target": "legitimate", "eval_norm": "l2"}
    threatened: Flags = flags | {"eval_epsilon": 0.5, "validation_labels": 0}
    return {_FRONT: threatened, f"phishing, {_FEW} labels": threatened | {"labels": _FEW}}


def _shipped_case(folder: Path) -> dict[str, Flags]:
    """Without any of the data, a table that comes with scikit-learn shows the way."""
    table = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "label"})
    files = {
        "tumours.csv": table.to_csv(index=False),
        "sizes.csv": "column,change\nworst area,50\n",
    }
    dataset, threat = _written(files, folder)
    return {"tumours": {"dataset": dataset, "threat": threat, "target": "1", "labels": 100}}


def _written(files: dict[str, str], folder: Path) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_text(folder / name, text)
    return [str((folder / name).absolute()) for name in files]


def _jobs(request: Request) -> list[Job]:
    folder = Path(request.config.grid_dir) / "tables"
    attacked, plain = dict[str, Flags](), dict[str, Flags]()
    credit, phishing = find_data(request, "credit_default.csv"), find_data(request, "phishing")
    if not request.config.experiment:  # A listing of costs writes nothing.
        attacked = {"credit": {}}
    elif credit or phishing:
        attacked |= _credit_cases(credit, folder) if credit else {}
        attacked |= _phishing_cases(Path(phishing), folder) if phishing else {}
    else:
        attacked = _shipped_case(folder)
    for file, flags in _UNATTACKED.items():
        path = find_data(request, file)
        if path:
            plain[Path(file).stem] = flags | {"dataset": path, "labels": _FEW}
    if phishing:
        plain["phishing, no threat file"] = {"dataset": f"{phishing}/train.csv", "labels": _FEW}
    smoke = {"steps": 10} if request.config.scale == "smoke" else {}
    given = {name: value for name, value in request.given.items() if name != "dataset"}
    return [
        Job(
            {"data": name, "seed": seed},
            work,
            loosely(flags | smoke | given | {"seed": seed}),
            {},
            functools.partial(float, 3 * START_SECONDS),
        )
        for seed in seeds_of(request)
        for work, cases in ((under_attack, attacked), (beside_a_forest, plain))
        for name, flags in cases.items()
    ]


def under_attack(grid: Path, request: RunRequest) -> list[Row]:
    run = shared_run(grid, request)
    (model,) = evaluate(run.path, epsilon=run.flags()["eval_epsilon"]).models
    (found,), curve = model["results"], model["operating_point"]["curve"]
    attacked, spared = sorted(model["classes"], key=lambda one: not one["is_attacked"])
    sizes = attacked["examples"], spared["examples"]
    rights = curve["clean_recall"], 1 - np.array(curve["false_positive_rate"])
    front = np.average(rights, axis=0, weights=sizes), curve["certified_recall"]
    return [
        {name: run.result()[name] for name in ("objective", "labels", "seconds")}
        | {name: found[name] for name in ("robust_auc", "certified_auc")}
        | {f"trees_{name}": model["baseline"][name] for name in ("auc", "robust_auc")}
        | {"accuracy": 1 - model["clean_error"], "auc": model["auc"]}
        | {name: attacked[name] for name in ("attacked_recall", "certified_recall")}
        | {"front": " ".join(f"{a:.4f},{r:.4f}" for a, r in zip(*front, strict=True))}
    ]


def beside_a_forest(grid: Path, request: RunRequest) -> list[Row]:
    result, plan = shared_run(grid, request).result(), make_plan(request)
    labeled, test, y = plan.split.labeled, plan.split.test, plan.dataset.y
    forest = trees.fit(
        trees.FOREST, plan.inputs(labeled), y[labeled], plan.facts.classes, plan.settings.seed
    )
    is_wrong = forest(plan.inputs(test)).argmax(axis=1) != y[test]
    kept = "objective", "labels", "seconds", "eval_epsilon", "clean_error", "certified_error"
    return [{name: result[name] for name in kept} | {"forests_error": is_wrong.mean().item()}]


def _means(rows: pd.DataFrame, forms: dict[str, str]) -> pd.DataFrame:
    def line(data: str, runs: pd.DataFrame) -> dict[str, Any]:
        cells = {name.replace("_", " "): format(runs[name].mean(), forms[name]) for name in forms}
        return {"data": data, "seeds": len(runs)} | cells

    return pd.DataFrame(line(*group) for group in rows.groupby("data", sort=False))


def _conclude(request: Request, rows: pd.DataFrame) -> Findings:
    attacked = rows.dropna(subset="certified_auc")
    tables = {"Under a threat file": _means(attacked, _FIGURES)}
    claims = [
        judge(
            f"On {data}, the proved AUC is above that of the attacked trees.",
            "The difference, in hundredths",
            100 * (by_seed(runs, "certified_auc") - by_seed(runs, "trees_robust_auc")),
            above=0,
        )
        for data, runs in attacked.groupby("data", sort=False)
    ]
    if "forests_error" in rows:
        forms = dict.fromkeys(("clean_error", "forests_error", "certified_error"), ".1%")
        plain = _means(rows.dropna(subset="forests_error"), {"eval_epsilon": ".2g"} | forms)
        tables[f"Without a threat file, from {_FEW} labels"] = plain
    return Findings(_plot_front(attacked), tables, claims)


def _plot_front(rows: pd.DataFrame) -> Figure:
    """Each threshold of the first seed's model gives one point."""
    figure, (panel,) = panels(1, width=7, height=4.2)
    has_phishing = rows.data.str.startswith(_FRONT)
    shown = rows[has_phishing] if has_phishing.any() else rows
    for row in shown.drop_duplicates("data").itertuples():
        points = 100 * np.array([point.split(",") for point in row.front.split()], float)
        (line,) = panel.plot(*points.T, label=f"{row.data}: proved")
        panel.plot(100 * row.accuracy, 100 * row.certified_recall, "o", color=line.get_color())
    if has_phishing.any():
        panel.plot(*np.transpose(_LEADERBOARD), "ks:", label="TabularBench's entries: attacked")
        panel.set_xlim(75, 96)
    panel.set(xlabel="accuracy (%)", ylabel="recall under the threat (%)", ylim=(0, 101))
    panel.legend(frameon=False, loc="lower left")
    return figure


def _describe(request: Request) -> str:
    return (
        "Every run has the defaults. The credit table trains on its first 21,000 rows, and is "
        "tested on its last 6,000. The phishing table has TabularBench's threat, without its "
        "relations between columns, so our attacker is the stronger. Its split follows that "
        "benchmark's rule on another copy of the data, so the test rows may not be the "
        f"leaderboard's. Seeds: {len(seeds_of(request))}."
    )


EXPERIMENT = Experiment("Tables with a real attacker", _jobs, _conclude, _describe)
