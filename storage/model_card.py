"""What travels inside an exported model, beside its weights. Stock loaders pass over it."""

import dataclasses
import zipfile
from pathlib import Path

from core.formats import as_json, read_json
from data.tables.columns import Column
from storage import migration

_MEMBER = "robustlab.json"
_IN_SAVED_MODEL = Path("assets.extra") / _MEMBER


@dataclasses.dataclass(frozen=True)
class ModelCard:
    """Attributes:
    class_names: the name of each logit.
    input_space: the space it was trained in, which `eval_epsilon` and `bounds` refer to.
    data_hash: of the data it was trained on, so that evaluation can keep to the test rows.
    mean, deviation: of each column or channel, in the standard space.
    label_column, columns: how a table becomes the model's inputs.
    serving_inputs: for each column, its input in the SavedModel's signature `classify`.
    target: the class that its attacker wants.
    false_positive_rate: the one that its threshold was set for.
    """

    class_names: list[str]
    input_space: str
    bounds: list[float] | None
    eval_norm: str
    eval_epsilon: float
    data_hash: str
    mean: list[float] | None = None
    deviation: list[float] | None = None
    label_column: str | None = None
    columns: list[Column] | None = None
    serving_inputs: dict[str, str] | None = None
    target: str | None = None
    false_positive_rate: float | None = None

    def write_into(self, model: Path) -> None:
        text = as_json(dataclasses.asdict(self))
        if model.is_dir():
            (model / _IN_SAVED_MODEL).parent.mkdir(exist_ok=True)
            (model / _IN_SAVED_MODEL).write_text(text)
        else:
            with zipfile.ZipFile(model, "a") as archive:
                archive.writestr(_MEMBER, text)

    @classmethod
    def read_from(cls, model: Path) -> "ModelCard | None":
        if model.is_file() and not zipfile.is_zipfile(model):
            return None
        inside = model / _IN_SAVED_MODEL if model.is_dir() else zipfile.Path(model, _MEMBER)
        if not inside.exists():
            return None
        record = migration.card(read_json(inside), model.resolve().parent)
        del record["format_version"]
        if record["columns"]:
            record["columns"] = [Column(**column) for column in record["columns"]]
        return cls(**record)
