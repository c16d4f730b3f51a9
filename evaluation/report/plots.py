"""The report's plots, drawn from the records of report.json."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evaluation.attack_result import Exhibit
from evaluation.report.figures import COLORS, literal, panels, plain_log_axis
from theory.wasserstein import WassersteinBound
from threat.norms import norm_named

MOST_CLASSES_DRAWN = 30


def plot_errors(header: dict[str, Any], models: list[dict[str, Any]]) -> Figure:
    """Error against the attack's strength; beside it the adversarial loss, where there is one.

    Nothing was measured between two strengths, so no line joins them.
    """
    has_loss = "adversarial_loss" in models[0]["results"][0]
    is_penalized = header["attack"] == "wasserstein"
    figure, axes = panels(1 + has_loss, width=5.2 if has_loss else 7, height=3.8)
    for model, color in zip(models, itertools.cycle(COLORS)):
        results = model["results"]
        strengths = [1 / row["gamma"] if is_penalized else row["epsilon"] for row in results]
        _draw_certified(axes[0], model, color)
        _draw_attacked(axes[0], model, strengths, color)
        if has_loss:
            losses = np.array([row["adversarial_loss"] for row in results], float)
            axes[1].plot(strengths, losses, "o", color=color)
    radius = f"{norm_named(header['norm']).label} radius ({header['input_space']} space)"
    for panel, label in zip(axes, ("error (%)", "mean adversarial loss"), strict=False):
        panel.set(xlabel="1 / gamma" if is_penalized else radius, ylabel=label)
        if is_penalized:
            plain_log_axis(panel, min(strengths), max(strengths))
        panel.set_ylim(bottom=0)
    axes[0].legend(frameon=False)
    return figure


def _draw_attacked(panel: Axes, model: dict[str, Any], strengths: list[float], color: str) -> None:
    points = [(row["robust_error"], *row["interval"]) for row in model["results"]]
    if model["results"][0]["epsilon"]:
        strengths, points = (
            [0, *strengths],
            [(model["clean_error"], *model["clean_interval"]), *points],
        )
    errors, low, high = 100 * np.array(points).T
    label = f"{literal(model['name'])}: found by attack, with its 95% interval"
    spread = np.abs([errors - low, high - errors])
    panel.errorbar(strengths, errors, spread, fmt="o", color=color, capsize=3, label=label)


def _draw_certified(panel: Axes, model: dict[str, Any], color: str) -> None:
    """The error rises with the radius, so a step up to each next point is proved too."""
    name = literal(model["name"])
    if "curves" in model:
        curves, label = model["curves"], f"{name}: proved upper limit, at every radius"
        errors = 100 * np.array(curves["certified_error"])
        panel.step(curves["radius"], errors, where="pre", color=color, label=label)
    if model.get("certificates"):
        points = np.array(
            [(row["epsilon"], 100 * row["certified_error"]) for row in model["results"]]
        )
        label = f"{name}: certified error"
        panel.plot(*points.T, "s", color=color, markerfacecolor="white", label=label)


def plot_shift(header: dict[str, Any], model: dict[str, Any]) -> Figure:
    figure, (panel,) = panels(1, width=7, height=3.6)
    curves = {name: np.array(values) for name, values in model["curves"].items()}
    for name, label in (
        ("shift_error", "proved upper limit, with 95% confidence"),
        ("attacked_shift_error", "found by attack"),
    ):
        panel.plot(curves["shift"], 100 * curves[name], label=label)
    norm = norm_named(header["norm"]).label
    panel.set(xlabel=f"root mean square of the {norm} moves", ylabel="error (%)")
    panel.set_ylim(bottom=0)
    panel.legend(frameon=False)
    return figure


def plot_recalls(model: dict[str, Any]) -> Figure:
    """What each threshold would give, and where the model's own stands."""
    figure, (panel,) = panels(1, width=7, height=3.8)
    point = model["operating_point"]
    curve, attacked = point["curve"], next(c for c in model["classes"] if c["is_attacked"])
    rates = 100 * np.array(curve["false_positive_rate"])
    for key, label, style in (
        ("clean_recall", "clean", "-"),
        ("attacked_recall", "attacked: at most", "-"),
        ("certified_recall", "proved: at least", "--"),
    ):
        if key in curve:
            panel.step(rates, 100 * np.array(curve[key]), style, where="post", label=label)
    own = max(100 * point["false_positive_rate"], rates[0])
    panel.axvline(own, color="0.4", linestyle=":", label="the model's threshold")
    plain_log_axis(panel, rates[0], 100)
    name = literal(attacked["name"][:30])
    panel.set(xlabel="false-positive rate (%)", ylabel=f"recall of {name} (%)", ylim=(0, 101))
    panel.legend(frameon=False)
    return figure


def plot_wasserstein(lines: dict[str, list[Any]]) -> Figure:
    bound = WassersteinBound(**{name: np.array(values) for name, values in lines.items()})
    figure, (panel,) = panels(1, width=7, height=3.6)
    costs = bound.costs[bound.costs > 0]
    rho = np.geomspace(costs.min(), costs.max(), 200) if len(costs) else np.geomspace(1e-3, 1, 200)
    kind = "proved" if bound.is_proved.all() else "an estimate"
    panel.plot(rho, bound.at(rho), label=f"bound ({kind})")
    panel.plot(bound.costs, bound.losses, "o", label="measured under attack")
    top = 1.1 * panel.get_ylim()[1]
    if bound.is_proved.any() and not bound.is_proved.all():
        panel.plot(rho, bound.at(rho, proved_only=True), "--", label="bound (proved)")
    panel.set(
        xscale="log",
        xlabel="rho, the mean transport cost",
        ylabel="mean cross-entropy",
        ylim=(0, top),
    )
    panel.legend(frameon=False)
    return figure


def plot_band(row: dict[str, Any]) -> Figure:
    """Every example at one radius is broken, undecided or proved."""
    figure, (panel,) = panels(1, width=7, height=3.4)
    seconds = row["band"]["seconds"]
    low, high = (100 * np.array(row["band"][f"{kind}_error"]) for kind in ("robust", "certified"))
    for label, bottom, top, color in (
        ("proved", high, 100, "tab:green"),
        ("undecided", low, high, "0.6"),
        ("broken", 0, low, "tab:red"),
    ):
        panel.fill_between(seconds, bottom, top, color=color, alpha=0.45, linewidth=0, label=label)
    plain_log_axis(panel, seconds[0], seconds[-1])
    panel.set(
        xlim=(seconds[0], seconds[-1]),
        ylim=(0, 100),
        xlabel="seconds for each example",
        ylabel=f"examples at epsilon {row['epsilon']:.4g} (%)",
    )
    panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def plot_classes(model: dict[str, Any]) -> Figure:
    classes = sorted(model["classes"], key=lambda row: row["attacked_recall"])[:MOST_CLASSES_DRAWN]
    classes = [row for row in model["classes"] if row in classes]
    figure, (panel,) = panels(1, width=7, height=1.1 + 0.24 * len(classes))
    places = np.arange(len(classes))
    for key, label in (("clean_recall", "clean"), ("attacked_recall", "attacked")):
        errors = [100 * (1 - row[key]) for row in classes]
        panel.barh(places + (0.19 if label == "attacked" else -0.19), errors, 0.38, label=label)
    panel.set_yticks(places, [literal(row["name"][:30]) for row in classes])
    panel.set(xlabel="error (%)")
    panel.invert_yaxis()
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return figure


def exhibit_images(exhibit: Exhibit, bounds: tuple[float, float] | None) -> list[np.ndarray]:
    """The clean image, the perturbation stretched around grey, and the attacked image, in uint8."""
    low, high = bounds or (exhibit.clean.min(), exhibit.clean.max())
    offset = exhibit.attacked - exhibit.clean
    clean, attacked = ((image - low) / max(high - low, 1e-12) for image in exhibit[:2])
    images = [clean, 0.5 + offset / (2 * max(np.abs(offset).max(), 1e-12)), attacked]
    channels = slice(3) if offset.shape[-1] >= 3 else 0
    return [
        np.round(255 * np.clip(image[..., channels], 0, 1)).astype(np.uint8) for image in images
    ]
