"""One pass of a torch network over a batch, in the precision and layout that suit the device."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lamina.networks.base import Network
from lamina.runtime.hardware import Graphs, Hardware, keeps_layout


class Combined(nn.Module):
    """A network as one function from images to the logits of its prediction."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.logits(images)


class Ensemble(nn.Module):
    """The mean of several modules' logits."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([member(images) for member in self.members]).mean(dim=0)


class TorchEngine:
    """Runs a network that is in evaluation mode. With `graphs`, a repeated shape is replayed."""

    def __init__(self, network: Network, hardware: Hardware, graphs: Graphs | None = None) -> None:
        self.module, self.hardware, self.graphs = Combined(network), hardware, graphs
        self._keeps_layout = keeps_layout(network)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        if self._keeps_layout:
            images = images.to(self.hardware.device).contiguous()
        else:
            images = self.hardware.arrange(images)
        return self.graphs.run(self._forward, images) if self.graphs else self._forward(images)

    def _forward(self, images: Tensor) -> Tensor:
        with self.hardware.autocast():
            return self.module(images).float()
