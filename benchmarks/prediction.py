"""A scan to a mask: the published way, or MONAI's sliding window for the U-Net, against Lamina."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Bench, count_flops
from benchmarks.models import as_scan, blobs, write_untrained
from benchmarks.published import published_network, published_predict
from lamina import load_model
from lamina.model.file import read_model
from lamina.model.onnx import export
from lamina.networks.base import Network
from lamina.runtime.machine import keep_freed_memory

# The volume's slices, rows and columns; the side that slices are resized to; network options.
WORK = {
    "merit-cascaded": ((148, 512, 512), 256, {}),
    "lightreseg": ((16, 496, 512), None, {}),
    "unet": ((16, 512, 512), None, {"widths": (16, 32, 64, 96, 160)}),
}


def sliding_window(network: Network, volume: np.ndarray) -> np.ndarray:
    from monai.inferers import sliding_window_inference

    device = next(network.parameters()).device
    with torch.no_grad():
        masks = [
            sliding_window_inference(
                torch.from_numpy(image)[None, None].to(device),
                (256, 256),
                4,
                lambda tiles: network(tiles)[-1],
                mode="gaussian",
            ).argmax(1)
            for image in volume
        ]
    return torch.cat(masks).cpu().numpy()


def main() -> None:
    parser = Bench.parser(__doc__)
    parser.add_argument("network", choices=WORK)
    parser.add_argument("--slices", type=int)
    parser.add_argument("--precision", default="auto", help="Lamina's; the baseline's is float32")
    parser.add_argument("--onnx", action="store_true", help="also time an ONNX export")
    arguments = parser.parse_args()
    bench = Bench.from_arguments(arguments)
    keep_freed_memory()
    (slices, rows, columns), size, options = WORK[arguments.network]
    volume = blobs(arguments.slices or slices, rows, columns)

    with tempfile.TemporaryDirectory() as scratch:
        file = write_untrained(Path(scratch, "model"), arguments.network, 9, size, **options)
        plain = published_network(read_model(file)[1]).to(bench.device)
        models = {"lamina": load_model(file, arguments.device, arguments.precision)}
        if arguments.onnx:
            graph = Path(scratch, "model.onnx")
            export(file, graph)
            models["lamina, onnxruntime"] = load_model(graph, arguments.device)

    if arguments.network == "unet":
        ways = {"MONAI": partial(sliding_window, plain)}
    else:
        ways = {"published": partial(published_predict, plain, size=size)}
    (baseline,) = ways.values()
    for name, model in reversed(models.items()):
        ways[name] = lambda slices, model=model: model.predict(as_scan(slices)).slices
    flops = len(volume) * count_flops(lambda: published_predict(plain, volume[:1], size))
    rivals = {name: partial(way, volume) for name, way in ways.items()}
    bench.compare(f"{arguments.network}, {columns} × {rows} × {len(volume)}", rivals, flops)
    # An untrained network's classes nearly tie, so compare where no way resizes, pads or tiles.
    square = blobs(1, 256, 256)
    for name in models:
        same = np.mean(ways[name](square) == baseline(square))
        print(f"{name} agrees on {same:.3%} of the pixels of a 256 × 256 slice.")


if __name__ == "__main__":
    main()
