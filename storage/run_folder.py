"""What a run folder holds."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from core.atomic import replacing, write_text
from core.formats import FORMAT_VERSION, read_json
from data.seen_rows import SeenRows
from flags.data import DataConfig
from flags.options import Flag, flags_of
from flags.parsing import as_words, read_flagfile
from flags.training import RUN_FLAGS
from storage import migration
from storage.ownership import claim


def read_flags(path: Path, flags: Mapping[str, Flag] = RUN_FLAGS) -> dict[str, Any]:
    """Any flagfile, a stored run's among them."""
    return read_flagfile(path, flags, migration.flagfile)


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
        self.teachers_probabilities = path / "teacher_probabilities.npy"
        self.teachers_record = path / "teacher.json"
        self.teachers_trial = path / "teacher_trial.json"
        self.revisions_file = path / "revisions.json"
        self._trained_on_file = path / "trained_on.npy"
        self._sketches_file = path / "trained_on_sketches.npy"

    @property
    def is_run(self) -> bool:
        return self.identity_file.exists()

    @property
    def is_finished(self) -> bool:
        """The result is written last, so it vouches for everything else."""
        return self.result_file.exists()

    @property
    def is_a_head(self) -> bool:
        """Whether it holds only a head on a frozen backbone, which took no steps."""
        return self.flags()["steps"] == 0

    def result(self) -> dict[str, Any]:
        return migration.result(read_json(self.result_file), self.flags)

    def flags(self) -> dict[str, Any]:
        return read_flagfile(
            self.flags_file, RUN_FLAGS, functools.partial(migration.flagfile, say=id)
        )

    def write_flags(self, flags: dict[str, Any]) -> None:
        stated = {n: v for n, v in flags.items() if v is not None or n not in flags_of(DataConfig)}
        lines = f"# format_version {FORMAT_VERSION}", *as_words(stated)
        write_text(self.flags_file, "".join(f"{line}\n" for line in lines))

    def trained_on(self) -> SeenRows:
        """All inputs that the model has seen, in an earlier run too."""
        files = self._trained_on_file, self._sketches_file
        return SeenRows(*(np.load(file) for file in itertools.takewhile(Path.exists, files)))

    def write_trained_on(self, seen: SeenRows) -> None:
        with replacing(self._trained_on_file) as file:
            np.save(file, seen.fingerprints)
        if len(seen.sketches):
            with replacing(self._sketches_file) as file:
                np.save(file, seen.sketches)

    def claim(
        self, identity: dict[str, Any], defaults: Collection[str]
    ) -> contextlib.AbstractContextManager[None]:
        return claim(self.identity_file, identity, "run", defaults)
