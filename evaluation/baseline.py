"""What a table's user could have had from scikit-learn: a tree model on the same labels."""

from typing import Any

import numpy as np

from attacks.columns import search_columns
from evaluation.attack_result import AttackResult
from evaluation.intervals import paired_difference
from evaluation.scores import auc_of_margins, margins_of, threshold_for
from evaluation.subjects.subject import Subject
from models import trees
from threat.threat import Threat

_MOST_LABELS, _MOST_ATTACKED = 100_000, 1000
_STARTS, _ROUNDS = 1, 2


def baseline_of(
    result: AttackResult, known: Subject, threat: Threat, seed: int
) -> dict[str, Any] | None:
    """`known` has the labelled training rows. Under attack, both models meet the same examples."""
    subject = result.subject
    if len(np.unique(known.labels)) < 2:
        return None
    name, predict = _best_trees(known, threat.target, seed)
    labels = subject.labels
    clean = np.concatenate([margins_of(predict(r.x), r.labels) for _, r in subject.blocks()])
    share = np.mean(labels != threat.target)
    sample = np.random.default_rng(seed).permutation(len(labels))[: round(_MOST_ATTACKED / share)]
    rows = sample[labels[sample] != threat.target]

    def score(z: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        scores = predict(z)
        if threat.target is None:
            return margins_of(scores, labels[rows[numbers]])
        return -margins_of(scores, np.full(len(z), threat.target))

    attacked, x, random = clean.copy(), subject.inputs(rows), np.random.default_rng(seed)
    found = search_columns(score, x, threat, random, _STARTS, _ROUNDS)
    attacked[rows] = np.where(
        threat.allows(x, found.z), np.minimum(found.score, clean[rows]), clean[rows]
    )
    record: dict[str, Any] = {
        "name": name,
        "labels": len(known.labels),
        "clean_error": np.mean(clean <= 0).item(),
        "attacked_examples": len(sample),
        "robust_error": np.mean(attacked[sample] <= 0).item(),
        "models_robust_error": result.broken[result.main, sample].mean().item(),
        "classes": [
            {
                "name": subject.class_names[label],
                "clean_recall": np.mean(clean[labels == label] > 0).item(),
                "attacked_recall": np.mean(attacked[sample][labels[sample] == label] > 0).item(),
            }
            for label in np.unique(labels[sample])
        ],
        "wins_clean": paired_difference(result.wrong, clean <= 0)[1] > 0,
    }
    wins = record["robust_error"] < record["models_robust_error"]
    if subject.classifier.classes == 2:
        record["auc"] = auc_of_margins(clean, labels)
        record["robust_auc"] = auc_of_margins(attacked[sample], labels[sample])
    if threat.target is not None and result.margins is not None and record.get("robust_auc"):
        # Thresholds differ, so the ranking decides.
        ours = auc_of_margins(result.margins[result.main, sample], labels[sample])
        record["models_robust_auc"], wins = ours, record["robust_auc"] > ours
    return record | {"wins_under_attack": wins}


def _best_trees(known: Subject, target: int | None, seed: int) -> tuple[str, trees.Predict]:
    """By cross-validation. Those held-out labels also set its false-positive rate, if any."""
    rows = np.arange(len(known.labels))[:_MOST_LABELS]
    x, y, classes = known.inputs(rows), known.labels[rows], known.classifier.classes
    folds = trees.held_out_folds(y, rows if known.identities is None else known.identities[rows])
    truth = np.concatenate([y[out] for out in folds])
    answers = {n: trees.held_out_answers(n, x, y, folds, classes, seed) for n in trees.TREES}
    name = min(answers, key=lambda name: trees.brier_scores(answers[name], truth).mean())
    predict, shifts = trees.fit(name, x, y, classes, seed), np.zeros(classes)
    rate = known.card.false_positive_rate if known.card else None
    if rate and target is not None and np.any(truth == target):
        scores = -margins_of(answers[name], truth)[truth == target]
        shifts[target] = threshold_for(scores, rate)
    return name, lambda z: predict(z) + shifts
