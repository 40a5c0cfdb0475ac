"""The model file: safetensors weights, with a `ModelInfo` as JSON in the metadata.

It may also hold the network in 8 bits, as the bytes of an ONNX graph. Reading that, or the
metadata, loads no torch.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from lamina.core.errors import LaminaError
from lamina.core.files import write_bytes
from lamina.formats.limits import MAX_MODEL_METADATA_BYTES
from lamina.model.info import ModelInfo
from lamina.model.migrations import FORMAT_VERSION
from lamina.networks import NetworkChoice, check_network, is_own, rebuild_network

if TYPE_CHECKING:
    from torch import Tensor

    from lamina.networks.base import Network

KEY = "lamina"
_INT8_GRAPH = "int8.onnx"


def write_tensors(path: Path, tensors: Mapping[str, "Tensor"], text: str) -> None:
    from safetensors.torch import save

    # Copies, since safetensors refuses weights that are tied.
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_bytes(path, save(plain, {KEY: text}))


def read_weights(path: Path) -> dict[str, "Tensor"]:
    with _opened(path, "pt") as file:
        names = [name for name in file.keys() if name != _INT8_GRAPH]  # noqa: SIM118 (no dict)
        return {name: file.get_tensor(name).clone() for name in names}  # no longer tied to the file


def read_int8_graph(path: Path) -> bytes:
    with _opened(path) as file:
        graph = file.get_tensor(_INT8_GRAPH).tobytes()
    if b"location" in graph:  # the key by which a graph names a file for onnxruntime to read
        raise LaminaError(f"{path} is damaged: its 8-bit network refers to other files.")
    return graph


def read_metadata(path: Path, newest: int = FORMAT_VERSION) -> dict[str, object]:
    with _opened(path) as file:
        return parse_versioned((file.metadata() or {}).get(KEY), path, newest)


@contextmanager
def _opened(path: Path, framework: str = "np") -> Iterator[Any]:
    with path.open("rb") as stream:
        header_bytes = int.from_bytes(stream.read(8), "little")
    if MAX_MODEL_METADATA_BYTES < header_bytes < path.stat().st_size:
        raise LaminaError(
            f"{path} has {header_bytes:,} bytes of metadata; the limit is "
            f"{MAX_MODEL_METADATA_BYTES:,}. Use a file that `lamina train` wrote."
        )
    try:
        with safe_open(path, framework) as file:
            yield file
    except SafetensorError as error:
        raise LaminaError(
            f"{path} is damaged or is not a safetensors file ({error}). "
            "Use a whole copy of a file that `lamina train` wrote."
        ) from None


def parse_versioned(text: str | None, path: Path, newest: int = 1) -> dict[str, object]:
    """The JSON object that Lamina stored in `path`, unless its format is past the `newest`."""
    try:
        values = json.loads(text or "")
        newer = values["format_version"] > newest
    except (ValueError, TypeError, KeyError, RecursionError):
        raise LaminaError(
            f"{path} holds no readable Lamina metadata. Use a file that Lamina wrote."
        ) from None
    if newer:
        raise LaminaError(
            f"{path} has format version {values['format_version']}, and this release reads up to "
            f"{newest}. Upgrade Lamina."
        )
    return values


def parse_info(text: str | None, path: Path) -> ModelInfo:
    return ModelInfo.parse(parse_versioned(text, path, FORMAT_VERSION), f"{path} is damaged")


def read_info(path: Path) -> ModelInfo:
    with _opened(path) as file:
        return parse_info((file.metadata() or {}).get(KEY), path)


def build_network(
    info: ModelInfo,
    pretrained: bool = False,
    *,
    network: NetworkChoice | None = None,
    **options: object,
) -> "Network":
    """The untrained network that `info` describes. A user's own must be given as `network`."""
    classes, channels = len(info.values), info.preprocessing.channels
    options = {**info.network.options, **options}
    return rebuild_network(info.network.name, network, classes, channels, pretrained, **options)


def write_model(
    path: Path, info: ModelInfo, weights: Mapping[str, "Tensor"], int8_graph: bytes | None = None
) -> None:
    """Write a model file. It has an 8-bit network only if one is given for these weights."""
    import torch

    if int8_graph is not None:
        graph = torch.frombuffer(bytearray(int8_graph), dtype=torch.uint8)
        weights = {**weights, _INT8_GRAPH: graph}
    elif info.has_int8:
        info = info.model_copy(update={"quantisation": None})
    write_tensors(path, weights, info.model_dump_json())


def read_model(path: Path, network: NetworkChoice | None = None) -> tuple[ModelInfo, "Network"]:
    """A model file's network with its weights. A user's own must be given as `network`."""
    import torch

    info = read_info(path)
    check_network(info.network.name, network, path)
    weights, own = read_weights(path), is_own(info.network.name)
    try:
        reserved = {"weights", "pretrained", "classes", "channels", "name", "network", "recorded"}
        if reserved & set(info.network.options):
            raise LaminaError("its options name things outside the file")
        # The meta device takes no memory, however large a network the file claims.
        with torch.device("cpu" if own else "meta"):
            module = build_network(info, network=network)
    except LaminaError as error:
        raise LaminaError(f"{path} describes a network that cannot be built: {error}") from None
    shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
    if shapes != {name: tensor.shape for name, tensor in weights.items()}:
        cause = "was trained with another version of your network" if own else "is damaged"
        raise LaminaError(f"{path} {cause}: its weights do not fit {info.network.name}.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise LaminaError(f"{path} is damaged: some of its weights are not finite numbers.")
    module = module if own else build_network(info)
    module.load_state_dict(weights)
    return info, module.eval()
