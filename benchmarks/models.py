"""Untrained models and synthetic volumes, for benchmarks in which only the sizes matter."""

from pathlib import Path

import numpy as np
import torch

from lamina import Geometry, Scan
from lamina.core.description import Description
from lamina.model.file import build_network, write_model
from lamina.model.info import Architecture, ModelInfo
from lamina.model.preprocessing import Preprocessing
from lamina.networks import NETWORKS


def write_untrained(path: Path, network: str, classes: int, size: int | None, **options) -> Path:
    """A model whose batch norms have seen a volume, so that its masks have several classes."""
    info = ModelInfo(
        network=Architecture(name=network, options=options),
        values=tuple(range(classes)),
        description=Description(labels={n: f"organ {n}" for n in range(1, classes)}),
        preprocessing=Preprocessing(size=size, normalisation="range"),
    )
    example = torch.from_numpy(blobs(2, 256, 256))[:, None]
    if NETWORKS[network].volumetric:
        info = info.decoded(tile=(128, 128), slab=64, multiple=(16, 16, 16))
        example = torch.from_numpy(blobs(32, 64, 64))[None, None]
    torch.manual_seed(0)
    module = build_network(info)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            layer.momentum = 1.0
    with torch.no_grad():
        module(example)
    write_model(path, info, module.state_dict())
    return path


def blobs(slices: int, rows: int, columns: int) -> np.ndarray:
    """Smooth shapes from 0 to 1, as [slice, row, column]."""
    k, j, i = (np.arange(size, dtype=np.float32) for size in (slices, rows, columns))
    volume = np.sin(j[:, None] / 37 + k[:, None, None] / 23) * np.cos(i / 29)
    volume -= volume.min()
    volume /= volume.max()
    return volume


def as_scan(volume: np.ndarray) -> Scan:
    return Scan(volume.T, Geometry.unoriented(volume.T.shape))
