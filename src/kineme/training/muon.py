"""The Muon optimizer (Jordan et al. 2024).

`torch.optim.Muon` always computes in bfloat16, which is very slow on a CPU that emulates it. The
constants are its defaults.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATION_COUNT = 5
_UPDATE_RMS = 0.2
"""The root mean square of an update at a learning rate of 1. It is about that of AdamW."""


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update of each matrix is approximately orthogonalized.

    Parameters
    ----------
    groups
        Parameter groups of matrices, each with a learning rate "lr".
    weight_decay
        The decoupled weight decay.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every matrix from its gradient."""
        for group in self.param_groups:
            for weights in group["params"]:
                if not self.state[weights]:
                    self.state[weights]["momentum"] = torch.zeros_like(weights)
                momentum = self.state[weights]["momentum"].lerp_(weights.grad, 1 - _MOMENTUM)
                update = orthogonalize_matrix(weights.grad.lerp(momentum, _MOMENTUM))
                update = update * (_UPDATE_RMS * max(weights.shape) ** 0.5)
                weights.sub_(update.add_(weights, alpha=group["weight_decay"]), alpha=group["lr"])


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Bring the singular values of `matrix` near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    result: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATION_COUNT):
        gram = result @ result.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.addmm(result, polynomial, result, beta=linear)
    return result
