"""The result of an evaluation."""

import dataclasses
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from core.atomic import replacing, write_text
from core.formats import FORMAT_VERSION, write_json
from evaluation.attack_result import AttackResult
from evaluation.report.choice import choice_table
from evaluation.report.page import render_report
from evaluation.report.tables import (
    aligned,
    baseline_table,
    result_table,
    scores_in_words,
    title_of,
    verifier_words,
)
from storage.outputs import check_report_folder, remove_attacked_inputs
from storage.ownership import held
from threat.norms import norm_named


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report:
    """What `evaluate` returns. `print` it for the table, or `save` it for the page.

    `clean_error`, `results`, `checks` and `adversarial` are those of the first model.
    `models` holds every model's record, as in report.json.
    """

    _header: dict[str, Any]
    models: list[dict[str, Any]]
    _attacked: list[AttackResult]

    @property
    def clean_error(self) -> float:
        return self.models[0]["clean_error"]

    @property
    def results(self) -> list[dict[str, Any]]:
        return self.models[0]["results"]

    @property
    def checks(self) -> list[dict[str, Any]]:
        return self.models[0]["checks"]

    @property
    def adversarial(self) -> np.ndarray | None:
        return self._attacked[0].adversarial

    def with_gate(self, gate: dict[str, Any] | None) -> "Report":
        return Report(self._header | {"gate": gate}, self.models, self._attacked)

    def to_dict(self) -> dict[str, Any]:
        """The contents of report.json."""
        first = {"clean_error": self.clean_error, "results": self.results, "checks": self.checks}
        return {"format_version": FORMAT_VERSION, **self._header, **first, "models": self.models}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes report.json, report.html and, if they were kept, the attacked inputs."""
        with held(Path(folder)):
            self.write_into(Path(folder))

    def write_into(self, folder: Path) -> None:
        """For a caller that holds the folder already."""
        kept = [result for result in self._attacked if result.adversarial is not None]
        names = attacked_files(len(kept))
        check_report_folder(folder, names)
        remove_attacked_inputs(folder)
        write_json(folder / "report.json", self.to_dict())
        write_text(folder / "report.html", render_report(self._header, self.models, self._attacked))
        for name, result in zip(names, kept, strict=True):
            _save_adversarial(folder / name, result)

    def __str__(self) -> str:
        header, names = self._header, ", ".join(map(title_of, self.models))
        lines = [
            *(f"{paragraph}\n" for paragraph in map(self._opening, self.models) if paragraph),
            f"{names} on {header['examples']:,} examples of {header['dataset']}: "
            f"{header['attack']} attack, {norm_named(header['norm']).label}, "
            f"{header['input_space']} space",
            aligned(result_table(self.models)),
            *(f"\n{aligned(baseline_table(m))}\n" for m in self.models if m.get("baseline")),
            *_trusted(header["threat"] or {}),
            *(f"Note: {note}" for note in header["notes"]),
            *(f"Warning: {warning}" for warning in header["warnings"]),
        ]
        for model in self.models:
            lines += _verdicts(model, f" on {model['name']}" if len(self.models) > 1 else "")
        if header["attack"] not in ("strong", "linear") and not header["adds_strong_attack"]:
            lines.append("This is a single attack. For a figure to cite, use the strong one.")
        choice = header["choice"]
        if choice:
            lines += ["", aligned(choice_table(choice)), textwrap.fill(choice["advice"], 100)]
        return "\n".join(lines)

    def _opening(self, model: dict[str, Any]) -> str:
        title = f"{model['name']}: " if len(self.models) > 1 else ""
        return textwrap.fill(title + " ".join(model["summary"]), 100) if model["summary"] else ""


def _trusted(threat: dict[str, Any]) -> list[str]:
    names = ", ".join(threat.get("fixed_columns", ()))
    return (
        [textwrap.fill(f"Trusted, so no figure covers a change in: {names}.", 100)] if names else []
    )


def _verdicts(model: dict[str, Any], title: str) -> Iterator[str]:
    scores = scores_in_words(model)
    if scores:
        yield f"Clean examples{title}: {scores}."
    if model.get("certificate_refusal"):
        yield f"No certificate{title}: {model['certificate_refusal']}"
    elif "certificates" in model:
        yield f"Verifier{title}: {verifier_words(model)}"
    checks = model["checks"]
    failed = [check for check in checks if check["status"] != "pass"]
    yield f"Checks{title}: {len(checks) - len(failed)} of {len(checks)} pass."
    for check in failed:
        yield f"  {check['status'].upper()} {check['name']}: {check['detail']} {check['advice']}"


def attacked_files(models: int) -> list[str]:
    return [f"adversarial-{i + 1}.npz" if i else "adversarial.npz" for i in range(models)]


def _save_adversarial(path: Path, result: AttackResult) -> None:
    assert result.adversarial is not None
    with replacing(path) as file:
        np.savez(
            file,
            format_version=FORMAT_VERSION,
            x_adversarial=result.adversarial,
            y=result.subject.labels,
            is_error=result.broken,
            strengths=result.strengths,
            input_space=result.subject.space,
        )
