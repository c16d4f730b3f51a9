"""What a proof costs: a step with a proved phi beside a plain one, and the radii of 10,000 images.

python -m benchmarks.lipschitz
"""

import functools
from collections.abc import Callable

import numpy as np

import robustlab
from benchmarks.timing import hardware, interleaved_medians, print_header, print_row, seconds_of

_IMAGES = 10_000


def _step(method: robustlab.Method, x: np.ndarray, y: np.ndarray) -> Callable[[int], object]:
    method.compile()
    return lambda _: method.train_on_batch(x, y)


if __name__ == "__main__":
    print(hardware())
    print_header(
        "Inputs", "Batch", "ERM (ms)", "SSDRL (ms)", "Ratio", f"Certifying {_IMAGES:,} (s)"
    )
    random = np.random.default_rng(0)
    for shape, batch in (((16,), 256), ((28, 28, 1), 512), ((32, 32, 3), 256)):
        x, y = random.random((_IMAGES, *shape), np.float32), random.integers(10, size=_IMAGES)
        network = functools.partial(robustlab.build_network, "lipschitz", shape, 10)
        methods = {
            "plain": robustlab.ERM(network()),
            "proved": robustlab.SSDRL(network(), steer=False),
        }
        steps = {name: _step(method, x[:batch], y[:batch]) for name, method in methods.items()}
        plain, proved = (1000 * seconds for seconds in interleaved_medians(steps, 20).values())
        model = methods["proved"].network
        answers = model.predict(x, batch, verbose=0).argmax(axis=1)
        seconds = seconds_of(
            functools.partial(
                robustlab.certify, model, x, answers, 1, "l2", certificate="lipschitz"
            )
        )
        size = "x".join(map(str, shape))
        print_row(
            size, batch, f"{plain:.1f}", f"{proved:.1f}", f"{proved / plain:.2f}", f"{seconds:.1f}"
        )
