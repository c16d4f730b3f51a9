"""SSDRL on the supplement's MNIST network in plain PyTorch: channels last, every label."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional


class TorchSSDRL:
    """With the Keras network's weights; gamma 0.5, lambda -1, five steps, inputs in [-1, 1]."""

    def __init__(self, weights: list[np.ndarray], fast: bool) -> None:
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
        self._optimizer = torch.optim.Adam(self.network.parameters(), lr=0.0)

    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        inputs, labels = torch.tensor(x).permute(0, 3, 1, 2), torch.tensor(y).long()
        labeled, unlabeled = inputs[labels >= 0], inputs[labels < 0]
        loss = self._phi(labeled, labels[labels >= 0]).mean()
        if self._fast:
            with torch.no_grad():
                guesses = self.network(unlabeled).argmax(1)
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

    def _phi(self, x: torch.Tensor, y: torch.Tensor, gamma: float = 0.5) -> torch.Tensor:
        def objective(z: torch.Tensor) -> torch.Tensor:
            loss = functional.cross_entropy(self.network(z), y, reduction="none")
            return loss - gamma / 2 * (z - x).square().flatten(1).sum(1)

        z = x
        for t in range(5):
            z = z.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(objective(z).sum(), z)
            z = (z + gradient / (gamma * (t + 1))).clamp(-1, 1)
        return objective(z.detach())
