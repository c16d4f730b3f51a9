"""The verifier beside Marabou, on the same ONNX files, with the same time for each instance.

taskset -c 0 python -m benchmarks.peers.marabou [SECONDS]

The networks and instances are the two dense ones of VNN-COMP 2021. Each tool gets the instances
that are known to be safe, and no attack runs.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch
from maraboupy import Marabou

import robustlab
from benchmarks.published import data_folder
from benchmarks.timing import hardware, print_header, print_row
from storage.opening import open_model


def exported(arrays: dict[str, np.ndarray], name: str, file: Path) -> Path:
    stack: list[torch.nn.Module] = [torch.nn.Flatten()]
    for number in range(1, 1 + sum(key.startswith(f"{name}_W") for key in arrays)):
        kernel, bias = (torch.tensor(arrays[f"{name}_{kind}{number}"]) for kind in "Wb")
        layer = torch.nn.Linear(*kernel.shape)
        layer.load_state_dict({"weight": kernel.T, "bias": bias})
        stack += [layer, torch.nn.ReLU()]
    with warnings.catch_warnings(action="ignore"):
        model = torch.nn.Sequential(*stack[:-1])
        torch.onnx.export(model, (torch.zeros(1, 1, 28, 28),), file, dynamo=False)
    return file


def by_marabou(file: Path, x: np.ndarray, label: int, epsilon: float, seconds: int) -> bool:
    """One query for each rival, until the time is up."""
    deadline = time.monotonic() + seconds
    for rival in np.delete(np.arange(10), label):
        network = Marabou.read_onnx(str(file))
        for variable, value in zip(network.inputVars[0].ravel(), x.ravel(), strict=True):
            network.setLowerBound(variable, max(value - epsilon, 0))
            network.setUpperBound(variable, min(value + epsilon, 1))
        logits = network.outputVars[0].ravel()
        network.addInequality([logits[label], logits[rival]], [1, -1], 0)
        left = deadline - time.monotonic()
        options = Marabou.createOptions(timeoutInSeconds=max(round(left), 1), verbosity=0)
        if left < 0 or network.solve(verbose=False, options=options)[0] != "unsat":
            return False
    return True


def main(seconds: int) -> None:
    tf.compat.v1.enable_v2_behavior()  # Importing Marabou turns it off.
    arrays = dict(np.load(data_folder() / "networks/vnncomp_2021.npz"))
    print(f"{hardware()}; {seconds} s for each instance")
    print_header("Network", "Safe instances", "Tool", "Proved", "Seconds in all")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("fc2", "fc4"):
            file, is_safe = exported(arrays, name, Path(folder, "net.onnx")), arrays[f"{name}_safe"]
            x, y, radii = (arrays[f"{name}_{key}"][is_safe] for key in ("x", "y", "epsilon"))
            x = x / np.float32(255) if x.dtype == np.uint8 else x
            started, model = time.monotonic(), open_model(file).model
            ours = sum(
                robustlab.certify(model, x[radii == r], y[radii == r], r, seconds=seconds).sum()
                for r in np.unique(radii)
            )
            print_row(name, len(y), "robustlab", ours, f"{time.monotonic() - started:.0f}")
            started = time.monotonic()
            instances = zip(x, y.tolist(), radii.tolist(), strict=True)
            theirs = sum(by_marabou(file, *instance, seconds) for instance in instances)
            print_row(name, len(y), "Marabou", theirs, f"{time.monotonic() - started:.0f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
