"""What every kind of teacher returns."""

from typing import Any, NamedTuple

import numpy as np

from core.atomic import replacing
from core.formats import read_fields, write_json
from storage.run_folder import RunFolder


class Lesson(NamedTuple):
    """Attributes:
    teacher: who taught. One that is poor at the data gives way to another.
    probabilities: of each class, for each of the split's unlabelled rows.
    record: what result.json says of the teacher.
    """

    teacher: str
    probabilities: np.ndarray
    record: dict[str, Any]

    @property
    def labels(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1).astype(np.int32)

    def save(self, folder: RunFolder) -> None:
        arrays = {
            folder.teachers_probabilities: self.probabilities.astype(np.float32),
            folder.teachers_labels: self.labels,
        }
        for path, array in arrays.items():
            with replacing(path) as file:
                np.save(file, array)
        write_json(folder.teachers_record, {"teacher": self.teacher, "record": self.record})

    @classmethod
    def load(cls, folder: RunFolder) -> "Lesson":
        stored = read_fields(folder.teachers_record)
        return cls(stored["teacher"], np.load(folder.teachers_probabilities), stored["record"])
