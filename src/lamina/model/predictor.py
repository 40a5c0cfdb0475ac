"""A trained model, or an ensemble of them: a scan in, a mask on the same grid out."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.core.scan import LabelMap, Scan
from lamina.core.structures import codes_of
from lamina.formats.objects import as_scan
from lamina.model.cropping import Crop
from lamina.model.engine import Engine, TorchEngine
from lamina.model.file import read_model
from lamina.model.inference import Inference, Member
from lamina.model.info import ModelInfo
from lamina.model.locating import locate_all
from lamina.model.review.reviewer import Review
from lamina.model.segmenter import Segmenter
from lamina.networks import fold_for_inference
from lamina.runtime.graphs import Graphs
from lamina.runtime.hardware import Hardware, Precision

Image = TypeVar("Image")

FAR_SPACING = 2.0  # times finer or coarser than the training scans
FEW_SLICES = 4


@dataclass(frozen=True)
class Prediction:
    """What `Model.segment` returns.

    Args:
        mask: The labels, on the scan's grid.
        review: The review `score`, from 0 to 1, and its `reasons`; None if not asked for.
        uncertainty: In each voxel, 100 × (1 − the probability of the likeliest label); None if
            not asked for.

    Example:
        >>> prediction = lamina.load_model("run").segment(lamina.read_scan("scan.nii.gz"))
        >>> 0 <= prediction.review.score <= 1
        True
    """

    mask: LabelMap
    review: Review | None
    uncertainty: Scan | None


@dataclass(frozen=True)
class Model:
    """A trained network, or an ensemble of them, ready to segment. `load_model` makes one.

    Args:
        members: The networks, whose logits are averaged. Labels, clean-up and the review score
            come from the first.
        hardware: The device and precision that they run in.

    Example:
        >>> model = lamina.load_model("run")
        >>> model.predict(lamina.read_scan("scan.nii.gz")).save("predicted.nii.gz")
    """

    members: tuple[Member, ...]
    hardware: Hardware

    @property
    def info(self) -> ModelInfo:
        """The model's labels, preprocessing, decoding and validation scores."""
        return self.members[0].info

    @overload
    def predict(
        self, scan: Scan | str | Path, *, spacing_mm: Sequence[float] | None = None
    ) -> LabelMap: ...

    @overload
    def predict(self, scan: Image, *, spacing_mm: Sequence[float] | None = None) -> Image: ...

    def predict(self, scan: Any, *, spacing_mm: Sequence[float] | None = None) -> Any:
        """The scan's mask, on its grid and in the label values of the training data.

        Args:
            scan: A path or a `Scan`, which give a `LabelMap`; or a nibabel image, a SimpleITK
                image or a NumPy array, which give one of their own kind. An array is
                [slice, row, column] or [row, column]. Each frame of a cine is segmented.
            spacing_mm: Across, down and optionally between slices, if the scan carries none.

        Example:
            >>> scan = lamina.read_scan("scan.nii.gz")
            >>> lamina.load_model("run").predict(scan).voxels.shape == scan.voxels.shape
            True
            >>> lamina.load_model("run").predict(scan.slices, spacing_mm=(4, 4, 10)).shape
            (4, 40, 48)
        """
        scan, answer = as_scan(scan, spacing_mm)
        return answer(self.segment(scan, review=False).mask)

    def segment(self, scan: Scan, review: bool = True, uncertainty: bool = False) -> Prediction:
        """The mask with its review score, which for a cine is that of the worst frame.

        Args:
            scan: As `read_scan` gives it.
            review: Whether to compute the review score.
            uncertainty: Whether to map each voxel's uncertainty too.

        Example:
            >>> scan = lamina.read_scan("scan.nii.gz")
            >>> prediction = lamina.load_model("run").segment(scan, uncertainty=True)
            >>> prediction.uncertainty.voxels.shape == scan.voxels.shape
            True
        """
        info = self.info
        cuts = {scan.geometry.cut_in(m.info.preprocessing.plane).slicing for m in self.members}
        if len(cuts) > 1:
            raise LaminaError(
                f"These models cut {scan.title} in different planes, so they cannot be an "
                "ensemble. Join models that were trained on the same data set."
            )
        for caution in self.cautions(scan):
            warn(f"{scan.title}: {caution}. Check its mask with care.")
        reviewer = info.reviewer if review else None
        masks, maps, reviews = [], [], []
        for segmenter in self._frames(scan, reviewer is not None, uncertainty):
            unflatten = segmenter.stack.unflatten
            if reviewer:
                reviews.append(reviewer.review(segmenter.evidence(), info.foreground_names))
            masks.append(info.to_values(unflatten(segmenter.cleaned(), info.background)))
            if segmenter.uncertainty is not None:
                maps.append(unflatten(segmenter.uncertainty, [0]))
        mask = LabelMap(
            info.preprocessing.restore(masks, scan.geometry),
            scan.geometry,
            scan.source,
            scan.laterality,
            names=info.description.labels | info.description.region_labels,
            colours=info.colours,
            overlaps=info.description.memberships,
            codes=codes_of(info.description, {}),
        )
        doubt = None
        if maps:
            voxels = info.preprocessing.restore(maps, scan.geometry)
            doubt = Scan(voxels, scan.geometry, scan.source)
        return Prediction(mask, max(reviews, key=lambda review: review.score, default=None), doubt)

    def cautions(self, scan: Scan) -> list[str]:
        """The ways in which the scan's header is far from the training data."""
        cautions = []
        trained = self.info.description.modality
        if scan.modality != trained and not {scan.modality, trained} & {None, "other"}:
            cautions.append(
                f"it is {str(scan.modality).upper()}, and the model learned {str(trained).upper()}"
            )
        if self.info.preprocessing.is_foreign_plane(scan.geometry):
            cautions.append(
                f"its slices are {scan.geometry.plane} and too thick to cut again, and the model "
                f"learned {self.info.preprocessing.plane} slices"
            )
        slices = scan.geometry.cut_in(self.info.preprocessing.plane).slices_shape[0]
        if slices < min(FEW_SLICES, self.info.decoding.slab):
            cautions.append(f"it has {slices} slice(s), and the model learned from volumes")
        own, usual = self.info.preprocessing.native_spacing_mm(scan), self.info.data_spacing_mm
        if own and usual and np.abs(np.log(np.divide(own, usual))).max() > np.log(FAR_SPACING):
            cautions.append(
                f"its pixel spacing is {own[1]:.3g} × {own[0]:.3g} mm, and the model learned "
                f"{usual[1]:.3g} × {usual[0]:.3g} mm"
            )
        if usual and not own and self.info.preprocessing.spacing_mm:
            warn(
                f"Scans that carry no spacing are segmented as if their pixels were the model's "
                f"{usual[1]:.3g} × {usual[0]:.3g} mm. If they are not, give --spacing-mm "
                "(spacing_mm in Python)."
            )
        return cautions

    def _frames(self, scan: Scan, review: bool, uncertainty: bool) -> Iterator[Segmenter]:
        """Each frame, segmented. One that was seen whole gives the next ones their crop."""
        inference, crop = self._inference, None
        is_cine = self.info.preprocessing.frames(scan) > 1
        prepared = (member.info.preprocessing.prepare(scan) for member in self.members)
        for stacks in zip(*prepared, strict=True):
            new = partial(Segmenter, self.info, stacks[0], review, uncertainty)
            if not is_cine:
                crop = Crop.scout(inference, stacks)
            found = crop.segment(inference, stacks, new) if crop else None
            if found is None:
                found = inference.run(stacks, new)
                crop = Crop.around(found, inference, stacks) if is_cine else None
            yield found

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self.members, self.hardware)


def model_files(models: str | Path | Sequence[str | Path]) -> list[Path]:
    """The files behind a model, a run folder, or several of either joined by commas."""
    if isinstance(models, str | os.PathLike):
        is_one = os.path.exists(models)  # noqa: PTH110  (Path's own raises for a long name)
        models = [models] if is_one else os.fspath(models).split(",")
    if not models or not all(models):
        raise LaminaError("A model's name is empty. Give model files or run folders.")
    return [file for model in models for file in locate_all(model)]


def load_model(
    path: str | Path | Sequence[str | Path],
    device: str = "auto",
    precision: Precision = "auto",
    flips: bool = True,
) -> Model:
    """Open a trained model. Nothing is downloaded.

    Args:
        path: A model file, an ONNX export, a run folder, or the name of a shipped model:
            "cardiac-mri" or "retina-oct". Several, in a list or joined by commas, make an ensemble.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        precision: "float32", "bfloat16" or "float16"; "auto" takes the device's fastest.
        flips: False skips any averaging over mirrored views, for speed.

    Example:
        >>> lamina.load_model("run", device="cpu").info.foreground_names
        ['right ventricle', 'myocardium', 'left ventricle']
    """
    hardware = Hardware.choose(device, precision)
    files = model_files(path)
    graphs = Graphs() if hardware.is_cuda else None
    members = [_load_member(file, hardware, graphs, flips) for file in files]
    for file, member in zip(files, members, strict=True):
        if _contract(member.info) != _contract(members[0].info):
            raise LaminaError(
                f"{file} and {files[0]} differ in their labels, channels or flattening, so they "
                "cannot be an ensemble. Join models that were trained on the same data set."
            )
    return Model(tuple(members), hardware)


def _load_member(file: Path, hardware: Hardware, graphs: Graphs | None, flips: bool) -> Member:
    engine: Engine
    if file.suffix.lower() == ".onnx":
        from lamina.model.onnx import read_onnx

        info, engine = read_onnx(file, hardware)
    else:
        info, network = read_model(file)
        folded = hardware.place_frozen(fold_for_inference(network))
        engine = TorchEngine(folded, hardware, graphs)
    return Member(info if flips else info.decoded(flips=()), engine)


def _contract(info: ModelInfo) -> object:
    view = info.preprocessing
    band = view.band and (view.band, view.scale, view.spacing_mm)
    return info.values, info.foreground_names, view.channels, view.depth, band
