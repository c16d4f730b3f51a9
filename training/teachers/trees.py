"""A table's teacher: trees, a linear model and label spreading, picked by cross-validation."""

import numpy as np

from core.progress import log
from core.words import TREES
from data.labels import UNLABELED
from models import trees
from storage.run_folder import RunFolder
from training.plan import Plan
from training.teachers.lesson import Lesson
from training.teachers.spreading import Spreading, can_spread

_SPREADING = "label spreading"
_MODELS = (*trees.TREES, trees.LINEAR)
_MOST_LABELS_TO_SPREAD = 50  # For each class. With more, the trees are as good.
_MOST_SPREADING_WIDTH, _MOST_SPREADING_ERROR = 100, 0.2


def by_trees(plan: Plan, folder: RunFolder) -> Lesson:
    """The models' mean teaches, unless another team is clearly better on held-out labels."""
    split, classes, seed = plan.split, plan.facts.classes, plan.settings.seed
    x = (plan.inputs(split.training) / plan.space.spread).reshape(len(split.training), -1)
    y = plan.dataset.y[split.labeled]
    known, unknown = np.split(x, [len(y)])
    folds = trees.held_out_folds(y, plan.dataset.identities[split.labeled])
    truth = np.concatenate([y[out] for out in folds])
    answers = {m: trees.held_out_answers(m, known, y, folds, classes, seed) for m in _MODELS}
    spreading = None
    if _may_be_clusters(x, y, np.mean([*answers.values()], axis=0).argmax(axis=1) != truth):
        spreading = Spreading(x)
        answers[_SPREADING] = np.concatenate(
            [
                _spread(spreading, np.where(out, UNLABELED, y), x, classes)[: len(y)][out]
                for out in folds
            ]
        )
    team = _best_team(answers, truth)

    def probabilities(name: str) -> np.ndarray:
        if spreading and name == _SPREADING:
            return _spread(spreading, y, x, classes)[len(y) :]
        return trees.fit(name, known, y, classes, seed)(unknown)

    error = np.mean(np.mean([answers[name] for name in team], axis=0).argmax(axis=1) != truth)
    words = ", ".join(team)
    log.info("\nThe teacher: %s. It is wrong on %.0f%% of held-out labels.", words, 100 * error)
    record = {"teachers": list(team), "teachers_cross_validated_error": error.item()}
    return Lesson(TREES, np.mean(list(map(probabilities, team)), axis=0), record)


def _may_be_clusters(x: np.ndarray, y: np.ndarray, is_wrong: np.ndarray) -> bool:
    """Where the trees miss many labels the classes overlap, and neighbours take long to find."""
    has_few = len(y) <= _MOST_LABELS_TO_SPREAD * len(np.unique(y))
    is_noisy = is_wrong.mean() > _MOST_SPREADING_ERROR and is_wrong.mean() > 0.75 * _blind_error(y)
    return has_few and can_spread(x) and x.shape[1] <= _MOST_SPREADING_WIDTH and not is_noisy


def _blind_error(y: np.ndarray) -> float:
    return 1 - np.bincount(y).max() / len(y)


def _spread(spreading: Spreading, y: np.ndarray, x: np.ndarray, classes: int) -> np.ndarray:
    return spreading.probabilities(
        np.pad(y, (0, len(x) - len(y)), constant_values=UNLABELED), classes
    )


def _best_team(answers: dict[str, np.ndarray], truth: np.ndarray) -> tuple[str, ...]:
    """Another team must beat the mean of the three by a standard error, or noise would pick."""
    teams: list[tuple[str, ...]] = [_MODELS, trees.TREES, *((name,) for name in answers)]
    if _SPREADING in answers:
        teams += [(*team, _SPREADING) for team in teams[:2]]
    scores = [
        trees.brier_scores(np.mean([answers[name] for name in team], axis=0), truth)
        for team in teams
    ]
    losses = [own - scores[0] for own in scores]
    return teams[int(np.argmin([np.mean(d) + np.std(d) / np.sqrt(len(d)) for d in losses]))]
