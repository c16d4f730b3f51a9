"""Peak memory of SSDRL steps on an untrained network, which skips no label, by number of classes.

python -m benchmarks.class_memory
"""

import multiprocessing

import numpy as np

import robustlab
from benchmarks.timing import hardware, peak_megabytes, print_header


def measure(classes: int) -> tuple[float, float]:
    random = np.random.default_rng(0)
    x = random.random((128, 28, 28, 1), np.float32)
    y = np.where(np.arange(128) % 2, -1, random.integers(classes, size=128))
    network = robustlab.build_network("mnist_cnn", (28, 28, 1), classes)
    method = robustlab.SSDRL(network, gamma=0.5, ascent_steps=5, steer=False)
    method.compile("adam")
    return method.train_on_batch(x, y, return_dict=True)["ascents"], peak_megabytes()


def main() -> None:
    print(hardware())
    print_header("Classes", "Ascents for each unlabelled row", "Peak MB")
    for classes in (10, 100):
        with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
            ascents, peak = fresh_process.apply(measure, (classes,))
        print(f"| {classes} | {ascents:.0f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
