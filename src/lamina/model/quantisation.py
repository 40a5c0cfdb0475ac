"""Giving a model an 8-bit copy of its network, which onnxruntime runs on any CPU.

The copy is calibrated on a few training scans, and kept only if it scores as well as the float32
network on the validation scans. `lamina.model.int8` makes it.
"""

import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from math import ceil, gcd, inf, prod
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap, Scan
from lamina.datasets import assign_splits, open_dataset
from lamina.model.arrays import pad_to
from lamina.model.file import read_model, read_weights, write_model
from lamina.model.inference import Member, tile_size
from lamina.model.info import Decoding, ModelInfo, Quantisation
from lamina.model.int8 import to_int8
from lamina.model.locating import is_shipped, locate
from lamina.model.onnx import OnnxEngine, to_graph
from lamina.model.predictor import Model, load_model
from lamina.model.preprocessing import Stack
from lamina.networks import NetworkChoice
from lamina.scoring.overlap import count_overlap

Item = TypeVar("Item")

MOST_MEAN_LOSS = 0.002  # of Dice, over the validation scans
MOST_SCAN_LOSS = 0.01  # of any one scan's Dice
CALIBRATION_SCANS = 32
_CALIBRATION_IMAGES, _CALIBRATION_PIXELS = 96, 2**23  # in all; whichever is reached first
_IMAGE_PIXELS = 2**19  # in one image, all of whose maps are held at once
_MOST_SLICES = 12  # of one scan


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
            pairs = _in_time(validation, until)
            if (first := next(pairs, None)) is None:
                raise LaminaError("there is no validation scan to check it on")
            lean = info.in_int8(info.decoding.multiple[2] if module.input_size else module.multiple)
            inputs = _in_time(_calibration_images(lean, calibration), until)
            widths = gcd(lean.decoding.multiple[2], lean.decoding.tile[1])
            graph = to_int8(to_graph(lean, module)[0], inputs, widths)
            fast = Model((Member(lean, OnnxEngine(graph, model)),), None)
            plain = load_model(model, precision="float32", network=network)
            outcome = _compare(plain, fast, chain([first], pairs))
            outcome = outcome.model_copy(update={"multiple": lean.decoding.multiple[2]})
    except LaminaError as error:
        outcome = Quantisation(kept=False, reason=str(error).rstrip("."))
    except Exception as error:  # a user's network can be any graph, and its run must not be lost
        outcome = Quantisation(kept=False, reason=f"its graph cannot be rewritten ({error!r:.200})")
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


def _in_time(items: Iterable[Item], deadline: float) -> Iterator[Item]:
    for item in items:
        if monotonic() > deadline:
            raise LaminaError("there was no time to check it, which `lamina quantise` can do later")
        yield item


def _calibration_images(info: ModelInfo, scans: Iterable[Scan]) -> Iterator[np.ndarray]:
    """Batches of one, as the network gets them, from as many of `scans` as it takes."""
    random, count, pixels = np.random.default_rng(0), 0, 0
    for scan in scans:
        for images in _tiles_of(next(info.preprocessing.prepare(scan)), info.decoding, random):
            yield images
            count, pixels = count + 1, pixels + prod(images.shape[2:])
        if count >= _CALIBRATION_IMAGES or pixels >= _CALIBRATION_PIXELS:
            return


def _tiles_of(stack: Stack, decoding: Decoding, random: np.random.Generator) -> Iterator[Any]:
    """One tile from each of a few slices or slabs, evenly spread over the scan."""
    steps = decoding.multiple
    shape = [min(decoding.slab, steps[0] * ceil(stack.depth / steps[0]))]
    shape += tile_size(stack.size, decoding)
    while prod(shape) > _IMAGE_PIXELS and not decoding.exact_tile:
        longest = int(np.argmax(shape))
        shape[longest] -= steps[longest]
    thickness, *tile = shape
    room = max(1, stack.depth - thickness + 1)
    count = min(_MOST_SLICES, max(1, stack.depth // (3 if thickness == 1 else thickness)))
    for first in ((np.arange(count) + random.random()) * room / count).astype(int):
        top, left = random.integers(np.subtract(stack.size, tile).clip(0) + 1)
        box = slice(top, top + tile[0]), slice(left, left + tile[1])
        images = stack.slab(slice(first, min(stack.depth, first + thickness)), None, box)
        if decoding.slab > 1:
            images = pad_to(images.swapaxes(0, 1)[None], shape)
        yield pad_to(images, tile)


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
