"""Giving a model an 8-bit copy of its network, which onnxruntime runs on any CPU.

Activations are unsigned bytes, with ranges from a few training scans. Weights have a scale for each
output channel, and only seven bits: a CPU with AVX2 but no VNNI adds two products of bytes in 16
bits, where 2 × 255 × 64 fits and 2 × 255 × 127 would saturate. So every CPU gets the same sums.

The copy is kept only if it scores as well as the float32 network on the validation scans.
"""

import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import ceil, inf
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap, Scan
from lamina.datasets import assign_splits, open_dataset
from lamina.model.arrays import pad_to
from lamina.model.file import read_model, read_weights, write_model
from lamina.model.inference import Member, tile_size
from lamina.model.info import ModelInfo, Quantisation
from lamina.model.locating import is_shipped, locate
from lamina.model.onnx import OnnxEngine, to_graph
from lamina.model.predictor import Model, load_model
from lamina.networks import NetworkChoice
from lamina.scoring.overlap import count_overlap

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto

MOST_MEAN_LOSS = 0.002  # of Dice, over the validation scans
MOST_SCAN_LOSS = 0.01  # of any one scan's Dice
CALIBRATION_SCANS = 16
_SLICES_OF_A_SCAN = 3
_FAST_CHANNELS = 4  # onnxruntime's fast convolution takes input channels in fours


def quantise(
    model: Path,
    calibration: Iterable[Scan],
    validation: Iterable[tuple[Scan, LabelMap]],
    network: NetworkChoice | None = None,
    deadline: float | None = None,
    out: Path | None = None,
) -> Quantisation:
    """Add an 8-bit network to the model file, if it is as good. The file records the outcome.

    Args:
        model: The model file, which is rewritten unless `out` is given.
        calibration: Training scans, of which the first few set the activations' ranges.
        validation: Scans with their true masks, all of which are segmented in both precisions.
        network: The user's own network, if the model has one.
        deadline: The `time.monotonic()` at which to give up.
        out: Another file to write.
    """
    info, module = read_model(model, network)
    graph, until = None, inf if deadline is None else deadline
    try:
        with warnings.catch_warnings(action="ignore"):  # training has given those about the scans
            pairs = iter(validation)
            if (first := next(pairs, None)) is None:
                raise LaminaError("there is no validation scan to check it on")
            _check_time(until)
            inputs = _network_inputs(info, islice(calibration, CALIBRATION_SCANS))
            graph = to_int8(to_graph(info, module)[0], inputs)
            fast = Model((Member(info, OnnxEngine(graph, model)),), None)
            plain = load_model(model, precision="float32", network=network)
            outcome = _compare(plain, fast, _in_time(first, pairs, until))
    except LaminaError as error:
        outcome = Quantisation(kept=False, reason=str(error).rstrip("."))
    recorded = info.model_copy(update={"quantisation": outcome})
    write_model(out or model, recorded, read_weights(model), graph if outcome.kept else None)
    return outcome


def quantise_on(
    model: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    network: NetworkChoice | None = None,
) -> Quantisation:
    """`quantise` with a data set's training and validation cases, as `lamina quantise` does."""
    if is_shipped(model) and out is None:
        raise LaminaError(f"{model} comes with Lamina, and is not changed. Give `out=` a file.")
    file, dataset = locate(model), assign_splits(open_dataset(Path(data)))
    training = [case for case in dataset.cases if case.split == "train"]
    spread = training[:: max(1, len(training) // CALIBRATION_SCANS)]
    valid = [case for case in dataset.cases if case.split == "valid" and case.label]
    scans, pairs = map(dataset.read_scan, spread), map(dataset.read, valid)
    return quantise(file, scans, pairs, network, out=Path(out) if out else None)


def to_int8(graph: "ModelProto", inputs: Iterable[np.ndarray]) -> bytes:
    """A float32 graph in 8 bits, with the ranges that its activations have on `inputs`."""
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"images": images} for images in inputs)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    _number_names(graph.graph)
    nodes = _nodes_to_quantise(graph.graph)
    if not nodes:
        raise LaminaError("its network has no convolution")
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "graph.onnx")
        onnx.save(graph, file)
        logging.disable(logging.WARNING)  # its advice, which goes to the root logger
        try:
            quantization.quantize_static(
                file,
                file,
                Reader(),
                quant_format=quantization.QuantFormat.QOperator,
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                nodes_to_quantize=[node.name for node in nodes],
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
        except LaminaError:
            raise
        except Exception as error:  # onnxruntime's errors share no other base
            raise LaminaError(f"onnxruntime cannot quantise it ({str(error)[:200]})") from None
        finally:
            logging.disable(logging.NOTSET)
        quantised = onnx.load(file)
    _speed_up(quantised.graph, {node.name for node in nodes})
    del quantised.graph.value_info[:]
    return quantised.SerializeToString()


def _check_time(deadline: float) -> None:
    if monotonic() > deadline:
        raise LaminaError("there was no time to check it, which `lamina quantise` can do later")


def _in_time(first: Any, rest: Iterator[Any], deadline: float) -> Iterator[Any]:
    yield first
    for item in rest:
        _check_time(deadline)
        yield item


def _network_inputs(info: ModelInfo, scans: Iterable[Scan]) -> Iterator[np.ndarray]:
    """Batches of one, as the network gets them: tiles of a few slices or slabs of each scan."""
    random, decoding = np.random.default_rng(0), info.decoding
    for scan in scans:
        stack = next(info.preprocessing.prepare(scan))
        tile, step = tile_size(stack.size, decoding), decoding.multiple[0]
        thickness = min(decoding.slab, step * ceil(stack.depth / step))
        room = max(1, stack.depth - thickness + 1)
        count = 1 if decoding.slab > 1 else _SLICES_OF_A_SCAN
        for first in np.unique(((np.arange(count) + random.random()) * room / count).astype(int)):
            top, left = (
                random.integers(max(1, a - b + 1)) for a, b in zip(stack.size, tile, strict=True)
            )
            box = slice(top, top + tile[0]), slice(left, left + tile[1])
            images = stack.slab(slice(first, min(stack.depth, first + thickness)), None, box)
            if decoding.slab > 1:
                images = pad_to(images.swapaxes(0, 1)[None], (thickness, *tile))
            yield np.ascontiguousarray(pad_to(images, tile))


def _compare(plain: Model, fast: Model, pairs: Iterable[tuple[Scan, LabelMap]]) -> Quantisation:
    """Score both models. A scan's Dice is the mean over the structures that it truly holds."""
    info, rows, worst = plain.info, [], 0.0
    for scan, truth in pairs:
        true = info.to_classes(truth.voxels)
        dice = np.array([_dice(model.predict(scan), true, info) for model in (plain, fast)], float)
        held = [np.isin(true, classes).any() for classes in info.structures.values()]
        if any(held):
            worst = max(worst, float((dice[0, held] - dice[1, held]).mean()))
        rows.append(dice)
    before, after = np.nanmean(np.nanmean(rows, axis=0), axis=1)
    if not np.isfinite(before - after):
        raise LaminaError("the validation scans hold none of its structures")
    loss, reason = float(before - after), ""
    if loss >= MOST_MEAN_LOSS:
        reason = f"it would lose {loss:.4f} of Dice, and the limit is {MOST_MEAN_LOSS}"
    elif worst > MOST_SCAN_LOSS:
        reason = f"one scan would lose {worst:.3f} of Dice, and the limit is {MOST_SCAN_LOSS}"
    return Quantisation(
        kept=not reason, cases=len(rows), dice_loss=loss, worst_loss=worst, reason=reason
    )


def _dice(mask: LabelMap, true: np.ndarray, info: ModelInfo) -> list[float | None]:
    predicted = np.where(true == info.unlabelled, true, info.to_classes(mask.voxels))
    counted = count_overlap(predicted, true)
    return [counted.counts_of(classes, classes).dice for classes in info.structures.values()]


def _number_names(graph: "GraphProto") -> None:
    """Replace the names of nodes and tensors by numbers, since a user's could be anything."""
    names = {"": "", "images": "images", "logits": "logits"}

    def number(name: str) -> str:
        return names.setdefault(name, f"t{len(names)}")

    for n, node in enumerate(graph.node):
        node.name = f"n{n}"
        node.input[:], node.output[:] = (
            map(number, list(node.input)),
            map(number, list(node.output)),
        )
    for entry in (*graph.initializer, *graph.value_info):
        entry.name = number(entry.name)
        del entry.metadata_props[:]
    for part in (graph, *graph.input, *graph.output):
        del part.metadata_props[:]


def _nodes_to_quantise(graph: "GraphProto") -> list["NodeProto"]:
    """Convolutions, and the simple steps that join them, so that maps stay in bytes in between."""
    constants = _constants(graph)
    nodes, in_bytes = [], set()
    for node in graph.node:
        if node.op_type == "Conv":
            wanted = all(name in constants for name in node.input[1:])
        elif node.op_type in ("Add", "Concat"):
            wanted = in_bytes.issuperset(node.input)
        else:
            simple = node.op_type in ("Relu", "MaxPool") or _repeats(node, constants)
            wanted = bool(simple) and node.input[0] in in_bytes
        if wanted:
            nodes.append(node)
            in_bytes.add(node.output[0])
    return nodes


def _constants(graph: "GraphProto") -> dict[str, np.ndarray]:
    from onnx.numpy_helper import to_array

    return {tensor.name: to_array(tensor) for tensor in graph.initializer}


def _repeats(node: "NodeProto", constants: dict[str, np.ndarray]) -> list[int] | None:
    """How often `node` repeats each pixel along each spatial axis, if it is such an upsampling."""
    if node.op_type != "Resize" or len(node.input) < 3 or node.input[2] not in constants:
        return None
    settings, scales = {each.name: each.s for each in node.attribute}, constants[node.input[2]]
    rule = [settings.get(k) for k in ("mode", "coordinate_transformation_mode", "nearest_mode")]
    whole = "axes" not in settings and scales[:2].tolist() == [1, 1] and not (scales % 1).any()
    plain = rule == [b"nearest", b"asymmetric", b"floor"]
    return scales[2:].astype(int).tolist() if whole and plain else None


def _speed_up(graph: "GraphProto", in_bytes: set[str]) -> None:
    """Replace two steps that onnxruntime is slow at by others that give the same bytes."""
    from onnx.helper import make_node
    from onnx.numpy_helper import from_array

    constants, nodes = _constants(graph), []

    def add(kind: str, *inputs: str, out: str = "", **settings: Any) -> str:
        nodes.append(make_node(kind, inputs, [out or f"step{len(nodes)}"], **settings))
        return nodes[-1].output[0]

    def constant(values: Sequence[int] | np.ndarray) -> str:
        graph.initializer.append(from_array(np.asarray(values), f"value{len(graph.initializer)}"))
        return graph.initializer[-1].name

    for node in list(graph.node):
        if node.name in in_bytes and (repeats := _repeats(node, constants)):
            # Its Resize copies byte by byte. With channels last, which is how it holds the maps,
            # joining copies along the next axis repeats whole pixels, rows and slices at once.
            last = len(repeats) + 1
            maps = add("Transpose", node.input[0], perm=[0, *range(2, last + 1), 1])
            shape = add("Mul", add("Shape", maps), constant([1, *repeats, 1]))
            for axis, count in reversed(list(enumerate(repeats, start=2))):
                maps = add("Concat", *[maps] * count, axis=axis)
            maps = add("Reshape", maps, shape)
            add("Transpose", maps, out=node.output[0], perm=[0, last, *range(1, last)])
            continue
        groups = next((each.i for each in node.attribute if each.name == "group"), 1)
        if node.op_type == "QLinearConv" and groups == 1:
            weights = constants[node.input[3]]
            if missing := -weights.shape[1] % _FAST_CHANNELS:  # more channels, with no weight
                pads = np.zeros((weights.ndim, 2), np.int64)
                pads[1, 1] = missing
                node.input[0] = add("Pad", node.input[0], constant(pads.T.ravel()))
                node.input[3] = constant(np.pad(weights, pads))
        nodes.append(node)
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    for field, entries in ((graph.node, nodes), (graph.initializer, kept)):
        del field[:]
        field.extend(entries)
