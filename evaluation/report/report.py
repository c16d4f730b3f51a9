"""The result of an evaluation."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from core.atomic import replacing, write_text
from core.formats import FORMAT_VERSION, write_json
from evaluation.attack_result import AttackResult
from evaluation.report.page import render_report
from evaluation.report.screen import screen_text
from storage.outputs import check_report_folder, remove_attacked_inputs
from storage.ownership import held


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report:
    """What `evaluate` returns. `print` it for the table, or `save` it for the page.

    Attributes:
        models: every model's record, as in report.json.
        clean_error, results, checks: those of the first model.
        adversarial: the first model's attacked inputs, if `save_adversarial` was set.

    Example:
        report = robustlab.evaluate(network, x, y, attack="fgsm", epsilon=0.1)
        print(report.results[0]["robust_error"])
        report.save("reports/mine")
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
        return screen_text(self._header, self.models)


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
