"""The threat that a method was fitted against. It travels with the method and with its export."""

from pathlib import Path
from typing import NamedTuple

from core.formats import read_fields, write_json
from threat.box import Box
from threat.norms import norm_named
from threat.threat import Threat

_IN_SAVED_MODEL = Path("assets.extra/robustlab_threat.json")


class FittedThreat(NamedTuple):
    """`objective` names what the method minimised."""

    threat: Threat
    objective: str

    def write_into(self, saved_model: Path) -> None:
        box = self.threat.box
        record = {
            "norm": self.threat.norm.name,
            "epsilon": self.threat.radius,
            "bounds": [box.low.tolist(), box.high.tolist()],
            "fixed_features": box.fixed.tolist(),
            "target": self.threat.target,
            "objective": self.objective,
        }
        (saved_model / _IN_SAVED_MODEL).parent.mkdir(exist_ok=True)
        write_json(saved_model / _IN_SAVED_MODEL, record)

    @classmethod
    def read_from(cls, saved_model: Path) -> "FittedThreat | None":
        if not (saved_model / _IN_SAVED_MODEL).exists():
            return None
        record = read_fields(saved_model / _IN_SAVED_MODEL)
        box = Box.of(record["bounds"], record["fixed_features"])
        threat = Threat(norm_named(record["norm"]), record["epsilon"], box, record["target"])
        return cls(threat, record["objective"])

    @staticmethod
    def remove_from(saved_model: Path) -> None:
        (saved_model / _IN_SAVED_MODEL).unlink(missing_ok=True)
