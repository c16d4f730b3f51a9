"""The picture of a run's history."""

from matplotlib.figure import Figure

from evaluation.report.figures import literal, panels

_ADVERSARY = ("transport_cost", "radius", "ascents", "epsilon", "counted")
_LEFT_OUT = ("step", "weight_lost", "gamma")


def plot_history(history: list[dict[str, float]]) -> Figure:
    names = [n for n in history[0] if n not in _LEFT_OUT and any(row[n] for row in history)]
    groups = {
        "Adversary": [name for name in names if name in _ADVERSARY],
        "Validation error (%)": [name for name in history[0] if name.startswith("validation_")],
    }
    losses = [name for name in names if not any(name in group for group in groups.values())]
    groups = {
        title: group for title, group in ({"Loss": losses or ["loss"]} | groups).items() if group
    }
    figure, axes = panels(len(groups))
    steps = [row["step"] for row in history]
    for panel, (title, group) in zip(axes, groups.items(), strict=True):
        for name in group:
            values = [row[name] * (100 if "%" in title else 1) for row in history]
            panel.plot(steps, values, marker=".", label=literal(name).replace("_", " "))
        panel.set(title=title, xlabel="step")
        panel.set_ylim(bottom=min(panel.get_ylim()[0], 0))
        panel.legend(frameon=False)
    return figure
