"""Giving a model an 8-bit copy of its network, which onnxruntime runs on any CPU.

The copy is calibrated on a few training scans, and kept only if it scores as well as the float32
network on the validation scans. `lamina.model.int8` makes it, in up to three ways.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil, gcd, inf, prod
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.labels import standard_name
from lamina.core.scan import Scan
from lamina.datasets import Case, Dataset, assign_splits, open_dataset
from lamina.model.arrays import pad_to
from lamina.model.file import read_info, read_model, read_weights, write_model
from lamina.model.inference import Member, tile_size
from lamina.model.info import Decoding, ModelInfo, Quantisation
from lamina.model.int8 import to_int8
from lamina.model.locating import is_shipped, locate
from lamina.model.onnx import OnnxEngine, to_graph
from lamina.model.predictor import Model, load_model
from lamina.model.preprocessing import Stack
from lamina.networks import NetworkChoice
from lamina.scoring.overlap import Confusion, count_overlap

MOST_MEAN_LOSS = 0.002  # of Dice, over the validation scans
MOST_SCAN_LOSS = 0.02  # of any one scan's Dice, as for the steps of decoding
MOST_EJECTION_CHANGE = 1.0  # points
EQUALISATIONS = (0.75, 0.5, 0.9)  # for `to_int8`, in the order in which they are tried
_HOPELESS_LOSS = 0.01  # no other equalisation makes up for so much
_CALIBRATION_SCANS = 32
_CALIBRATION_IMAGES, _CALIBRATION_PIXELS = 96, 2**23  # in all; whichever is reached first
_IMAGE_PIXELS = 2**19  # in one image, all of whose maps are held at once
_MOST_SLICES = 12  # of one scan


def quantise(
    model: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    network: NetworkChoice | None = None,
) -> Quantisation:
    """Add an 8-bit network to a model, as `lamina quantise` does. If it fails, nothing is written.

    Args:
        model: A model file, a run folder or a shipped model's name.
        data: A data set. Its training scans calibrate, and its validation scans check the result.
        out: The file to write. By default the model's own is replaced.
        network: Your own network's class, or its name as "module:Class", if the model has one.
    """
    if is_shipped(model) and out is None:
        raise LaminaError(f"{model} comes with Lamina, and is not changed. Give `out=` a file.")
    if out and Path(out).suffix != ".safetensors":
        raise LaminaError(f"{out} does not end in .safetensors. Give `out=` a name that does.")
    file, dataset = locate(model), assign_splits(open_dataset(Path(data)))
    training = [case for case in dataset.cases if case.split == "train"]
    validation = [case for case in dataset.cases if case.split == "valid" and case.label]
    outcome, graph = try_int8(file, dataset, training, validation, network)
    if outcome.kept:
        store_int8(file, outcome, graph, Path(out or file))
    return outcome


def try_int8(
    model: Path,
    dataset: Dataset,
    training: Sequence[Case],
    validation: Sequence[Case],
    network: NetworkChoice | None = None,
    deadline: float = inf,
) -> tuple[Quantisation, bytes | None]:
    """How an 8-bit copy of the model fares, and its graph if that is to be kept.

    The first copy that passes, and moves no ejection fraction far, is taken. Otherwise the best
    one is. At the `time.monotonic()` of `deadline`, no more are tried.
    """
    info, module = read_model(model, network)
    lean = info.in_int8(info.decoding.multiple[2] if module.input_size else module.multiple)
    widths = gcd(lean.decoding.multiple[2], lean.decoding.tile[1])
    sample = training[:: max(1, len(training) // _CALIBRATION_SCANS)]
    tried: list[tuple[Quantisation, bytes | None]] = []
    try:
        with warnings.catch_warnings(action="ignore"):  # training has given those about the scans
            if not validation:
                raise LaminaError("there is no validation scan to check it on")
            plain = load_model(model, precision="float32", network=network)
            before = _Scores.of(plain, dataset, _in_time(validation, deadline))
            before.check(info)
            scans = map(dataset.read_scan, _in_time(sample, deadline))
            images, source = list(_calibration_images(lean, scans)), to_graph(lean, module)[0]
            for equalisation in _in_time(EQUALISATIONS, deadline):
                graph = to_int8(source, images, widths, equalisation)
                fast = Model((Member(lean, OnnxEngine(graph, model)),), None)
                after = _Scores.of(fast, dataset, _in_time(validation, deadline))
                outcome = _judge(before, after, lean.decoding.multiple[2])
                tried.append((outcome, graph if outcome.kept else None))
                is_good = outcome.kept and (outcome.ejection_change or 0) <= MOST_EJECTION_CHANGE
                if is_good or (outcome.dice_loss or 0) > _HOPELESS_LOSS:
                    break
    except LaminaError as error:
        tried.append((Quantisation(kept=False, reason=str(error).rstrip(".")), None))
    except Exception as error:  # a user's network can be any graph, and its run must not be lost
        reason = f"its graph cannot be rewritten ({error!r:.200})"
        tried.append((Quantisation(kept=False, reason=reason), None))
    passed = [each for each in tried if each[0].kept]
    return min(passed, key=lambda each: each[0].ejection_change or 0, default=tried[0])


def store_int8(model: Path, outcome: Quantisation, graph: bytes | None, out: Path) -> None:
    """Write the model to `out`, with what `try_int8` gave."""
    info = read_info(model).model_copy(update={"quantisation": outcome})
    write_model(out, info, read_weights(model), graph)


def _in_time(items: Iterable[Any], deadline: float) -> Iterator[Any]:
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


@dataclass(frozen=True)
class _Scores:
    """A model's results on the validation scans.

    Attributes:
        dice: By scan and structure; NaN where neither mask has it, or it was not drawn.
        held: Whether the scan truly holds the structure.
        ejection: In percent, for each ventricle of each patient who has several frames.
    """

    dice: np.ndarray
    held: np.ndarray
    ejection: np.ndarray

    @classmethod
    def of(cls, model: Model, dataset: Dataset, cases: Iterable[Case]) -> "_Scores":
        info, dice, held = model.info, [], []
        structures = {
            label: [info.values[n] for n in classes] for label, classes in info.structures.items()
        }
        names = {label: standard_name(info.description.name_of(label)) for label in structures}
        volumes: dict[object, list[int]] = defaultdict(list)
        for case in cases:
            scan, truth = dataset.read(case)
            mask = model.predict(scan)
            pairs = count_overlap(mask.slices, truth.slices).pairs
            for predicted, true in list(pairs):
                if true not in info.values:  # unlabelled
                    del pairs[predicted, true]
            counts = [Confusion(pairs, {}).counts_of(own, own) for own in structures.values()]
            drawn = [label not in truth.undrawn for label in structures]
            dice.append([c.dice if known else None for c, known in zip(counts, drawn, strict=True)])
            held.append([c.true > 0 and known for c, known in zip(counts, drawn, strict=True)])
            for label, values in structures.items():
                if names[label] in ("left ventricle", "right ventricle"):
                    frames = np.isin(mask.voxels, values).sum(axis=(0, 1, 2))
                    volumes[case.patient, scan.geometry.shape, label] += np.ravel(frames).tolist()
        ejection = [100 - 100 * min(v) / max(1, *v) for v in volumes.values() if len(v) > 1]
        return cls(np.array(dice, float), np.array(held), np.array(ejection))

    @property
    def mean(self) -> float:
        return float(np.nanmean(np.nanmean(self.dice, axis=0)))

    def check(self, info: ModelInfo) -> None:
        """Refuse scans on which 8 bits could lose nothing, since float32 fails on them too."""
        if not self.held.any():
            raise LaminaError("the validation scans hold none of its structures")
        if info.validation and self.mean < info.validation.dice / 2:
            raise LaminaError(
                f"it scores a Dice of {self.mean:.2f} on these validation scans, against "
                f"{info.validation.dice:.2f} on its own, so they are not its kind or not its labels"
            )


def _judge(before: _Scores, after: _Scores, multiple: int) -> Quantisation:
    """A scan's own Dice is the mean over the structures that it truly holds."""
    losses = np.where(before.held, before.dice - after.dice, 0).sum(axis=1)
    worst = float((losses / before.held.sum(axis=1).clip(1)).max())
    loss, changes, reason = before.mean - after.mean, np.abs(before.ejection - after.ejection), ""
    if not loss < MOST_MEAN_LOSS:
        reason = f"it would lose {loss:.4f} of Dice, and the limit is {MOST_MEAN_LOSS}"
    elif worst > MOST_SCAN_LOSS:
        reason = f"one scan would lose {worst:.3f} of Dice, and the limit is {MOST_SCAN_LOSS}"
    return Quantisation(
        kept=not reason,
        cases=len(before.dice),
        dice_loss=loss,
        worst_loss=worst,
        ejection_change=float(changes.max()) if len(changes) else None,
        reason=reason,
        multiple=multiple,
    )
