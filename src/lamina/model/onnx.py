"""A model as one ONNX file: the network's graph, with the `ModelInfo` in its metadata."""

import logging
import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

from lamina.core.errors import LaminaError, warn
from lamina.core.files import write_bytes
from lamina.formats.limits import MAX_MODEL_METADATA_BYTES
from lamina.model.engine import Combined
from lamina.model.file import KEY, locate, parse_versioned, read_model
from lamina.model.info import ModelInfo
from lamina.networks import fold_for_inference
from lamina.runtime.hardware import Hardware

PARITY = 1e-3  # the largest difference in a logit, over the largest logit
_CUDA = "CUDAExecutionProvider"


class OnnxEngine:
    def __init__(self, graph: bytes, hardware: Hardware, path: Path) -> None:
        runtime = _require("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4
        # Waiting threads would otherwise hold the cores that torch needs between batches.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers: list[object] = ["CPUExecutionProvider"]
        if hardware.is_cuda and _CUDA in runtime.get_available_providers():
            providers.insert(0, (_CUDA, {"device_id": hardware.device.index}))
        self.path = path
        try:
            self.session = runtime.InferenceSession(graph, options, providers)
        except Exception as error:  # onnxruntime's errors share no other base
            raise _damaged(path, error) from None
        if hardware.device.type != "cpu" and _CUDA not in self.session.get_providers():
            warn(
                f"{path} runs on the CPU, since this onnxruntime cannot use {hardware.device}. "
                "Give the safetensors model instead or, for CUDA, install onnxruntime-gpu."
            )

    def __call__(self, images: Tensor) -> Tensor:
        try:
            (logits,) = self.session.run(None, {"images": images.contiguous().cpu().numpy()})
        except Exception as error:
            if "Failed to allocate memory" in str(error):
                raise MemoryError(str(error)) from None
            raise _damaged(self.path, error) from None
        return torch.from_numpy(logits).to(images.device)


def export(model: str | Path, out: str | Path) -> float:
    """Write `model` as ONNX if it gives the same logits, and return their relative difference.

    Args:
        model: A model file or a run folder.
        out: The file to write, which must end in .onnx.
    """
    out, source = Path(out), locate(model)
    if out.suffix.lower() != ".onnx":
        raise LaminaError(f"{out} does not end in .onnx. Give --out a name that does.")
    _require("onnxscript")
    info, network = read_model(source)
    example, other = _examples(info, network.input_size)
    axes = {0: torch.export.Dim("batch")}
    if network.input_size is None:
        named = list(zip(("slices", "rows", "columns"), info.decoding.multiple, strict=True))
        for axis, (name, multiple) in enumerate(named[5 - example.ndim :], start=2):
            axes[axis] = (
                torch.export.Dim(name) if multiple == 1 else multiple * torch.export.Dim(name)
            )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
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
    graph.metadata_props.add(key=KEY, value=info.model_dump_json())
    content = graph.SerializeToString()

    engine = OnnxEngine(content, Hardware.choose("cpu"), out)
    with torch.no_grad():
        expected = Combined(network)(other)
    difference = float((engine(other) - expected).abs().max() / expected.abs().max())
    if not difference <= PARITY:
        raise LaminaError(
            f"The export of {source} differs from it by {difference:.2g} of the largest logit, so "
            f"{out} was not written. Use the safetensors file, or upgrade torch and onnxruntime."
        )
    write_bytes(out, content)
    return difference


def read_onnx(path: Path, hardware: Hardware) -> tuple[ModelInfo, OnnxEngine]:
    onnx = _require("onnx")
    content = path.read_bytes()
    try:
        graph = onnx.load_model_from_string(content)
    except Exception as error:  # protobuf's, whose type depends on its implementation
        raise _damaged(path, error) from None
    text = next((entry.value for entry in graph.metadata_props if entry.key == KEY), "")
    if len(text) > MAX_MODEL_METADATA_BYTES:
        raise _damaged(path, f"over {MAX_MODEL_METADATA_BYTES:,} bytes of metadata")
    info = ModelInfo.parse(parse_versioned(text, path), f"{path} is damaged")
    if any(map(onnx.external_data_helper.uses_external_data, _tensors(graph))):
        raise _damaged(path, "it refers to other files")
    outputs = [[d.dim_value for d in o.type.tensor_type.shape.dim][1:2] for o in graph.graph.output]
    if outputs != [[len(info.values)]]:
        raise _damaged(path, "its output does not fit its labels")
    return info, OnnxEngine(content, hardware, path)


def _tensors(message: object) -> Sequence[object]:
    """Every tensor in a protobuf message, at any depth."""
    if type(message).__name__ == "TensorProto":
        return [message]
    return [
        tensor
        for field, value in message.ListFields()  # type: ignore[attr-defined]
        if field.message_type
        for item in ([value] if hasattr(value, "ListFields") else value)
        for tensor in _tensors(item)
    ]


def _examples(info: ModelInfo, input_size: int | None) -> tuple[Tensor, Tensor]:
    """Images to trace with, and others to check with, of another batch and any other size."""
    channels, random = info.preprocessing.channels, torch.Generator().manual_seed(0)
    sizes: list[tuple[int, ...]] = [(96, 128), (160, 64)]
    slices, rows, columns = info.decoding.multiple
    if info.decoding.slab > 1:
        sizes = [(2 * slices, 3 * rows, 4 * columns), (3 * slices, 4 * rows, 2 * columns)]
    elif input_size is not None:
        side = -(-(info.preprocessing.size or 0) // rows) * rows
        sizes = [info.decoding.tile if info.decoding.exact_tile else (side, side)] * 2
    return (
        torch.rand(2, channels, *sizes[0], generator=random),
        torch.rand(3, channels, *sizes[1], generator=random),
    )


def _require(name: str) -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        return import_module(name)
    except ImportError:
        raise LaminaError(f"ONNX needs {name}. Install Lamina with its `onnx` extra.") from None


def _damaged(path: Path, cause: object) -> LaminaError:
    return LaminaError(
        f"{path} is damaged or is not a Lamina export ({str(cause)[:200]}). "
        "Write it again with `lamina export`."
    )
