"""The networks. torch loads when one is built, and timm only for those with a backbone."""

from typing import TYPE_CHECKING

from lamina.networks.table import NETWORKS, create_network

if TYPE_CHECKING:
    from lamina.networks.base import Network

__all__ = ["NETWORKS", "create_network", "fold_for_inference"]


def fold_for_inference(network: "Network") -> "Network":
    """A faster copy that gives the same maps as `network.eval()`, and cannot be trained."""
    from lamina.networks.folding import fold

    return fold(network)
