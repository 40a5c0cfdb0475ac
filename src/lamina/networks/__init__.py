"""The networks. torch loads when one is built, and timm only for those with a backbone."""

from typing import TYPE_CHECKING

from lamina.networks.table import NETWORKS, create_network

if TYPE_CHECKING:
    from lamina.networks.base import Network

__all__ = ["NETWORKS", "create_network", "fold_for_inference"]


def fold_for_inference(network: "Network") -> "Network":
    """A faster copy that gives the same maps as `network.eval()`, and cannot be trained.

    Args:
        network: one from `create_network`. It is left as it is.

    Example:
        >>> network = lamina.create_network("unet", classes=3, widths=[8, 16])
        >>> lamina.networks.fold_for_inference(network).training
        False
    """
    from lamina.networks.folding import fold

    return fold(network)
