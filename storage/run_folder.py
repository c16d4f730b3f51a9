"""What a run folder holds."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from core.atomic import replacing, write_text
from data.dataset import fingerprints_of
from flags.parsing import as_words, read_flagfile
from flags.run_request import TRAIN_FLAGS
from storage.formats import read_json
from storage.ownership import claim


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity_file = path / "run.json"
        self.flags_file = path / "flags.cfg"
        self.result_file = path / "result.json"
        self.model_file = path / "model.keras"
        self.saved_model = path / "saved_model"
        self.report = path / "report"
        self.checkpoints = path / "checkpoints"
        self.control = path / "control"
        self.teacher = path / "teacher"
        self.teachers_labels = path / "teacher_labels.npy"
        self._trained_on_file = path / "trained_on.npy"

    @property
    def is_run(self) -> bool:
        return self.identity_file.exists()

    @property
    def is_finished(self) -> bool:
        """The result is written last, so it vouches for everything else."""
        return self.result_file.exists()

    def result(self) -> dict[str, Any]:
        return read_json(self.result_file)

    def flags(self) -> dict[str, Any]:
        return read_flagfile(self.flags_file, TRAIN_FLAGS)

    def write_flags(self, flags: dict[str, Any]) -> None:
        write_text(self.flags_file, "".join(f"{word}\n" for word in as_words(flags)))

    def trained_on(self) -> np.ndarray:
        """The fingerprints of all inputs that the model has seen, in an earlier run too."""
        exists = self._trained_on_file.exists()
        return np.load(self._trained_on_file) if exists else fingerprints_of()

    def write_trained_on(self, fingerprints: np.ndarray) -> None:
        with replacing(self._trained_on_file) as file:
            np.save(file, fingerprints)

    def claim(
        self, identity: dict[str, Any], edition: int
    ) -> contextlib.AbstractContextManager[None]:
        return claim(self.identity_file, identity, "run", edition)
