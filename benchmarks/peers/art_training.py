"""A step of PGD training beside ART's AdversarialTrainerMadryPGD, on one network and batch.

python -m benchmarks.peers.art_training
"""

import keras
import numpy as np
from art.defences.trainer import AdversarialTrainerMadryPGD

import robustlab
from benchmarks.peers.art_attacks import art_classifier
from benchmarks.timing import hardware, interleaved_medians, print_header, print_row
from data.sources import load_dataset
from flags.data import DataConfig

_BATCHES = 2  # In one timed call, so that ART's start-up for each `fit` is shared.
# The network, the batch, epsilon, the number of steps and their size.
_CASES = (
    ("small_cnn", 50, 0.1, 40, 0.01),
    ("small_cnn", 128, 0.1, 10, 0.025),
    ("four_layer_cnn", 50, 0.05, 40, 0.01),
)


def seconds_of_a_step(
    name: str, batch: int, epsilon: float, steps: int, size: float
) -> list[float]:
    dataset, rows = load_dataset(DataConfig()), np.arange(_BATCHES * batch)
    x, y = dataset.inputs(rows), dataset.y[rows]
    networks = [robustlab.build_network(name, x.shape[1:], 10) for _ in range(2)]
    classifier = art_classifier(networks[0], optimizer=keras.optimizers.Adam(1e-4))
    theirs = AdversarialTrainerMadryPGD(
        classifier, 1, batch, epsilon, size, steps, num_random_init=1
    )
    theirs.attack.set_params(batch_size=batch, verbose=False)
    ours = robustlab.L1Adversarial(
        networks[1], epsilon, ascent_steps=steps, step_size=size / epsilon
    )
    ours.compile(keras.optimizers.Adam(1e-4))
    times = interleaved_medians(
        {
            "ART": lambda _: theirs.fit(x, np.eye(10, dtype=np.float32)[y]),
            "robustlab": lambda _: [
                ours.train_on_batch(x[part], y[part]) for part in np.split(rows, _BATCHES)
            ],
        },
        rounds=3,
    )
    return [seconds / _BATCHES for seconds in times.values()]


def main() -> None:
    print(hardware())
    print_header("Network", "Batch", "PGD steps", "ART, ms", "robustlab, ms", "Ratio")
    for case in _CASES:
        theirs, ours = seconds_of_a_step(*case)
        print_row(
            case[0],
            case[1],
            case[3],
            round(1000 * theirs),
            round(1000 * ours),
            f"{theirs / ours:.1f}",
        )


if __name__ == "__main__":
    main()
