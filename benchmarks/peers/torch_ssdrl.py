"""SSDRL on the supplement's MNIST network in PyTorch: channels last, every label."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.nn import functional

GAMMA, _ASCENT_STEPS = 0.1, 5


class TorchSSDRL:
    """With the Keras network's weights, at lambda -1, for inputs in [-1, 1]."""

    def __init__(self, weights: list[np.ndarray], fast: bool, compiled: bool = False) -> None:
        self.network = nn.Sequential(
            *(nn.Conv2d(1, 64, 4, 2, 1), nn.ELU(), nn.Conv2d(64, 64, 4, 2, 1), nn.ELU()),
            *(nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(64, 64, 4, 2), nn.ELU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
        )
        for parameter, weight in zip(self.network.parameters(), weights, strict=True):
            moved = weight.transpose(3, 2, 0, 1) if weight.ndim == 4 else weight.T
            parameter.data = torch.tensor(moved.copy())
        self.network.to(memory_format=torch.channels_last)
        self._fast = fast
        self._objective = torch.compile(self._penalized_loss) if compiled else self._penalized_loss
        self._guess = torch.compile(self.network) if compiled else self.network
        self._optimizer = torch.optim.Adam(self.network.parameters(), lr=0.0)

    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        inputs, labels = torch.tensor(x).permute(0, 3, 1, 2), torch.tensor(y).long()
        labeled, unlabeled = inputs[labels >= 0], inputs[labels < 0]
        loss = self._phi(labeled, labels[labels >= 0]).mean()
        if self._fast:
            with torch.no_grad():
                guesses = self._guess(unlabeled).argmax(1)
            loss = loss + self._phi(unlabeled, guesses).mean()
        else:
            # Label by label: one batch of all 640 pairs falls out of the cache and is slower.
            phi = torch.stack(
                [self._phi(unlabeled, torch.full((len(unlabeled),), k)) for k in range(10)]
            )
            loss = loss - (torch.logsumexp(-phi, 0) - math.log(10)).mean()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.item()

    def _phi(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        weights = dict(self.network.named_parameters())
        # A compiled backward pass would find the weights' gradient too, if they asked for one.
        frozen = {name: weight.detach() for name, weight in weights.items()}
        z = x
        for t in range(_ASCENT_STEPS):
            z = z.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(self._objective(frozen, z, x, y).sum(), z)
            z = (z + gradient / (GAMMA * (t + 1))).clamp(-1, 1)
        return self._objective(weights, z.detach(), x, y)

    def _penalized_loss(
        self, weights: Mapping[str, torch.Tensor], z: torch.Tensor, x: torch.Tensor, y: torch.Tensor
    ) -> torch.Tensor:
        logits = torch.func.functional_call(self.network, dict(weights), z)
        loss = functional.cross_entropy(logits, y, reduction="none")
        return loss - GAMMA / 2 * (z - x).square().flatten(1).sum(1)
