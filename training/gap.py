"""What Yin et al. measure: robust error on training and on test rows, and the weights' l1 norm."""

from typing import Any

import keras
import numpy as np

from attacks.linear import is_linear
from flags.methods import L1AdversarialSettings
from losses.penalties import kernels_of, l1_norm
from training.attacked import attack_rows
from training.plan import Plan

_NEGLIGIBLE = 0.01  # Of a kernel's largest entry. Gradient steps never land exactly on zero.


def generalization_gap(
    plan: Plan, network: keras.Model, settings: L1AdversarialSettings
) -> dict[str, Any]:
    """The strong attack at the training threat. On a linear network: exact, and on all rows."""
    most = None if is_linear(network) else settings.gap_examples

    train, test = (
        attack_rows(plan, network, rows, settings.norm, settings.epsilon, most).broken
        for rows in (plan.split.labeled, plan.split.test)
    )
    sizes = [np.abs(kernel.numpy()).ravel() for kernel in kernels_of(network)]
    return {
        "norm": settings.norm,
        "epsilon": settings.epsilon,
        "robust_train_error": train.mean().item(),
        "robust_train_examples": train.size,
        "robust_test_error": test.mean().item(),
        "robust_test_examples": test.size,
        "robust_gap": (test.mean() - train.mean()).item(),
        "l1_norm": float(l1_norm(kernels_of(network))),
        "sparsity": np.concatenate([size <= _NEGLIGIBLE * size.max() for size in sizes])
        .mean()
        .item(),
    }
