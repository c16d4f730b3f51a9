"""Checks the networks that were trained by the full MNIST protocol of Najafi et al.

python -m benchmarks.paper_mnist              their clean errors, beside the published ones
python -m benchmarks.paper_mnist NETWORK ...  also attacks these, and draws the figures again
"""

import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import softmax

import robustlab
from benchmarks import published
from benchmarks.timing import print_header, print_row
from evaluation.report.figures import as_png, panels
from evaluation.subjects.examples import from_arrays
from evaluation.subjects.subject import make_subject
from experiments.drawing import draw_means
from experiments.najafi.curves import COLOR_OF, label_axes
from experiments.najafi.measures import curve_rows
from experiments.najafi.protocol import NAMES, PUBLISHED
from storage.opening import open_model

_FOLDER = Path(__file__).parents[1] / "docs/results/paper_mnist"
_EXAMPLES, _BOUNDS = 1000, (-1.0, 1.0)
_RADII = (0.1, 0.2, 0.5, 1.0, 2.0)
_NAMES = NAMES | {"gamma_0.5/ssdrl": "SSDRL at gamma 0.5"}
_COLORS = COLOR_OF | {"gamma_0.5/ssdrl": "#555555"}
_FIGURES = {
    "A.2": ("wasserstein", "error"),
    "A.3": ("pgm", "error"),
    "A.6": ("wasserstein", "adversarial_loss"),
    "A.7": ("pgm", "adversarial_loss"),
}


def main(*attacked: str) -> None:
    names = (path.relative_to(_FOLDER).with_suffix("") for path in _FOLDER.rglob("*.keras"))
    models = {
        str(name): keras.saving.load_model(f"{_FOLDER / name}.keras") for name in sorted(names)
    }
    if unknown := set(attacked) - set(models):
        sys.exit(f"There is no network {min(unknown)}. There are {', '.join(models)}.")
    x, y = published.mnist()
    errors = PUBLISHED["paper_mnist"].errors
    print_header("Method", "Clean error", "Published", "Under 90% sure", "Wrong though sure")
    for method, model in models.items():
        beliefs = softmax(model.predict(x, verbose=0), axis=1)
        is_wrong, is_sure = beliefs.argmax(1) != y, beliefs.max(1) >= 0.9
        theirs = f"{errors[method]}%" if method in errors else "not given"
        shares = (f"{np.mean(rows):.2%}" for rows in (~is_sure, is_wrong & is_sure))
        print_row(_NAMES[method], f"{is_wrong.mean():.2%}", theirs, *shares)
    for method in attacked:
        signed = published.signed(x[:_EXAMPLES])  # The last layer is the network that takes these.
        rows = _stored(method, _attack(models[method].layers[-1], signed, y[:_EXAMPLES]))
        (_FOLDER / "curves.png").write_bytes(as_png(_curves(rows)))
        (_FOLDER / "bands.png").write_bytes(as_png(_bands(rows)))


def _attack(network: keras.Model, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    subject = make_subject(open_model(network), from_arrays(x, y, _BOUNDS, None))
    rows = [
        {"attack": name} | row
        for name in ("wasserstein", "pgm")
        for row in curve_rows(subject, name)
    ]
    report = robustlab.evaluate(
        network, x, y, bounds=_BOUNDS, norm="l2", epsilon=_RADII, certify=True
    )
    print(report)
    rows += [
        {"attack": "strong", "strength": row["epsilon"], "error": row["robust_error"]}
        | {"certified_error": row["certified_error"]}
        for row in report.results
    ]
    return pd.DataFrame(rows)


def _stored(method: str, new: pd.DataFrame) -> pd.DataFrame:
    """The rows of all methods, with these in place of this one's."""
    path = _FOLDER / "results.csv"
    new.insert(0, "method", method)
    others = [pd.read_csv(path).query("method != @method")] if path.exists() else []
    rows = pd.concat([*others, new]).sort_values(["method", "attack", "strength"])
    rows.to_csv(path, index=False, float_format="%.5g")
    return rows


def _curves(rows: pd.DataFrame) -> Figure:
    figure, axes = panels(len(_FIGURES), width=5, columns=2)
    for panel, (title, (attack, measure)) in zip(axes, _FIGURES.items(), strict=True):
        found = rows[rows.attack == attack]
        for method, run in found.groupby("method"):
            draw_means(panel, run, "strength", measure, color=_COLORS[method], label=_NAMES[method])
        label_axes(panel, found, attack, measure)
        panel.set_title(f"Figure {title}")
        panel.legend(frameon=False, fontsize="small")
    return figure


def _bands(rows: pd.DataFrame) -> Figure:
    rows = rows[rows.strength.isin(_RADII)]
    figure, axes = panels(rows.method.nunique(), width=3.4, height=2.8, columns=3)
    for panel, (method, run) in zip(axes, rows.groupby("method"), strict=True):
        strong, pgm = (run[run.attack == name] for name in ("strong", "pgm"))
        color, band = _COLORS[method], (100 * strong.error, 100 * strong.certified_error)
        panel.fill_between(strong.strength, *band, color=color, alpha=0.2, label="undecided")
        draw_means(panel, strong, "strength", "error", color=color, label="strong attack")
        draw_means(panel, pgm, "strength", "error", color="black", linestyle=":", label="PGM")
        label_axes(panel, strong, "pgm", "error")
        panel.set(title=_NAMES[method], xlabel="l2 radius", yscale="log", ylim=(0.5, 100))
        panel.yaxis.set_major_formatter("{x:g}")
    axes[0].legend(frameon=False, fontsize="small", loc="lower right")
    return figure


if __name__ == "__main__":
    main(*sys.argv[1:])
