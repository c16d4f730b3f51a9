"""The time to 15% certified error on MNIST at l2 radius 1, beside deel-torchlip.

python -m benchmarks.peers.torchlip       both at their best settings, on the test images
python -m benchmarks.peers.torchlip tune  each setting of deel-torchlip, on held-out training images
"""

import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from deel import torchlip

import robustlab
from benchmarks import published
from benchmarks.timing import hardware, print_header, print_row

_RADIUS, _GOAL, _HELD_OUT, _BATCH = 1.0, 0.15, 5000, 512
_OUR_STEPS, _THEIR_EPOCHS = (100, 150, 200, 300, 450, 700), (3, 4, 6, 8, 12, 16, 24)

Data = tuple[np.ndarray, np.ndarray]


class Settings(NamedTuple):
    """`offset` is the radius that the label's logit pays for, before the `temperature` applies."""

    width: int = 128
    learning_rate: float = 0.005
    temperature: float = 2.0
    offset: float = 1.2


_TRIED = (
    *(Settings(learning_rate=rate) for rate in (0.002, 0.005, 0.012, 0.025)),
    *(Settings(temperature=temperature) for temperature in (1.0, 4.0)),
    Settings(offset=1.6),
    Settings(width=256),
    Settings(learning_rate=0.018, temperature=3.0),
)
_BEST = _TRIED[-1]


def theirs(train: Data, test: Data, settings: Settings, epochs: int) -> tuple[float, float]:
    """Seconds of training, and the certified error by each pair of classes' own constant."""
    torch.manual_seed(0)
    x, y = torch.tensor(train[0]).flatten(1) - 0.13, torch.tensor(train[1]).long()
    stack, width = [], x.shape[1]
    for _ in range(3):
        stack += [torchlip.SpectralLinear(width, settings.width), torchlip.GroupSort2()]
        width = settings.width
    network = torchlip.Sequential(*stack, torchlip.FrobeniusLinear(width, 10))
    optimizer = torch.optim.Adam(network.parameters())
    steps = epochs * (len(x) // _BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, settings.learning_rate, steps)
    started = time.perf_counter()
    for _ in range(epochs):
        for rows in torch.randperm(len(x))[: len(x) // _BATCH * _BATCH].view(-1, _BATCH):
            paid = 2**0.5 * settings.offset * torch.eye(10)[y[rows]]
            logits = settings.temperature * (network(x[rows]) - paid)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, y[rows]).backward()
            optimizer.step()
            schedule.step()
    seconds = time.perf_counter() - started
    with torch.no_grad():
        logits, labels = network.eval()(torch.tensor(test[0]).flatten(1) - 0.13), test[1]
        head = network[-1].weight
        worst = logits + _RADIUS * torch.cdist(head, head)[labels]
    return seconds, np.mean(worst.argmax(1).numpy() != labels).item()


def ours(train: Data, test: Data, steps: int) -> tuple[float, float]:
    """By `fit` with its defaults. The seconds include its set-up and its tracing."""
    network = robustlab.build_network("lipschitz", (28, 28, 1), 10)
    started = time.perf_counter()
    robustlab.DRL(network, eval_epsilon=_RADIUS).fit(
        *train, epochs=1, steps_per_epoch=steps, verbose=0
    )
    seconds = time.perf_counter() - started
    proved = robustlab.certify(network, *test, _RADIUS, "l2", certificate="lipschitz")
    return seconds, 1 - proved.mean()


def _until_the_goal(library: str, runs: Iterator[tuple[float, float]]) -> None:
    """Each run has a whole schedule of its own."""
    for seconds, error in runs:
        print_row(library, f"{seconds:.0f}", f"{error:.2%}")
        if error <= _GOAL:
            return


def main(task: str = "") -> None:
    print(hardware())
    print_header("Run", "Seconds", "Certified error")
    (x, y), test = published.mnist("train"), published.mnist()
    x, test = x.reshape(-1, 28, 28, 1), (test[0].reshape(-1, 28, 28, 1), test[1])
    if task == "tune":
        train, held_out = (x[:-_HELD_OUT], y[:-_HELD_OUT]), (x[-_HELD_OUT:], y[-_HELD_OUT:])
        for settings in _TRIED:
            seconds, error = theirs(train, held_out, settings, epochs=8)
            print_row(settings, f"{seconds:.0f}", f"{error:.2%}")
        return
    _until_the_goal("robustlab", (ours((x, y), test, steps) for steps in _OUR_STEPS))
    _until_the_goal("deel-torchlip", (theirs((x, y), test, _BEST, n) for n in _THEIR_EPOCHS))


if __name__ == "__main__":
    main(*sys.argv[1:])
