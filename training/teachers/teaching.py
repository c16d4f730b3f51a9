"""The teacher's stage. A teacher is a function from a plan and its folder to a `Lesson`."""

from collections.abc import Callable

from core.progress import log
from core.words import OWN_TEACHER, SPREADING, TREES
from flags.data import is_on_hub
from storage import migration
from storage.run_folder import RunFolder
from training.plan import Plan
from training.teachers.backbone import by_backbone
from training.teachers.lesson import Lesson
from training.teachers.runs import by_finished_run, by_ssdrl
from training.teachers.spreading import by_spreading
from training.teachers.trees import by_trees

Teacher = Callable[[Plan, RunFolder], Lesson]

_BY_NAME: dict[str, Teacher] = {OWN_TEACHER: by_ssdrl, SPREADING: by_spreading, TREES: by_trees}


def teach(plan: Plan, folder: RunFolder) -> Lesson | None:
    """The lesson is kept, so that a resumed run has the same."""
    if not plan.teacher:
        return None
    if not folder.teachers_record.exists():
        teacher = by_backbone if is_on_hub(plan.teacher) else by_finished_run
        lesson = _BY_NAME.get(plan.teacher, teacher)(plan, folder)
        if not folder.teachers_probabilities.exists():
            kept = migration.probabilities(folder.teachers_labels, lesson.probabilities)
            lesson = lesson._replace(probabilities=kept)
        lesson.save(folder)
        log.info("The teacher has labelled %s rows.\n", f"{len(lesson.probabilities):,}")
    return Lesson.load(folder)
