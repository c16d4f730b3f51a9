"""What the batch-norm rule does to accuracy: F-SSDRL on a small CNN with batch norm and dropout.

python -m benchmarks.batch_norm
"""

import keras
import numpy as np
from keras import layers

import robustlab
from benchmarks.timing import hardware, print_header
from training.assembly import make_sampler, make_stream
from training.hooks import make_method
from training.plan import make_plan
from training.request import RunRequest

_STEPS, _SEEDS = 500, 3


def errors(batch_norm: str, seed: int) -> tuple[float, float]:
    plan = make_plan(
        RunRequest.of(method="fast_ssdrl", validation_labels=1000, batch_size=32, seed=seed)
    )
    batches = make_stream(plan, make_sampler(plan, make_method(plan)))
    stack = [keras.Input((28, 28, 1))]
    for filters in (16, 32):
        stack += [
            layers.Conv2D(filters, 4, 2, "same"),
            layers.BatchNormalization(momentum=0.9),
            layers.LeakyReLU(0.1),
        ]
    stack += [layers.Flatten(), layers.Dropout(0.2), layers.Dense(100, "elu"), layers.Dense(10)]
    method = robustlab.FastSSDRL(
        keras.Sequential(stack),
        gamma=0.8,
        ascent_steps=2,
        warmup_steps=100,
        steer=False,
        augment=0,
        batch_norm=batch_norm,
        seed=seed,
    )
    method.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.004, _STEPS)))
    method.fit(batches, steps_per_epoch=_STEPS, verbose=0)
    rows = plan.split.validation
    x, y = plan.inputs(rows), plan.dataset.y[rows]
    attacked = robustlab.pgd(method, x, y, 1.0, "l2", steps=20)
    clean, robust = (np.mean(method.predict(z, verbose=0).argmax(1) != y) for z in (x, attacked))
    return clean, robust


def main() -> None:
    print(hardware())
    print_header("--batch_norm", "Validation error, %", "Under PGD at l2 radius 1, %")
    for batch_norm in ("clean", "per_pass"):
        found = 100 * np.array([errors(batch_norm, seed) for seed in range(_SEEDS)])
        cells = (
            ", ".join(f"{error:.1f}" for error in column) + f" (mean {column.mean():.1f})"
            for column in found.T
        )
        print(f"| {batch_norm} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
