"""A trained model, or an ensemble of them: a scan in, a mask on the same grid out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args, overload

from lamina.core.errors import LaminaError
from lamina.core.files import digest
from lamina.core.scan import LabelMap, Scan
from lamina.core.structures import codes_of
from lamina.model.cropping import Crop
from lamina.model.familiarity import check_evidence, check_header
from lamina.model.file import read_info, read_int8_graph, read_model
from lamina.model.inference import Inference, Member
from lamina.model.info import ModelInfo
from lamina.model.inputs import take_scan
from lamina.model.locating import MODEL_NAME, model_files
from lamina.model.onnx import OnnxEngine, read_onnx
from lamina.model.preprocessing import Stack
from lamina.model.review import Review
from lamina.model.segmenter import Probabilities, Segmenter
from lamina.networks import NetworkChoice, check_network, is_own
from lamina.runtime.machine import Precision, may_have_gpu

if TYPE_CHECKING:
    from torch import nn

    from lamina.runtime.hardware import Graphs, Hardware

Image = TypeVar("Image")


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

    def __repr__(self) -> str:
        score = f", review score {self.review.score:.2f}" if self.review else ""
        return f"<Prediction of {self.mask.geometry}{score}>"


@dataclass(frozen=True)
class Model:
    """A trained network, or an ensemble of them, ready to segment. `load_model` makes one.

    Args:
        members: The networks, whose logits are averaged. Labels, clean-up and the review score
            come from the first.
        hardware: The torch device and precision that they run in; None if onnxruntime runs them
            all on the CPU.
        files: The files that they came from.
        network: The user's own network, if `load_model` was given one.

    Example:
        >>> model = lamina.load_model("run")
        >>> model.predict(lamina.read_scan("scan.nii.gz")).save("predicted.nii.gz")
    """

    members: tuple[Member, ...]
    hardware: "Hardware | None"
    files: tuple[Path, ...] = ()
    network: NetworkChoice | None = field(default=None, compare=False)

    @property
    def info(self) -> ModelInfo:
        """The model's labels, preprocessing, decoding and validation scores."""
        return self.members[0].info

    @property
    def precision(self) -> str:
        """What the networks compute in: "int8", "float32", "bfloat16" or "float16"."""
        if self.hardware:
            return str(self.hardware.dtype).removeprefix("torch.")
        return "int8" if any(member.info.has_int8 for member in self.members) else "float32"

    @cached_property
    def digest(self) -> str:
        """A checksum of the model's files."""
        return digest(self.files)

    @cached_property
    def module(self) -> "nn.Module":
        """A torch module from images [batch, channel, row, column] to one tensor of logits.

        It is a float32 copy on the CPU, in evaluation mode, and yours to change or train. It takes
        images as the network saw them: resampled and normalised as `info.preprocessing` says. A
        volume network has a slice axis before the rows. Channel n is the label `info.values[n]`.

        Example:
            >>> import torch
            >>> lamina.load_model("run").module(torch.zeros(1, 1, 64, 64)).shape
            torch.Size([1, 4, 64, 64])
        """
        from lamina.model.engine import Combined, Ensemble

        if not self.files or any(map(_is_export, self.files)):
            raise LaminaError("An ONNX export holds no torch module. Load the model's own file.")
        if any(member.info.preprocessing != self.info.preprocessing for member in self.members):
            raise LaminaError(
                "These models prepare scans differently, so they make no single module. "
                "Load one of them."
            )
        modules = [Combined(read_model(file, self.network)[1]) for file in self.files]
        return (modules[0] if len(modules) == 1 else Ensemble(modules)).eval()

    @overload
    def predict(self, scan: Scan | str | Path, **options: Any) -> LabelMap: ...

    @overload
    def predict(self, scan: list[Any] | tuple[Any, ...], **options: Any) -> list[Any]: ...

    @overload
    def predict(self, scan: Image, **options: Any) -> Image: ...

    def predict(  # type: ignore[misc]
        self,
        scan: Any,
        *,
        spacing_mm: Sequence[float] | None = None,
        orientation: str | None = None,
    ) -> Any:
        """The scan's mask, on its grid and in the label values of the training data.

        Args:
            scan: A path or a `Scan`, which give a `LabelMap`; a nibabel image, a SimpleITK image
                or a NumPy array, which give one of their own kind; or a list of these, which gives
                a list. An array is [slice, row, column] or [row, column], as SimpleITK gives it.
                Each frame of a cine is segmented.
            spacing_mm: Across, down and optionally between slices, if the scan carries none.
            orientation: For an array: the sides of the patient that its columns, rows and slices
                run towards, such as "LPS"; or "radiological" for slices that lie as radiologists
                view them. By default it is that of the training scans, if they all had one.

        Example:
            >>> scan = lamina.read_scan("scan.nii.gz")
            >>> model = lamina.load_model("run")
            >>> model.predict(scan).voxels.shape == scan.voxels.shape
            True
            >>> model.predict(scan.slices, spacing_mm=(4, 4, 10), orientation="radiological").shape
            (4, 40, 48)
        """
        if isinstance(scan, list | tuple):
            return [self.predict(s, spacing_mm=spacing_mm, orientation=orientation) for s in scan]
        scan, way_back = take_scan(scan, self.info, spacing_mm, orientation)
        return way_back.mask(self.segment(scan, review=False).mask)

    def probabilities(
        self,
        scan: Any,
        *,
        spacing_mm: Sequence[float] | None = None,
        orientation: str | None = None,
    ) -> Any:
        """Each label's probability in each voxel, before layers are ordered and masks cleaned.

        The arguments are those of `predict`. The result is a float32 array with the axes of the
        mask's own array, and a last one on which place n is the label `info.values[n]`.

        Example:
            >>> scan = lamina.read_scan("scan.nii.gz")
            >>> lamina.load_model("run").probabilities(scan).shape == (*scan.voxels.shape, 4)
            True
        """
        if isinstance(scan, list | tuple):
            options: dict[str, Any] = {"spacing_mm": spacing_mm, "orientation": orientation}
            return [self.probabilities(each, **options) for each in scan]
        scan, way_back = take_scan(scan, self.info, spacing_mm, orientation)
        frames = []
        for stacks in self._prepared(scan):
            found = self._inference.run(stacks, partial(Probabilities, self.info, stacks[0]))
            band = stacks[0].band
            frames.append(band.restore_values(found.values) if band else found.values)
        return way_back.values(self.info.preprocessing.restore(frames, scan.geometry))

    def segment(self, scan: Any, review: bool = True, uncertainty: bool = False) -> Prediction:
        """The mask with its review score, which for a cine is that of the worst frame.

        Args:
            scan: A `Scan`, a path, or a nibabel or SimpleITK image.
            review: Whether to compute the review score.
            uncertainty: Whether to map each voxel's uncertainty too.

        Example:
            >>> scan = lamina.read_scan("scan.nii.gz")
            >>> prediction = lamina.load_model("run").segment(scan, uncertainty=True)
            >>> prediction.uncertainty.voxels.shape == scan.voxels.shape
            True
        """
        scan = scan if isinstance(scan, Scan) else take_scan(scan, self.info)[0]
        info = self.info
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
        check_evidence([review.evidence for review in reviews], info)
        doubt = None
        if maps:
            voxels = info.preprocessing.restore(maps, scan.geometry)
            doubt = Scan(voxels, scan.geometry, scan.source)
        return Prediction(mask, max(reviews, key=lambda review: review.score, default=None), doubt)

    def on_threads(self, threads: int) -> "Model":
        """The same model, with any networks that onnxruntime runs limited to so many threads."""
        members = tuple(
            replace(m, engine=m.engine.on_threads(threads))
            if isinstance(m.engine, OnnxEngine)
            else m
            for m in self.members
        )
        return replace(self, members=members)

    def __repr__(self) -> str:
        facts = self._facts()
        labels = f"{len(self.info.foreground)} label(s)"
        return f"<Model {facts['Model']}: {facts['Network']}, {labels}, {self.precision}>"

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{k}</th><td>{escape(v)}</td></tr>" for k, v in self._facts().items())
        return f"<table>{''.join(rows)}</table>"

    def _facts(self) -> dict[str, str]:
        info, scores = self.info, self.info.validation
        first = self.files[0] if self.files else Path("unsaved")
        members = f" × {len(self.members)}" if len(self.members) > 1 else ""
        labels = zip(info.foreground, info.foreground_names, strict=True)
        return {
            "Model": first.resolve().parent.name if first.name == MODEL_NAME else first.stem,
            "Network": info.network.name + members,
            "Modality": str(info.description.modality or "not stated").upper(),
            "Labels": ", ".join(f"{info.values[n]} {name}" for n, name in labels),
            "Validation": f"Dice {scores.dice:.3f} on {scores.cases} scan(s)" if scores else "none",
            "Runs on": str(self.hardware or f"CPU, {self.precision}"),
        }

    def _prepared(self, scan: Scan) -> Iterator[tuple[Stack, ...]]:
        """Each frame of the scan, as each member prepares it."""
        cuts = {scan.geometry.cut_in(m.info.preprocessing.plane).slicing for m in self.members}
        if len(cuts) > 1:
            raise LaminaError(
                f"These models cut {scan.title} in different planes, so they cannot be an "
                "ensemble. Join models that were trained on the same data set."
            )
        check_header(scan, self.info)
        return zip(
            *(member.info.preprocessing.prepare(scan) for member in self.members), strict=True
        )

    def _frames(self, scan: Scan, review: bool, uncertainty: bool) -> Iterator[Segmenter]:
        """Each frame, segmented. One that was seen whole gives the next ones their crop."""
        inference, margin = self._inference, self.info.decoding.cine_margin
        is_cine, crop, first = self.info.preprocessing.frames(scan) > 1, None, None
        for stacks in self._prepared(scan):
            new = partial(Segmenter, self.info, stacks[0], review, uncertainty)
            if not is_cine:
                crop = Crop.scout(inference, stacks)
            found = crop.segment(inference, stacks, partial(new, first)) if crop else None
            if found is None:
                found = inference.run(stacks, new)
                crop = Crop.around(found, inference, stacks, margin) if is_cine else None
                first = found.evidence().profile if review and self.precision == "int8" else None
            yield found

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self.members, self.hardware)


def load_model(
    path: str | Path | Sequence[str | Path] | Model,
    device: str = "auto",
    precision: Precision = "auto",
    flips: bool = True,
    network: NetworkChoice | None = None,
) -> Model:
    """Open a trained model. Nothing is downloaded, and no code that a file names is imported.

    Args:
        path: A model file, an ONNX export, a run folder, or the name of a shipped model, such as
            "cardiac-mri". Several, in a list or joined by commas, make an ensemble.
            A `Model` is returned as it is.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        precision: "int8", "float32", "bfloat16" or "float16". "auto" takes the fastest, which on
            a CPU is "int8" if the model has an 8-bit network.
        flips: False skips any averaging over mirrored views, for speed.
        network: Your own network's class, or its name as "module:Class", if the model has one.

    Example:
        >>> lamina.load_model("run", device="cpu").info.foreground_names
        ['right ventricle', 'myocardium', 'left ventricle']
    """
    if isinstance(path, Model):
        return path
    files = model_files(path)
    hardware = _choose_hardware(files, device, precision, network)
    graphs = hardware.graphs() if hardware else None
    members = [_load_member(file, hardware, graphs, network) for file in files]
    if not flips:
        members = [replace(member, info=member.info.decoded(flips=())) for member in members]
    for file, member in zip(files, members, strict=True):
        if _contract(member.info) != _contract(members[0].info):
            raise LaminaError(
                f"{file} and {files[0]} differ in their labels, channels or flattening, so they "
                "cannot be an ensemble. Join models that were trained on the same data set."
            )
    return Model(tuple(members), hardware, tuple(files), network)


def _choose_hardware(
    files: Sequence[Path], device: str, precision: Precision, network: NetworkChoice | None
) -> "Hardware | None":
    """None if onnxruntime is to run every model on the CPU, so that torch is not loaded."""
    if precision not in get_args(Precision):
        choices = ", ".join(get_args(Precision))
        raise LaminaError(
            f"There is no precision {precision!r}. Give `precision=` one of {choices}."
        )
    infos = {file: read_info(file) for file in files if not _is_export(file)}
    for file, info in infos.items():
        check_network(info.network.name, network, file)
    if precision == "int8":
        if lacking := [file for file in files if file not in infos or not infos[file].has_int8]:
            raise LaminaError(
                f"{lacking[0]} has no 8-bit network. Add one to a model file with "
                "`lamina quantise`, or leave `precision=` out."
            )
        if device not in ("auto", "cpu"):
            raise LaminaError('8-bit prediction runs on the CPU. Use `device="cpu"`.')
        return None
    no_torch = not infos or (precision == "auto" and all(i.has_int8 for i in infos.values()))
    if no_torch and (device == "cpu" or (device == "auto" and not may_have_gpu())):
        return None
    from lamina.runtime.hardware import Hardware

    hardware = Hardware.choose(device, precision)
    return None if no_torch and hardware.device.type == "cpu" else hardware


def _load_member(
    file: Path, hardware: "Hardware | None", graphs: "Graphs | None", network: NetworkChoice | None
) -> Member:
    if _is_export(file):
        return Member(*read_onnx(file, hardware))
    if hardware is None:
        info, engine = read_info(file), OnnxEngine(read_int8_graph(file), file)
        engine.check_classes(len(info.values))
        assert info.quantisation is not None
        return Member(info.in_int8(info.quantisation.multiple), engine)
    from lamina.model.engine import TorchEngine
    from lamina.networks import fold_for_inference

    info, module = read_model(file, network)
    graphs = None if is_own(info.network.name) else graphs  # its code may not be replayable
    return Member(
        info, TorchEngine(hardware.place_frozen(fold_for_inference(module)), hardware, graphs)
    )


def _is_export(file: Path) -> bool:
    return file.suffix.lower() == ".onnx"


def _contract(info: ModelInfo) -> object:
    """What the members of an ensemble must share."""
    view = info.preprocessing
    band = view.band and (view.band, view.scale, view.spacing_mm)
    return info.values, info.foreground_names, view.channels, view.depth, band
