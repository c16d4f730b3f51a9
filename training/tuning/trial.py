"""One trial: a run of train.py that stops short of the test, and is scored on validation rows."""

import dataclasses
from pathlib import Path
from typing import Any, Self

from core.errors import InputError
from core.formats import read_fields, write_json
from storage.checkpoints import inherit_checkpoint
from storage.run_folder import RunFolder
from training.operating_point import set_operating_point
from training.plan import make_plan
from training.request import RunRequest
from training.result_record import has_collapsed
from training.resuming import going_on
from training.scoring import attack_rows, unproved_rows
from training.student.run import advance, begun, new_state, with_revisions
from training.student.safety import Diverged
from training.teachers.teaching import teach

_RECORD = "trial.json"
_SECONDS_FOR_A_PROOF = 0.2


@dataclasses.dataclass(frozen=True)
class Trial:
    """A finished trial. It has either `errors` or a `failure`."""

    name: str
    settings: dict[str, Any]
    steps: int
    seconds: float = 0.0
    errors: dict[str, float] = dataclasses.field(default_factory=dict)
    failure: str = ""

    def save(self, folder: Path) -> Self:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / _RECORD, dataclasses.asdict(self), allow_nan=True)
        return self

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        return cls(**read_fields(folder / _RECORD)) if (folder / _RECORD).exists() else None


def run_trial(
    trial: Trial, request: RunRequest, objective: str, folder: Path, parent: Path | None
) -> Trial:
    """Trains for `trial.steps` of the request's schedule, from the parent's checkpoint if any."""
    run = RunFolder(folder)
    try:
        plan = with_revisions(make_plan(going_on(request, run)), run)
        state = new_state(plan)
    except InputError as error:
        return dataclasses.replace(trial, failure=str(error))
    split = dataclasses.replace(plan.split, test=plan.split.test[:0])
    with begun(plan, run):
        if parent:
            inherit_checkpoint(run.checkpoints, RunFolder(parent).checkpoints)
        try:
            lesson, plan = teach(plan, run), dataclasses.replace(plan, split=split)
            advance(plan, state, run, lesson, trial.steps)
        except Diverged as error:
            return dataclasses.replace(trial, failure=error.what)
    network = state.final_network()
    set_operating_point(plan, network)
    result = attack_rows(plan, network, split.validation, plan.threat)
    trial = dataclasses.replace(trial, seconds=round(state.seconds, 1))
    if has_collapsed(result.predictions):
        return dataclasses.replace(trial, failure="It collapsed to one class.")
    errors, kinds = {}, {"robust": result.broken[0], "clean": result.wrong}
    if "certified" in objective:
        kinds["certified"] = unproved_rows(plan, network, split.validation, _SECONDS_FOR_A_PROOF)
    for kind, wrong in kinds.items():
        errors[f"validation_{kind}_error"] = wrong.mean().item()
        errors[f"validation_balanced_{kind}_error"] = result.by_class(wrong).mean().item()
    return dataclasses.replace(trial, errors=errors)
