"""The model file: safetensors weights, with a `ModelInfo` as JSON in the metadata."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lamina.core.errors import LaminaError
from lamina.core.files import write_bytes
from lamina.formats.limits import MAX_MODEL_METADATA_BYTES
from lamina.model.info import FORMAT_VERSION, ModelInfo
from lamina.model.locating import MODEL_NAME as MODEL_NAME
from lamina.model.locating import locate as locate
from lamina.networks import create_network
from lamina.networks.base import Network

KEY = "lamina"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], text: str) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, save(plain, {KEY: text}))


def read_weights(path: Path) -> dict[str, Tensor]:
    with _opened(path) as file:
        names = file.keys()
        return {name: file.get_tensor(name).clone() for name in names}  # no longer tied to the file


def read_metadata(path: Path) -> dict[str, object]:
    with _opened(path) as file:
        return parse_versioned((file.metadata() or {}).get(KEY), path)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as stream:
        header_bytes = int.from_bytes(stream.read(8), "little")
    if MAX_MODEL_METADATA_BYTES < header_bytes < path.stat().st_size:
        raise LaminaError(
            f"{path} has {header_bytes:,} bytes of metadata; the limit is "
            f"{MAX_MODEL_METADATA_BYTES:,}. Use a file that `lamina train` wrote."
        )
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise LaminaError(
            f"{path} is damaged or is not a safetensors file ({error}). "
            "Use a whole copy of a file that `lamina train` wrote."
        ) from None


def parse_versioned(text: str | None, path: Path) -> dict[str, object]:
    """The JSON object that Lamina stored in `path`, unless a newer release stored it."""
    try:
        values = json.loads(text or "")
        newer = values["format_version"] > FORMAT_VERSION
    except (ValueError, TypeError, KeyError, RecursionError):
        raise LaminaError(
            f"{path} holds no readable Lamina metadata. Use a file that Lamina wrote."
        ) from None
    if newer:
        raise LaminaError(
            f"{path} has format version {values['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Lamina."
        )
    return values


def build_network(info: ModelInfo, pretrained: bool = False, **options: object) -> Network:
    return create_network(
        info.network.name,
        classes=len(info.values),
        channels=info.preprocessing.channels,
        pretrained=pretrained,
        **info.network.options,
        **options,
    )


def write_model(path: Path, info: ModelInfo, weights: Mapping[str, Tensor]) -> None:
    write_tensors(path, weights, info.model_dump_json())


def read_info(path: Path) -> ModelInfo:
    return ModelInfo.parse(read_metadata(path), f"{path} is damaged")


def read_model(path: Path) -> tuple[ModelInfo, Network]:
    info, weights = read_info(path), read_weights(path)
    try:
        if {"weights", "pretrained", "classes", "channels", "name"} & set(info.network.options):
            raise LaminaError("its options name things outside the file")
        with torch.device("meta"):  # takes no memory, however large a network the file claims
            shapes = {name: t.shape for name, t in build_network(info).state_dict().items()}
    except LaminaError as error:
        raise LaminaError(f"{path} describes a network that cannot be built: {error}") from None
    if shapes != {name: tensor.shape for name, tensor in weights.items()}:
        raise LaminaError(f"{path} is damaged: its weights do not fit {info.network.name}.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise LaminaError(f"{path} is damaged: some of its weights are not finite numbers.")
    network = build_network(info)
    network.load_state_dict(weights)
    return info, network.eval()
