"""The optimisation loop that every stage uses: seeded by step, checkpointed, with progress."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from tiny_eval.errors import TinyEvalError
from tiny_eval.export.muon import Muon
from tiny_eval.io.atomic import atomic
from tiny_eval.io.terminal import say, track

_SECONDS_BETWEEN_CHECKPOINTS = 30.0
_WARM_UP_SHARE = 0.03
_DECAY_SHARE = 0.7
_WEIGHT_DECAY = 0.1
_STEPS_PER_SEED = 10**7  # more than any run takes, so that no two seeds share a batch


@torch.random.fork_rng(devices=[])
def fit(
    title: str,
    model: nn.Module,
    loss: Callable[[Generator], Tensor],
    steps: int,
    learning_rate: float,
    checkpoint: Path | None = None,
    hidden_layers: nn.Module | None = None,
    slow: nn.Module | None = None,
    slow_share: float = 0.05,
) -> None:
    """Train the parameters that require gradients, from the `checkpoint` if an earlier run left one.

    The matrices in `hidden_layers` are stepped by Muon, which gets much further than Adam in a run this short.
    The parameters in `slow` learn at `slow_share` of the rate.
    Each step's randomness follows from its number and the last `torch.manual_seed`, and the caller's generator is left
    as it was. So a resumed run, and all that comes after it, equals an unbroken one.
    """
    matrices = [weight for weight in hidden_layers.parameters() if weight.dim() > 1] if hidden_layers else []
    slower = list(slow.parameters()) if slow else []
    others = [p for p in model.parameters() if p.requires_grad and not any(p is q for q in (*matrices, *slower))]
    groups: list[dict[str, Any]] = [{"params": others}, {"params": slower, "rate_share": slow_share}]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)]
    if matrices:
        optimizers.append(Muon(matrices, _WEIGHT_DECAY))
    first, seed = 0, torch.initial_seed()
    if checkpoint and checkpoint.exists():
        state = torch.load(checkpoint, map_location="cpu")
        model.load_state_dict(state["model"])
        for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        first = state["step"]
        say(f"{title}: resuming at step {first} of {steps}")
    saved_at = time.monotonic()
    for step in track(range(first, steps), title, steps - first):
        step_seed = (seed * _STEPS_PER_SEED + step) % 2**63
        torch.manual_seed(step_seed)
        value = loss(np.random.default_rng(step_seed))
        if not value.isfinite():
            raise TinyEvalError(f"{title}: the loss is {value.item()} at step {step}; check the labels")
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        schedule = min((step + 1) / (_WARM_UP_SHARE * steps + 1), (steps - step) / (_DECAY_SHARE * steps), 1)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * schedule * group.get("rate_share", 1)
            optimizer.step()
        model.zero_grad()
        if checkpoint and (step + 1 == steps or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS):
            state = {"model": model.state_dict(), "optimizers": [o.state_dict() for o in optimizers], "step": step + 1}
            with atomic(checkpoint) as path:
                torch.save(state, path)
            saved_at = time.monotonic()
    model.eval()
