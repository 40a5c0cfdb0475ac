"""Rewriting a float32 ONNX graph so that its convolutions compute in 8 bits.

Activations are unsigned bytes, with one range for each map. Weights are signed, with a scale for
each output channel, and lie within ±64: a CPU with AVX2 but no VNNI adds two products in 16 bits,
which hold 2 × 255 × 64 but not 2 × 255 × 127. So no sum saturates, on any CPU.

Three steps win back the precision that plain rounding loses. Channels are rescaled to fill their
map's range (Nagel et al., ICCV 2019). Each weight's rounding error is passed on to the weights not
yet rounded (GPTQ; Frantar et al., ICLR 2023). The bias takes up the mean error that is left.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import GraphProto, ModelProto, NodeProto
from onnx.helper import get_attribute_value, make_node, make_opsetid
from onnx.numpy_helper import from_array, to_array

from lamina.core.errors import LaminaError
from lamina.model.onnx import OnnxEngine

MAX_WEIGHT = 64
_EXTENSIONS = "com.microsoft"  # the domain of onnxruntime's own operators
_SAMPLES = 128  # of each convolution's inputs, from each image
_MOST_TAPS = 1200  # in a filter whose errors are passed on; the cost grows with their cube
_DAMPING = 0.01
_MOST_GAIN = 16  # by which a channel is rescaled
_FAST_INPUTS = 4  # onnxruntime's fast convolution takes input channels in fours


def to_int8(
    source: ModelProto, inputs: Iterable[np.ndarray], multiple: int = 1, equalisation: float = 0.75
) -> bytes:
    """A graph from "images" to "logits", in 8 bits.

    Args:
        source: The graph in float32.
        inputs: The images to calibrate on, each as a batch of one.
        multiple: What the width of every image that the graph will be given is a multiple of.
        equalisation: How far weak channels are amplified. At 1 each fills its map's range, and
            leaves no room for a scan that excites it more.
    """
    model = deepcopy(source)
    _number_names(model.graph)
    graph = _Graph(model.graph)
    if not graph.convolutions:
        raise LaminaError("its network has no convolution")
    maps = _calibrate(model, graph, inputs)
    _equalise(graph, maps, equalisation)
    writer = _Writer(graph, maps, multiple)
    for node in graph.nodes:
        writer.write(node)
    return writer.finish(model)


@dataclass
class _Convolution:
    """A convolution's weights [output, input, *kernel], and samples [sample, input, *kernel]."""

    node: NodeProto
    weights: np.ndarray
    bias: np.ndarray
    samples: list[np.ndarray] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, Any]:
        axes = self.weights.ndim - 2
        usual = {"group": 1, "strides": [1] * axes, "pads": [0] * 2 * axes, "dilations": [1] * axes}
        return {key: _settings(self.node).get(key, value) for key, value in usual.items()}

    @property
    def is_dense(self) -> bool:
        return self.settings["group"] == 1 and set(self.settings["dilations"]) == {1}

    def rounded(self, step: float, more_bias: np.ndarray) -> tuple[np.ndarray, ...]:
        """int8 weights, per-channel scales and int32 biases, for inputs of this `step`."""
        weights, bias = self.weights.reshape(len(self.weights), -1), self.bias + more_bias
        # The second bound keeps the bias within 32 bits, in a channel that has almost no weights.
        least = np.abs(bias) / step / 2**29 + 1e-20
        scales = np.maximum(np.abs(weights).max(axis=1) / MAX_WEIGHT, least).astype(np.float32)
        wanted = weights / scales[:, None]
        whole = np.rint(wanted)
        if self.samples:
            samples = np.concatenate(self.samples).reshape(-1, weights.shape[1])
            if weights.shape[1] <= _MOST_TAPS:
                whole = round_weights(wanted, samples)
            bias = bias + scales * ((wanted - whole) @ samples.mean(axis=0))
        whole = whole.reshape(self.weights.shape).astype(np.int8)
        return whole, scales, np.rint(bias / scales / step).astype(np.int32)


class _Graph:
    """A graph's nodes, and which of them run on bytes: convolutions and the steps between them."""

    def __init__(self, graph: GraphProto) -> None:
        self.nodes = list(graph.node)
        self.constants = {tensor.name: to_array(tensor) for tensor in graph.initializer}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)
        self.convolutions: dict[str, _Convolution] = {}  # by their output
        self.in_bytes: dict[str, NodeProto] = {}  # likewise
        for node in self.nodes:
            out = node.output[0]
            if node.op_type == "Conv":
                fixed = all(name in self.constants for name in node.input[1:])
                if fixed and _settings(node).get("auto_pad", b"NOTSET") == b"NOTSET":
                    weights, *bias = (self.constants[name] for name in node.input[1:])
                    bias = bias or [np.zeros(len(weights), np.float32)]
                    self.convolutions[out] = _Convolution(node, weights, bias[0])
                    self.in_bytes[out] = node
            elif (maps := self.maps_of(node)) and all(name in self.in_bytes for name in maps):
                self.in_bytes[out] = node

    def maps_of(self, node: NodeProto) -> Sequence[str]:
        """The inputs that `node` could take as bytes."""
        if node.op_type in ("Add", "Concat"):
            return node.input
        plain = node.op_type in ("Conv", "Relu", "MaxPool") and len(node.output) == 1
        return node.input[:1] if plain or self.repeats(node) else ()

    def repeats(self, node: NodeProto) -> list[int] | None:
        """How often `node` repeats each pixel along each spatial axis, if it upsamples so."""
        if node.op_type != "Resize" or len(node.input) < 3 or node.input[2] not in self.constants:
            return None
        settings, scales = _settings(node), self.constants[node.input[2]]
        rule = [settings.get(k) for k in ("mode", "coordinate_transformation_mode", "nearest_mode")]
        whole = "axes" not in settings and scales[:2].tolist() == [1, 1] and not (scales % 1).any()
        plain = rule == [b"nearest", b"asymmetric", b"floor"]
        return scales[2:].astype(int).tolist() if whole and plain else None

    def only_rectified(self, name: str) -> bool:
        """Whether only a ReLU reads this map, so that its negative values need no range."""
        kinds = {node.op_type for node in self.readers[name]}
        return kinds == {"Relu"} and name != "logits"


@dataclass
class _Map:
    """What calibration saw of a map: each channel's range, and the images' width over its own."""

    low: np.ndarray
    high: np.ndarray
    strides: set[float]
    axes: int


def _calibrate(model: ModelProto, graph: _Graph, inputs: Iterable[np.ndarray]) -> dict[str, _Map]:
    """Run the float32 graph, to find the maps' ranges and sample the convolutions' inputs."""
    read = (convolution.node.input[0] for convolution in graph.convolutions.values())
    names = list(dict.fromkeys([*read, *graph.in_bytes]))
    probe = deepcopy(model)
    del probe.graph.output[:]
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    engine = OnnxEngine(probe.SerializeToString(), Path("The graph"))
    seen: dict[str, list[Any]] = defaultdict(list)
    random = np.random.default_rng(0)
    for images in inputs:
        found = dict(zip(names, engine.outputs(images), strict=True))
        for name, values in found.items():
            others, stride = (0, *range(2, values.ndim)), images.shape[-1] / values.shape[-1]
            seen[name].append((values.min(others), values.max(others), stride))
        for convolution in graph.convolutions.values():
            if convolution.is_dense:
                values = found[convolution.node.input[0]]
                convolution.samples.append(_sampled(values[0], convolution, random))
    if not seen:
        raise LaminaError("there is no training scan to calibrate it on")
    maps = {}
    for name, each in seen.items():
        lows, highs, strides = zip(*each, strict=True)
        if not np.isfinite([lows, highs]).all():
            raise LaminaError("its network gives values that are not finite")
        low = np.min(lows, axis=0).clip(0 if graph.only_rectified(name) else None, 0)
        maps[name] = _Map(low, np.max(highs, axis=0).clip(0), set(strides), found[name].ndim)
    for name, node in graph.in_bytes.items():
        if node.op_type == "Add" and graph.only_rectified(name):
            # Below the other term's negated maximum, any value gives the same zero.
            for term, other in (node.input, node.input[::-1]):
                if len(graph.readers[term]) == 1:
                    maps[term].low = np.maximum(maps[term].low, -maps[other].high)
    return maps


def _sampled(maps: np.ndarray, convolution: _Convolution, random: np.random.Generator) -> Any:
    """What the filters see at random places of maps[channel, ...], as [place, channel, *kernel]."""
    kernel = convolution.weights.shape[2:]
    if any(side < taps for side, taps in zip(maps.shape[1:], kernel, strict=True)):
        maps = np.pad(maps, [(0, 0), *((taps // 2,) * 2 for taps in kernel)])
    windows = sliding_window_view(maps, (1, *kernel)).squeeze(maps.ndim)
    places = [random.integers(side, size=_SAMPLES) for side in windows.shape[1 : maps.ndim]]
    return np.moveaxis(windows, 0, len(places))[tuple(places)]


def _equalise(graph: _Graph, maps: dict[str, _Map], strength: float) -> None:
    """Amplify the weak channels of each map, and weaken the weights that read them to match.

    Maps that are joined by sums, pooling or upsampling are amplified alike.
    """
    groups = {name: {name} for name in graph.in_bytes}
    for name, node in graph.in_bytes.items():
        for given in graph.maps_of(node) if node.op_type != "Conv" else ():
            joined = groups[name] | groups[given]
            groups |= dict.fromkeys(joined, joined)
    for group in {min(group): group for group in groups.values()}.values():
        writers = [graph.in_bytes[name] for name in group]
        consumers = [
            graph.convolutions.get(node.output[0])
            for name in group
            for node in graph.readers[name]
            if node.op_type == "Conv" or node.output[0] not in group
        ]
        if (
            "logits" in group
            or not all(consumer and consumer.is_dense for consumer in consumers)
            or any(node.op_type == "Concat" for node in writers)
            or len({len(maps[name].high) for name in group}) > 1
        ):
            continue
        reaches = np.array([np.maximum(maps[name].high, -maps[name].low) for name in group])
        shares = (reaches / reaches.max(axis=1, keepdims=True).clip(1e-12)).max(axis=0)
        gains = np.minimum(shares.clip(1e-12) ** -strength, _MOST_GAIN)
        for name in group:
            maps[name].low, maps[name].high = maps[name].low * gains, maps[name].high * gains
            if writer := graph.convolutions.get(name):
                writer.weights = (writer.weights.T * gains).T
                writer.bias = writer.bias * gains
        for consumer in filter(None, consumers):
            by_input = gains.reshape(-1, *[1] * (consumer.weights.ndim - 2))
            consumer.weights = consumer.weights / by_input
            consumer.samples = [samples * by_input for samples in consumer.samples]


def round_weights(weights: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Whole weights [output, tap] whose products with samples[sample, tap] stay near the true ones.

    The taps are rounded in turn, and those that follow make up for each one's error.
    """
    from scipy import linalg

    centred = samples - samples.mean(axis=0)
    covariance = (centred.T @ centred).astype(np.float64)
    order = np.argsort(-covariance.diagonal())
    damping = _DAMPING * covariance.diagonal().mean() + 1e-12
    covariance = covariance[order][:, order] + damping * np.eye(len(order))
    # The inverse of this upper factor is the Cholesky factor of the inverse, which GPTQ uses.
    factor = linalg.cholesky(covariance[::-1, ::-1], lower=True)[::-1, ::-1]
    shares = np.ascontiguousarray((factor / factor.diagonal()).T)
    wanted = weights.T[order].astype(np.float64)
    errors, rounded = np.zeros_like(wanted), np.empty_like(wanted)
    for tap, place in enumerate(order):
        made_up = wanted[tap] + shares[tap, :tap] @ errors[:tap]
        rounded[place] = np.rint(made_up).clip(-MAX_WEIGHT, MAX_WEIGHT)
        errors[tap] = wanted[tap] - rounded[place]
    return rounded.T


@dataclass(frozen=True)
class _Bytes:
    """A map in the new graph, with channels last. Its values are `scale` × (byte − `zero`)."""

    name: str
    scale: float
    zero: int


class _Writer:
    """Writes the new graph, node by node. A map is converted where its reader needs that.

    ONNX's operators take channels first. onnxruntime computes them with channels last, and cancels
    the transposes that stand around them here.
    """

    def __init__(self, graph: _Graph, maps: dict[str, _Map], multiple: int) -> None:
        self.graph, self.maps, self.multiple = graph, maps, multiple
        self.nodes: list[NodeProto] = []
        self.constants = dict(graph.constants)
        self.bytes: dict[str, _Bytes] = {}
        self.dequantised: set[str] = set()

    def write(self, node: NodeProto) -> None:
        out, settings = node.output[0], _settings(node)
        if out not in self.graph.in_bytes:
            for name in node.input:
                self._dequantise(name)
            self.nodes.append(node)
            return
        given = [self._as_bytes(name) for name in self.graph.maps_of(node)]
        first, result, axes = given[0], self._range_of(out), self.maps[out].axes
        inputs: tuple[str, ...]
        if node.op_type == "Conv":
            name = self._convolve(self.graph.convolutions[out], first, result)
        elif node.op_type == "Add":
            inputs = (*self._triple(first), *self._triple(given[1]), *self._triple(result)[1:])
            name = self._add("QLinearAdd", *inputs, domain=_EXTENSIONS)
        elif node.op_type == "Concat":
            inputs = (*self._triple(result)[1:], *(n for one in given for n in self._triple(one)))
            axis = _to_first(axes)[settings["axis"]]
            name = self._add("QLinearConcat", *inputs, domain=_EXTENSIONS, axis=axis)
        elif node.op_type == "Relu":
            result, name = first, first.name
            if first.zero:
                name = self._add("Max", name, self._constant(np.uint8(first.zero)))
        elif node.op_type == "MaxPool":
            result, name = first, self._channels_first("MaxPool", axes, first.name, **settings)
        else:
            result, name = first, self._upsample(first.name, self.graph.repeats(node) or [])
        self.bytes[out] = _Bytes(name, result.scale, result.zero)

    def finish(self, model: ModelProto) -> bytes:
        self._dequantise("logits")
        used = {name for node in self.nodes for name in node.input}
        constants = [from_array(v, name) for name, v in self.constants.items() if name in used]
        graph = model.graph
        del graph.node[:], graph.initializer[:], graph.value_info[:]
        graph.node.extend(self.nodes)
        graph.initializer.extend(constants)
        model.opset_import.append(make_opsetid(_EXTENSIONS, 1))
        return model.SerializeToString()

    def _convolve(self, convolution: _Convolution, given: _Bytes, result: _Bytes) -> str:
        dither = self._dither(convolution.node.output[0]).ravel()
        weights, scales, bias = convolution.rounded(given.scale, dither)
        name, settings = given.name, convolution.settings
        read, written = self._columns_to_join(convolution)
        if written > 1:
            weights, settings = join_columns(weights, settings, read, written)
            scales, bias = np.tile(scales, written), np.tile(bias, written)
            name = self._with_channels(name, weights.shape[1], weights.ndim)
        volume = None
        if weights.ndim == 5 and convolution.is_dense:  # which is many times slower than in 2D
            volume = self._with_neighbours(name, given.zero, weights.shape[2], settings)
            name = self._reshape(volume, self._constant([-1]), self._add("Shape", volume, start=2))
            weights = weights.swapaxes(1, 2).reshape(len(weights), -1, *weights.shape[3:])
            pads = [*settings["pads"][1:3], *settings["pads"][4:]]
            settings = {"strides": settings["strides"][1:], "pads": pads}
        name = self._channels_first(
            "QLinearConv",
            weights.ndim,
            name,
            *self._triple(given)[1:],
            *map(self._constant, (weights, scales, np.int8(0))),
            *self._triple(result)[1:],
            self._constant(bias),
            **settings,
        )
        if volume:
            sizes = self._add("Shape", volume, end=2), self._add("Shape", name, start=1)
            name = self._reshape(name, *sizes)
        if written > 1:
            name = self._with_channels(name, len(convolution.weights), convolution.weights.ndim)
        return name

    def _columns_to_join(self, convolution: _Convolution) -> tuple[int, int]:
        """How many neighbouring columns to treat as one, of the input and of the output.

        onnxruntime is several times slower than its best on maps with few channels. With channels
        last, such a map is also a narrower one with more channels.
        """
        outputs, inputs = convolution.weights.shape[:2]
        stride = convolution.settings["strides"][-1]
        read = _FAST_INPUTS if inputs % _FAST_INPUTS else 1
        written = max(read // stride, 4 if outputs < 16 else 2 if outputs < 32 else 1)
        before = self.maps[convolution.node.input[0]].strides
        after = self.maps[convolution.node.output[0]].strides
        regular = len(before) == 1 and after == {min(before) * stride} and min(before) % 1 == 0
        fits = self.multiple % (min(after) * written) == 0 and written * stride % read == 0
        return (read, written) if convolution.is_dense and regular and fits else (1, 1)

    def _with_channels(self, name: str, channels: int, axes: int) -> str:
        """The same bytes, as a map of another width with so many channels."""
        return self._add("Reshape", name, self._constant([*[0] * (axes - 2), -1, channels]))

    def _with_neighbours(self, name: str, zero: int, taps: int, settings: dict[str, Any]) -> str:
        """A volume in which each slice has as channels all the slices that a filter reads there."""
        stride, before, after = settings["strides"][0], settings["pads"][0], settings["pads"][3]
        if before or after:
            pads = self._constant([0, before, 0, 0, 0, 0, after, 0, 0, 0])
            name = self._add("Pad", name, pads, self._constant(np.uint8(zero)))
        if taps == stride == 1:
            return name
        bounds = [(tap, tap + 1 - taps or 2**31, 1, stride) for tap in range(taps)]
        parts = [self._add("Slice", name, *(self._constant([n]) for n in each)) for each in bounds]
        return self._add("Concat", *parts, axis=4)

    def _upsample(self, name: str, repeats: Sequence[int]) -> str:
        """Repeat pixels, rows and slices by joining copies. onnxruntime's Resize copies bytes."""
        shape = self._add("Mul", self._add("Shape", name), self._constant([1, *repeats, 1]))
        for axis, count in reversed(list(enumerate(repeats, start=2))):
            name = self._add("Concat", *[name] * count, axis=axis)
        return self._add("Reshape", name, shape)

    def _reshape(self, name: str, *sizes: str) -> str:
        return self._add("Reshape", name, self._add("Concat", *sizes, axis=0))

    def _channels_first(
        self, kind: str, axes: int, name: str, *inputs: str, **settings: Any
    ) -> str:
        """Apply an operator that takes channels first."""
        name = self._add("Transpose", name, perm=_to_first(axes))
        name = self._add(kind, name, *inputs, **settings)
        return self._add("Transpose", name, perm=_to_last(axes))

    def _range_of(self, name: str) -> _Bytes:
        low, high = float(self.maps[name].low.min()), float(self.maps[name].high.max())
        scale = float(np.float32((high - low) / 255)) or 1.0
        return _Bytes("", scale, round(-low / scale))

    def _as_bytes(self, name: str) -> _Bytes:
        if name not in self.bytes:
            wanted = self._range_of(name)
            rounded = self._add("QuantizeLinear", name, *self._triple(wanted)[1:])
            turned = self._add("Transpose", rounded, perm=_to_last(self.maps[name].axes))
            self.bytes[name] = replace(wanted, name=turned)
        return self.bytes[name]

    def _dequantise(self, name: str) -> None:
        if name in self.graph.in_bytes and name not in self.dequantised:
            self.dequantised.add(name)
            own, *rule = self._triple(self.bytes[name])
            turned = self._add("Transpose", own, perm=_to_first(self.maps[name].axes))
            floats = self._add("DequantizeLinear", turned, *rule)
            if (dither := self._dither(name)).any():
                self._add("Sub", floats, self._constant(dither))
            self.nodes[-1].output[0] = name

    def _dither(self, name: str) -> np.ndarray:
        """What is added to each channel of a map before it is rounded, and taken off afterwards.

        Rounded logits would often tie, and each tie would go to the first class. So the classes
        are rounded on staggered grids.
        """
        is_last = name == next(reversed(self.graph.in_bytes)) and name in self.graph.convolutions
        channels = len(self.maps[name].high) if is_last else 1
        shares = np.arange(channels, dtype=np.float32) / channels
        return (shares * self._range_of(name).scale).reshape(-1, *[1] * (self.maps[name].axes - 2))

    def _triple(self, map: _Bytes) -> tuple[str, str, str]:
        return map.name, self._constant(np.float32(map.scale)), self._constant(np.uint8(map.zero))

    def _constant(self, values: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(values)
        return name

    def _add(self, kind: str, *inputs: str, **settings: Any) -> str:
        self.nodes.append(make_node(kind, inputs, [f"b{len(self.nodes)}"], **settings))
        return self.nodes[-1].output[0]


def _to_first(axes: int) -> list[int]:
    return [0, axes - 1, *range(1, axes - 1)]


def _to_last(axes: int) -> list[int]:
    return [0, *range(2, axes), 1]


def join_columns(
    weights: np.ndarray, settings: dict[str, Any], read: int, written: int
) -> tuple[np.ndarray, dict[str, Any]]:
    """The same convolution, for maps in which neighbouring columns are joined as more channels.

    A column of its input holds `read` of the old columns, and one of its output `written`.
    """
    outputs, inputs, *other, taps = weights.shape
    stride, pads = settings["strides"][-1], list(settings["pads"])
    left = pads[len(other)]
    new_left, new_stride = -(-left // read), written * stride // read
    new_taps = new_left + ((written - 1) * stride + taps - 1 - left) // read + 1
    spread = np.zeros((written, outputs, inputs, *other, new_taps * read), weights.dtype)
    for column in range(written):
        first = new_left * read + column * stride - left
        spread[column, ..., first : first + taps] = weights
    spread = spread.reshape(written * outputs, inputs, *other, new_taps, read)
    joined = np.moveaxis(spread, -1, 1).reshape(written * outputs, read * inputs, *other, new_taps)
    pads[len(other)], pads[-1] = new_left, max(0, new_taps - new_left - new_stride)
    return joined, settings | {"strides": [*settings["strides"][:-1], new_stride], "pads": pads}


def _settings(node: NodeProto) -> dict[str, Any]:
    return {each.name: get_attribute_value(each) for each in node.attribute}


def _number_names(graph: GraphProto) -> None:
    """Replace the names of nodes and tensors by numbers, since a user's could be anything."""
    names = {"": "", "images": "images", "logits": "logits"}

    def number(name: str) -> str:
        return names.setdefault(name, f"t{len(names)}")

    for node in graph.node:
        if any(each.HasField("g") for each in node.attribute):
            raise LaminaError("its network has branches or loops")
        node.name = ""
        node.input[:], node.output[:] = [*map(number, node.input)], [*map(number, node.output)]
    for entry in (*graph.initializer, *graph.value_info):
        entry.name = number(entry.name)
        del entry.metadata_props[:]
    for part in (graph, *graph.input, *graph.output):
        del part.metadata_props[:]
