"""Join small networks into one wider network, which gives the mean of their outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def joined_weights(networks: Sequence[nn.Module], hidden: str, output: str) -> dict[str, Tensor]:
    """`hidden` and `output` name the layers around the only rectifier. Any other layer must be linear in the input."""
    states = [network.state_dict() for network in networks]
    joined = {name: torch.stack([state[name] for state in states]).mean(dim=0) for name in states[0]}
    joined |= {name: torch.cat([state[name] for state in states]) for name in (f"{hidden}.weight", f"{hidden}.bias")}
    joined[f"{output}.weight"] = torch.cat([state[f"{output}.weight"] for state in states], dim=1) / len(states)
    return joined
