"""Starting from a trained model's weights, also for other labels."""

from pathlib import Path

import torch

from lamina.core.errors import LaminaError
from lamina.model.file import build_network, read_model
from lamina.model.info import ModelInfo
from lamina.networks.base import Network


def transferred(path: Path, info: ModelInfo) -> Network:
    """A network for `info` with the weights in `path`. Only labels that are new start afresh."""
    old_info, old_network = read_model(path)
    network = build_network(info)
    old, new = old_network.state_dict(), network.state_dict()
    with torch.device("meta"):
        other = build_network(info.model_copy(update={"values": (*info.values, None)})).state_dict()
    per_class = {name for name in new if new[name].shape != other[name].shape}
    rows = {key: row for row, key in enumerate(_identities(old_info))}
    if set(old) != set(new) or any(old[n].shape != new[n].shape for n in set(new) - per_class):
        raise LaminaError(
            f"{path} does not fit the network that network_options describes. Leave those out."
        )
    for name in new:
        if name not in per_class:
            new[name].copy_(old[name])
            continue
        for row, key in enumerate(_identities(info)):
            if key in rows:
                new[name][row] = old[name][rows[key]]
    return network


def _identities(info: ModelInfo) -> list[object]:
    """A structure is known by its name, and a background by its value."""
    names = dict(zip(info.foreground, info.foreground_names, strict=True))
    return [names[n].casefold() if n in names else value for n, value in enumerate(info.values)]
