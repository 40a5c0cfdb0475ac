"""A model's 8-bit network: its rate against the machine's peak, and its masks against float32's.

The peak is the better of onnxruntime's large 8-bit matrix product and wide convolution, on the same
one thread. With --avx2, the network also runs under valgrind, whose processor has AVX2 and no VNNI.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

from benchmarks.harness import count_flops
from lamina import evaluate, load_model, measure, predict
from lamina.cli.terminal import table
from lamina.datasets import assign_splits, open_dataset
from lamina.model.arrays import pad_to
from lamina.model.inference import tile_size
from lamina.model.onnx import OnnxEngine
from lamina.runtime.machine import keep_freed_memory

RUN_GRAPH = """
import sys, numpy, onnxruntime
onnxruntime.disable_telemetry_events()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
numpy.save(sys.argv[2], session.run(None, {"images": numpy.load(sys.argv[2])})[0])
"""


def least_seconds(engine: OnnxEngine, images: np.ndarray) -> float:
    times = []
    for _ in range(20):
        start = time.process_time()
        engine(images)
        times.append(time.process_time() - start)
    return min(times)


def one_step(kind: str, weights: np.ndarray) -> OnnxEngine:
    """A graph of one 8-bit operator."""
    values = {"w": weights, "scale": np.float32(1), "u": np.uint8(0), "s": np.int8(0)}
    node = make_node(kind, ["images", "scale", "u", "w", "scale", "s", "scale", "u"], ["out"])
    ends = ([make_tensor_value_info(name, 2, [None] * weights.ndim)] for name in ("images", "out"))
    graph = make_graph([node], kind, *ends, [from_array(v, name) for name, v in values.items()])
    model = make_model(graph, opset_imports=[make_opsetid("", 20)], ir_version=10)
    return OnnxEngine(model.SerializeToString(), Path(kind), threads=1)


def peak_rate() -> float:
    """Operations a second, with a multiplication and an addition as two."""
    product = one_step("QLinearMatMul", np.ones((1024, 1024), np.int8))
    convolution = one_step("QLinearConv", np.ones((256, 256, 3, 3), np.int8))
    return 2 * max(
        1024**3 / least_seconds(product, np.ones((1024, 1024), np.uint8)),
        256**2 * 9 * 48**2 / least_seconds(convolution, np.ones((1, 256, 50, 50), np.uint8)),
    )


def under_valgrind(graph: bytes, images: np.ndarray) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "graph.onnx"), Path(scratch, "maps.npy")
        files[0].write_bytes(graph)
        np.save(files[1], images)
        command = ["valgrind", "-q", "--tool=none", sys.executable, "-c", RUN_GRAPH, *files]
        subprocess.run(command, check=True)
        return np.load(files[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a data set, whose validation cases are used")
    parser.add_argument("--avx2", action="store_true")
    flags = parser.parse_args()
    keep_freed_memory()
    models = {name: load_model(flags.model, "cpu", name) for name in ("float32", "int8")}
    dataset = assign_splits(open_dataset(flags.data))
    cases = [case for case in dataset.cases if case.split == "valid"]

    info, engine = models["int8"].info, models["int8"].on_threads(1).members[0].engine
    stack = next(info.preprocessing.prepare(dataset.read_scan(cases[0])))
    rows, columns = tile = tile_size(stack.size, info.decoding)
    images = stack.slab(slice(stack.depth // 2, stack.depth // 2 + 1), None)
    images = pad_to(images[..., :rows, :columns], tile)
    if info.decoding.slab > 1:
        images = images[:, :, None].repeat(2 * info.decoding.multiple[0], axis=2)
    flops = count_flops(lambda: models["int8"].module(torch.from_numpy(images)))
    seconds, peak = least_seconds(engine, images), peak_rate()
    print(
        f"{images.shape} takes {1000 * seconds:.1f} ms: {flops / seconds / 1e9:.0f} billion "
        f"operations a second, {flops / seconds / peak:.0%} of the peak of {peak / 1e9:.0f}."
    )
    if flags.avx2:
        here, there = engine(images), under_valgrind(engine.graph, images)
        print(
            f"With only AVX2, {np.mean(here != there):.3%} of the logits differ, by at most "
            f"{np.abs(here - there).max():.3g}."
        )

    rows, first = [], None
    for name, model in models.items():
        with tempfile.TemporaryDirectory() as out:
            masks = predict(model, dataset, out, split="valid")
            mean = evaluate(masks, flags.data).mean["dice"]
            hearts = measure(masks).heart
        fractions = [
            (h.lv_ejection_fraction_percent, h.rv_ejection_fraction_percent) for h in hearts
        ]
        fractions = np.array(fractions, float).reshape(-1, 2)
        first = fractions if first is None else first
        moved = np.nanmax(np.abs(fractions - first), axis=0) if len(hearts) else ()
        count = np.isfinite(fractions).all(axis=1).sum()
        rows.append((name, f"{mean:.4f}", count, *(f"{points:.2f}" for points in moved)))
    table(["", "Dice", "Hearts", "Largest change in LVEF", "In RVEF"], rows)


if __name__ == "__main__":
    main()
