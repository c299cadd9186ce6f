"""Muon (Jordan et al., 2024): momentum whose singular values are evened out before each step.

torch's own always works in bf16, which on a CPU without it takes seven times as long as the rest of a step.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from tiny_eval.export.hardware import fast_dtype

_MOMENTUM = 0.95
_ITERATIONS = 5
_BLOCK_ROWS = 128  # the work grows with the square of the rows, and would be a third of a step
_POLYNOMIAL = 3.4445, -4.7750, 2.0315  # the authors' coefficients of s, s^3 and s^5, for each singular value s
_ADAM_RMS = 0.2  # a step of this size for each weight lets one learning rate serve Adam as well


def orthogonalised(matrix: Tensor) -> Tensor:
    """With singular values near 1, by Newton-Schulz iteration. Many rows are taken in blocks, each on its own."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    if len(matrix) > _BLOCK_ROWS:
        return torch.cat([orthogonalised(block) for block in matrix.split(_BLOCK_ROWS)])
    linear, cubic, quintic = _POLYNOMIAL
    result = (matrix / (matrix.norm() + 1e-7)).to(fast_dtype(matrix.device))
    for _ in range(_ITERATIONS):
        square = result @ result.T
        result = linear * result + (cubic * square + quintic * square @ square) @ result
    return result.to(matrix.dtype)


class Muon(torch.optim.Optimizer):
    """For matrices and convolution kernels, whose first axis is their outputs."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 1e-3, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                ahead = weight.grad.lerp(velocity.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
                change = _ADAM_RMS * max(ahead.shape) ** 0.5 * orthogonalised(ahead).reshape(weight.shape)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(change, alpha=group["lr"])
