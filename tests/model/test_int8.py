"""The 8-bit graph against the float32 one that it was made from."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array, to_array
from scipy import ndimage

from lamina.model.int8 import join_columns, round_weights, to_int8
from lamina.model.onnx import OnnxEngine

NEAREST = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}


def u_shape(axes, gains=1.0):
    """A graph with every step that runs on bytes, and one that does not."""
    random, nodes, constants = np.random.default_rng(0), [], []

    def add(kind, *inputs, **settings):
        nodes.append(make_node(kind, inputs, [f"map{len(nodes)}"], **settings))
        return nodes[-1].output[0]

    def constant(values):
        constants.append(from_array(np.asarray(values, np.float32), f"constant{len(constants)}"))
        return constants[-1].name

    def convolve(maps, given, made, taps=3, stride=1, group=1, before=1.0, after=1.0):
        weights = random.normal(size=(made, given // group, *[taps] * axes))
        weights /= np.sqrt(weights[0].size)
        weights = (weights.T * after * np.reshape(before, (-1, 1))).T
        settings = {"pads": [taps // 2] * 2 * axes, "strides": [stride] * axes, "group": group}
        bias = random.normal(0, 0.2, made) * after
        return add("Conv", maps, constant(weights), constant(bias), **settings)

    stem = add("Relu", convolve("images", 1, 8, after=gains))
    fine = convolve(stem, 8, 8, before=1 / gains)
    pooled = add("MaxPool", add("Relu", fine), kernel_shape=[2] * axes, strides=[2] * axes)
    strided = convolve("images", 1, 8, taps=5, stride=2)
    coarse = add("Relu", add("Add", convolve(pooled, 8, 8), strided))
    coarse = add("Tanh", convolve(coarse, 8, 8, group=8))
    raised = add("Resize", convolve(coarse, 8, 8, 1), "", constant([1, 1, *[2] * axes]), **NEAREST)
    convolve(add("Concat", raised, fine, axis=1), 16, 3)
    nodes[-1].output[0] = "logits"
    ends = ([make_tensor_value_info(name, 1, [None] * (axes + 2))] for name in ("images", "logits"))
    graph = make_graph(nodes, "u", *ends, constants)
    return make_model(graph, opset_imports=[make_opsetid("", 20)], ir_version=10)


def pictures(count, *size):
    noise = np.random.default_rng(count).normal(size=(count, 1, *size))
    smooth = ndimage.gaussian_filter(noise, (0, 0, *[1] * len(size)))
    return (smooth / smooth.std()).astype(np.float32)


def error_of(source, size, **settings):
    """Against float32, on other images of another size, as a share of the logits' spread."""
    graph = to_int8(source, pictures(24, *[16] * len(size))[:, None], **settings)
    exact, found = (
        OnnxEngine(each, Path("graph"))(pictures(2, *size))
        for each in (source.SerializeToString(), graph)
    )
    return np.sqrt(np.mean((found - exact) ** 2)) / exact.std()


@pytest.mark.parametrize(
    ("size", "multiple"), [((24, 40), 8), ((22, 18), 2), ((6, 10, 24), 8), ((4, 6, 10), 2)]
)
def test_the_logits_are_those_of_float32(size, multiple):
    assert error_of(u_shape(len(size)), size, multiple=multiple) < 0.04


def test_weak_channels_are_not_lost_beside_strong_ones():
    uneven = u_shape(2, gains=np.geomspace(1, 50, 8))
    assert error_of(uneven, (24, 40)) < 0.04 < error_of(uneven, (24, 40), equalisation=0) / 2


@pytest.mark.parametrize("axes", [2, 3])
def test_no_two_products_can_saturate_16_bits_as_avx2_adds_them(axes):
    graph = onnx.load_from_string(to_int8(u_shape(axes), [pictures(1, *[16] * axes)], 8)).graph
    constants = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    convolutions = [node for node in graph.node if "Conv" in node.op_type]
    assert [node.op_type for node in convolutions] == ["QLinearConv"] * 7
    for node in convolutions:
        weights, zero = constants[node.input[3]], constants[node.input[5]]
        assert zero == 0 and 0 < 2 * 255 * np.abs(weights.astype(int)).max() < 2**15


def test_logits_never_tie():
    graph = to_int8(u_shape(2), pictures(8, 16, 16)[:, None])
    logits = np.sort(OnnxEngine(graph, Path("graph"))(pictures(2, 64, 64)), axis=1)
    assert (logits[:, -1] > logits[:, -2]).all()


def test_rounding_that_passes_errors_on_beats_plain_rounding():
    random = np.random.default_rng(0)
    samples = ndimage.gaussian_filter1d(random.normal(size=(1000, 36)), 2, axis=1)
    weights = random.uniform(-60, 60, (16, 36))
    whole = round_weights(weights, samples[:500])
    ours, plain = (((w - weights) @ samples[500:].T).std() for w in (whole, np.rint(weights)))
    assert np.array_equal(whole, np.rint(whole)) and ours < 0.6 * plain


@pytest.mark.parametrize(
    ("taps", "stride", "read", "written"), [(3, 1, 4, 4), (7, 2, 4, 2), (3, 1, 1, 2), (1, 1, 1, 4)]
)
def test_joined_columns_give_the_same_convolution(taps, stride, read, written):
    def joined(maps, count):
        return (
            maps.movedim(1, -1).reshape(1, maps.shape[2], -1, count * maps.shape[1]).movedim(-1, 1)
        )

    images, weights = torch.randn(1, 3, 6, 16), torch.randn(5, 3, taps, taps)
    settings = {"strides": [stride] * 2, "pads": [taps // 2] * 4}
    wide, changed = join_columns(weights.numpy(), settings, read, written)
    top, left, bottom, right = changed["pads"]
    padded = torch.nn.functional.pad(joined(images, read), (left, right, top, bottom))
    found = torch.conv2d(padded, torch.from_numpy(wide), stride=changed["strides"])
    expected = torch.conv2d(images, weights, stride=stride, padding=taps // 2)
    torch.testing.assert_close(found, joined(expected, written), atol=1e-4, rtol=0)
