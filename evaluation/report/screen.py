"""A report as text: the table, each model's verdict, and one next step."""

import textwrap
from collections.abc import Iterator
from typing import Any

from evaluation.report.choice import choice_table
from evaluation.report.plain_words import baseline_words, next_step, verdict_words
from evaluation.report.tables import aligned, baseline_table, result_table, title_of
from threat.norms import norm_named


def screen_text(header: dict[str, Any], models: list[dict[str, Any]]) -> str:
    """A tree model that beats the model is named before all else."""
    title = (
        f"{', '.join(map(title_of, models))} on {header['examples']:,} examples of "
        f"{header['dataset']}: {header['attack']} attack, {norm_named(header['norm']).label}, "
        f"{header['input_space']} space"
    )
    paragraphs = [
        _filled(*baseline_words(models[0])),
        f"{title}\n{aligned(result_table(models))}",
        _filled(*(line for model in models for line in _verdict(model, len(models) > 1))),
        _filled(*_threat(header["threat"] or {}), *_notes(header)),
        *(aligned(baseline_table(model)) for model in models if model.get("baseline")),
    ]
    if header["choice"]:
        paragraphs += [aligned(choice_table(header["choice"])), _filled(header["choice"]["advice"])]
    else:
        paragraphs.append(_filled(next_step(models)))
    return "\n\n".join(filter(None, paragraphs))


def _verdict(model: dict[str, Any], is_named: bool) -> Iterator[str]:
    unmet = [check for check in model["checks"] if check["status"] != "pass"]
    count = len(model["checks"])
    checks = f"{count - len(unmet)} of {count} checks pass."
    name = [f"{model['name']}:"] if is_named else []
    yield " ".join([*name, *verdict_words(model), checks])
    for check in unmet:
        yield f"{check['status'].upper()} {check['name']}: {check['detail']} {check['advice']}"
    if model.get("certificate_refusal"):
        yield f"No certificate: {model['certificate_refusal']}"


def _threat(threat: dict[str, Any]) -> Iterator[str]:
    if threat:
        yield threat["brief"]
    if threat.get("fixed_columns"):
        yield f"Trusted, so no figure covers a change in: {', '.join(threat['fixed_columns'])}."


def _notes(header: dict[str, Any]) -> Iterator[str]:
    yield from (f"Note: {note}" for note in header["notes"])
    yield from (f"Warning: {warning}" for warning in header["warnings"])
    if header["attack"] not in ("strong", "linear") and not header["adds_strong_attack"]:
        yield "This is a single attack. For a figure to cite, use the strong one."


def _filled(*lines: str) -> str:
    return "\n".join(textwrap.fill(line, 100, break_on_hyphens=False) for line in lines)
