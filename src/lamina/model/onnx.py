"""Networks as ONNX graphs: running them with onnxruntime, and writing and reading exports.

An export is one file: the graph, with the `ModelInfo` in its metadata.
"""

import logging
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.core.files import write_bytes
from lamina.formats.limits import MAX_MODEL_METADATA_BYTES
from lamina.model.arrays import Array, like, to_numpy
from lamina.model.file import KEY, parse_info, read_model
from lamina.model.info import ModelInfo
from lamina.model.locating import locate
from lamina.networks import NetworkChoice
from lamina.runtime.machine import cores, is_out_of_memory

if TYPE_CHECKING:
    from onnx import ModelProto

    from lamina.networks.base import Network
    from lamina.runtime.hardware import Hardware

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime loads

PARITY = 1e-3  # the largest difference in a logit, over the largest logit
_CUDA = "CUDAExecutionProvider"


class OnnxEngine:
    """Runs an ONNX graph from the file `path`, on arrays or tensors. It can be pickled."""

    def __init__(
        self, graph: bytes, path: Path, gpu: int | None = None, threads: int | None = None
    ) -> None:
        import onnxruntime

        self.graph, self.path, self.gpu, self.threads = graph, path, gpu, threads or cores()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        # Waiting threads would otherwise hold the cores that are needed between batches.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers: list[object] = ["CPUExecutionProvider"]
        if self.gpu is not None and _CUDA in onnxruntime.get_available_providers():
            providers.insert(0, (_CUDA, {"device_id": self.gpu}))
        try:
            self.session = onnxruntime.InferenceSession(self.graph, options, providers)
        except Exception as error:  # onnxruntime's errors share no other base
            raise _damaged(self.path, error) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxEngine, (self.graph, self.path, self.gpu)

    def on_threads(self, threads: int) -> "OnnxEngine":
        """The same graph, computed by so many threads."""
        if threads == self.threads:
            return self
        return OnnxEngine(self.graph, self.path, self.gpu, threads)

    def check_classes(self, count: int) -> None:
        """Refuse a graph that does not give the logits of `count` classes."""
        if [output.shape[1:2] for output in self.session.get_outputs()] != [[count]]:
            raise _damaged(self.path, "its output does not fit its labels")

    def __call__(self, images: Array) -> Array:
        return like(self.outputs(to_numpy(images))[0], images)

    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        try:
            return self.session.run(None, {"images": np.ascontiguousarray(images)})
        except Exception as error:
            if is_out_of_memory(error):
                raise MemoryError(str(error)) from None
            raise _damaged(self.path, error) from None


def export(model: str | Path, out: str | Path, network: NetworkChoice | None = None) -> float:
    """Write `model` as ONNX if it gives the same logits, and return their relative difference.

    Args:
        model: A model file, a run folder or a shipped model's name.
        out: The file to write, which must end in .onnx.
        network: Your own network's class, or its name as "module:Class", if the model has one.
            The export then opens without it.
    """
    out, source = Path(out), locate(model)
    if out.suffix.lower() != ".onnx":
        raise LaminaError(f"{out} does not end in .onnx. Give `out=` a name that does.")
    info, module = read_model(source, network)
    try:
        graph, difference = to_graph(info, module)
    except LaminaError as error:
        raise LaminaError(
            f"{out} was not written, since {error}. Use {source} itself, or upgrade torch and "
            "onnxruntime."
        ) from None
    in_float32 = info.model_copy(update={"quantisation": None})
    graph.metadata_props.add(key=KEY, value=in_float32.model_dump_json())
    write_bytes(out, graph.SerializeToString())
    return difference


def to_graph(info: ModelInfo, network: "Network") -> tuple["ModelProto", float]:
    """The network as a graph from "images" to "logits", and how far it differs from it.

    It is checked on images of another batch and size than it was traced with.
    """
    import torch

    from lamina.model.engine import Combined
    from lamina.networks import fold_for_inference

    example, other = map(torch.from_numpy, _examples(info, network.input_size))
    axes = {0: torch.export.Dim("batch")}
    if network.input_size is None and not info.decoding.exact_tile:
        named = list(zip(("slices", "rows", "columns"), info.decoding.multiple, strict=True))
        for axis, (name, multiple) in enumerate(named[5 - example.ndim :], start=2):
            axes[axis] = (
                torch.export.Dim(name) if multiple == 1 else multiple * torch.export.Dim(name)
            )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                Combined(fold_for_inference(network)).eval(),
                (example,),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=(axes,),
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        graph = program.model_proto
        for node in graph.graph.node:  # stack traces, which name the exporting machine's files
            del node.metadata_props[:]
        engine = OnnxEngine(graph.SerializeToString(), Path("The graph"))
    except (torch.onnx.OnnxExporterError, LaminaError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise LaminaError(f"torch cannot export {info.network.name} to ONNX ({cause})") from None
    try:
        found = engine(other)
    except LaminaError:
        raise LaminaError(
            f"the code of {info.network.name} fixes the size of its batch or images, as `len(x)` "
            "and `int(x.shape[2])` do and `x.size(0)` does not"
        ) from None
    with torch.no_grad():
        expected = Combined(network)(other)
    same_shape = found.shape == expected.shape
    difference = float((found - expected).abs().max() / expected.abs().max()) if same_shape else 1
    if not difference <= PARITY:
        raise LaminaError(
            f"the ONNX graph differs from the network by {difference:.2g} of the largest logit"
        )
    return graph, difference


def read_onnx(path: Path, hardware: "Hardware | None") -> tuple[ModelInfo, OnnxEngine]:
    import onnx

    content = path.read_bytes()
    try:
        graph = onnx.load_model_from_string(content)
    except Exception as error:  # protobuf's, whose type depends on its implementation
        raise _damaged(path, error) from None
    text = next((entry.value for entry in graph.metadata_props if entry.key == KEY), "")
    if len(text) > MAX_MODEL_METADATA_BYTES:
        raise _damaged(path, f"over {MAX_MODEL_METADATA_BYTES:,} bytes of metadata")
    info = parse_info(text, path)
    if any(map(onnx.external_data_helper.uses_external_data, _tensors(graph))):
        raise _damaged(path, "it refers to other files")
    gpu = hardware.device.index if hardware and hardware.is_cuda else None
    engine = OnnxEngine(content, path, gpu)
    engine.check_classes(len(info.values))
    if hardware and hardware.device.type != "cpu" and _CUDA not in engine.session.get_providers():
        warn(
            f"{path} runs on the CPU, since this onnxruntime cannot use {hardware.device}. "
            "Give the safetensors model instead or, for CUDA, install onnxruntime-gpu."
        )
    return info, engine


def _tensors(message: Any) -> list[Any]:
    """Every tensor in a protobuf message, at any depth."""
    if type(message).__name__ == "TensorProto":
        return [message]
    return [
        tensor
        for field, value in message.ListFields()
        if field.message_type
        for item in ([value] if hasattr(value, "ListFields") else value)
        for tensor in _tensors(item)
    ]


def _examples(info: ModelInfo, input_size: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Images to trace with, and others to check with, of another batch and any other size."""
    channels, random = info.preprocessing.channels, np.random.default_rng(0)
    sizes: list[tuple[int, ...]] = [(96, 128), (160, 64)]
    slices, rows, columns = info.decoding.multiple
    if info.decoding.slab > 1:
        sizes = [(2 * slices, 3 * rows, 4 * columns), (3 * slices, 4 * rows, 2 * columns)]
    elif info.decoding.exact_tile:
        sizes = [info.decoding.tile] * 2
    elif input_size is not None:
        side = -(-(info.preprocessing.size or 0) // rows) * rows
        sizes = [(side, side)] * 2
    return (
        random.random((2, channels, *sizes[0]), np.float32),
        random.random((3, channels, *sizes[1]), np.float32),
    )


def _damaged(path: Path, cause: object) -> LaminaError:
    fix = "Write it again with `lamina export`."
    if path.suffix.lower() != ".onnx":
        fix = 'Use a whole copy of it, or `precision="float32"`.'
    return LaminaError(f"{path} is damaged or is not Lamina's ({str(cause)[:200]}). {fix}")
