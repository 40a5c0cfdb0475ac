"""One pass of a network over a batch, in the precision and layout that suit the device."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lamina.networks.base import Network
from lamina.runtime.graphs import Graphs
from lamina.runtime.hardware import Hardware

# images[batch, channel, row, column] to float32 logits[batch, class, row, column].
# For a volume network, both have a slice axis before the rows.
Engine = Callable[[Tensor], Tensor]


class Combined(nn.Module):
    """A network as one function from images to the logits of its prediction."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.combine(self.network(images), (images.shape[-2], images.shape[-1]))


class TorchEngine:
    """Runs a network that is in evaluation mode. With `graphs`, a repeated shape is replayed."""

    def __init__(self, network: Network, hardware: Hardware, graphs: Graphs | None = None) -> None:
        self.module, self.hardware, self.graphs = Combined(network), hardware, graphs

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        images = self.hardware.arrange(images)
        return self.graphs.run(self._forward, images) if self.graphs else self._forward(images)

    def _forward(self, images: Tensor) -> Tensor:
        with self.hardware.autocast():
            return self.module(images).float()
