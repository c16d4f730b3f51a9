"""What Yin et al. measure: robust error on training and on test rows, and the weights' l1 norm."""

from typing import Any

import keras
import numpy as np

from attacks.linear import is_linear
from evaluation.evaluate import attack_subject, attacker_for
from evaluation.subject import Examples, make_subject
from evaluation.threat import Threat
from flags.evaluation import AttackConfig
from flags.methods import L1AdversarialSettings
from losses.penalties import kernels_of, l1_norm
from storage.opening import open_model
from training.plan import Plan

_NEGLIGIBLE = 0.01  # Of a kernel's largest entry. Gradient steps never land exactly on zero.


def generalization_gap(
    plan: Plan, network: keras.Model, settings: L1AdversarialSettings
) -> dict[str, Any]:
    """The strong attack at the training threat. On a linear network: exact, and on all rows."""
    most = None if is_linear(network) else settings.gap_examples

    def robust_error(rows: np.ndarray) -> tuple[float, int]:
        examples = Examples(
            "",
            lambda i: plan.inputs(rows[i]),
            plan.dataset.y[rows],
            None,
            plan.space.bounds,
            plan.fixed_features,
        )
        subject, config = (
            make_subject(open_model(network), examples.limited_to(most)),
            AttackConfig(),
        )
        threat = Threat(settings.norm, [settings.epsilon], 0)
        broken = attack_subject(
            subject, attacker_for(subject, settings.norm, config), threat, config
        ).broken
        return broken.mean().item(), broken.size

    (train, train_count), (test, test_count) = (
        robust_error(plan.split.labeled),
        robust_error(plan.split.test),
    )
    sizes = [np.abs(kernel.numpy()).ravel() for kernel in kernels_of(network)]
    return {
        "norm": settings.norm,
        "epsilon": settings.epsilon,
        "robust_train_error": train,
        "robust_train_examples": train_count,
        "robust_test_error": test,
        "robust_test_examples": test_count,
        "robust_gap": test - train,
        "l1_norm": float(l1_norm(kernels_of(network))),
        "sparsity": np.concatenate([size <= _NEGLIGIBLE * size.max() for size in sizes])
        .mean()
        .item(),
    }
