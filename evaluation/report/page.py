"""Renders report.html: one file, with no scripts and nothing to fetch."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from evaluation.attack_result import AttackResult
from evaluation.report.choice import choice_table
from evaluation.report.columns import threat_table
from evaluation.report.figures import as_png, as_svg, has_every_glyph
from evaluation.report.plain_words import alarms, baseline_words, next_step, verdict_words
from evaluation.report.plots import (
    MOST_CLASSES_DRAWN,
    exhibit_images,
    plot_band,
    plot_classes,
    plot_errors,
    plot_recalls,
    plot_shift,
    plot_wasserstein,
)
from evaluation.report.sign_off import evidence_table
from evaluation.report.tables import (
    baseline_table,
    result_table,
    scores_in_words,
    strength_of,
    verifier_words,
)


def render_report(
    header: dict[str, Any], models: list[dict[str, Any]], attacked: list[AttackResult]
) -> str:
    sections = [
        model
        | {
            "strength": strength_of(model["results"][model["main_result"]]),
            "class_plot": plot_classes(model),
            "wasserstein_plot": "wasserstein" in model and plot_wasserstein(model["wasserstein"]),
            "shift_plot": "curves" in model and plot_shift(header, model),
            "verifier": model.get("certificates") and verifier_words(model),
            "band_plot": header["settings"]["certify"]
            and model.get("certificates")
            and plot_band(model["results"][model["main_result"]]),
            "alarm": " ".join(alarms(model)),
            "scores": scores_in_words(model),
            "attacked_rows": model.get("attacked_rows"),
            "baseline_table": model.get("baseline") and baseline_table(model),
            "baseline_words": " ".join(baseline_words(model)),
            "verdict": " ".join(verdict_words(model)),
            "recall_plot": "operating_point" in model and plot_recalls(model),
            "gallery": _gallery(result),
        }
        for model, result in zip(models, attacked, strict=True)
    ]
    return render(
        "report.html.j2",
        **header,
        models=sections,
        next_step=next_step(models),
        evidence=evidence_table(header, models),
        choice_table=header["choice"] and choice_table(header["choice"]),
        threat_table=threat_table((header["threat"] or {}).get("columns", [])),
        table=result_table(models),
        error_plot=plot_errors(header, models),
        most_classes_drawn=MOST_CLASSES_DRAWN,
    )


def render(template: str, **values: Any) -> str:
    """Everything is escaped, so users' text stays text."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "png": _data_url,
        "percent": lambda share: f"{share:.2%}",
        "number": lambda value: f"{float(value):.4g}",
    }
    return environment.get_template(template).render(values)


def _gallery(result: AttackResult) -> list[dict[str, Any]]:
    subject, box = result.subject, result.subject.box
    if len(subject.input_shape) != 3 or subject.input_shape[2] > 4:
        return []
    bounds = (box.low.min(), box.high.max()) if box.is_bounded else None
    names = [*subject.class_names, "not a number"]
    return [
        {
            "images": exhibit_images(exhibit, bounds),
            "label": names[subject.labels[exhibit.position]],
            "prediction": names[exhibit.prediction],
        }
        for exhibit in result.gallery
    ]


def _data_url(picture: Figure | np.ndarray) -> str:
    if isinstance(picture, Figure) and not has_every_glyph(picture):
        return "data:image/svg+xml;base64," + base64.b64encode(as_svg(picture)).decode()
    if isinstance(picture, Figure):
        png = as_png(picture)
    else:
        buffer = io.BytesIO()
        Image.fromarray(picture).save(buffer, "png")
        png = buffer.getvalue()
    return "data:image/png;base64," + base64.b64encode(png).decode()
