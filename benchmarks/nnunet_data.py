"""A data set in nnU-Net's layout, and nnU-Net's masks back on the scans' own grids."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import SimpleITK as sitk

from benchmarks.nnunet_worker import DATASET
from lamina import LabelMap, LaminaError, Scan
from lamina.core.description import Description
from lamina.datasets import Case, Dataset, assign_splits, check, open_dataset

PICTURE_SPACING = 999.0  # between slices: how nnU-Net marks a lone picture


@dataclass(frozen=True)
class Exchange:
    """The cases that `lamina train` would train and validate on, by their names for nnU-Net."""

    dataset: Dataset
    description: Description
    cases: dict[str, Case]

    @classmethod
    def of(cls, data: Path) -> Self:
        dataset = assign_splits(open_dataset(data))
        findings = check(dataset, ("train", "valid"))
        findings.raise_if_fatal()
        cases = [c for c in dataset.cases if c.split in ("train", "valid")]
        cines = any(summary.frames > 1 for summary in findings.summaries)
        if cines or findings.description.overlaps or any(case.undrawn for case in cases):
            raise LaminaError(f"{data} has cines, overlaps or undrawn labels; nnU-Net takes none.")
        kept = (case for case in cases if case.name not in findings.leaks)
        return cls(dataset, findings.description, {f"c{n:05}": c for n, c in enumerate(kept)})

    @property
    def values(self) -> tuple[int, ...]:
        """nnU-Net's class n is this value. It wants `ignore` last."""
        description = self.description
        ignored = () if description.ignore is None else (description.ignore,)
        return (description.background[0], *description.foreground, *ignored)

    def names(self, split: str) -> list[str]:
        return [name for name, case in self.cases.items() if case.split == split]

    def export(self, work: Path) -> None:
        """Write the slices as Lamina cuts them, with their true spacing, which ACDC's files hide.

        The validation scans go among the test images, so that nnU-Net plans without them too.
        """
        raw = work / "raw" / DATASET
        for name, case in self.cases.items():
            scan, mask = self.dataset.read(case)
            folder = raw / ("imagesTr" if case.split == "train" else "imagesTs")
            for channel, slices in enumerate(np.moveaxis(scan.slices_4d, 3, 0)):
                _write(folder / f"{name}_{channel:04}.nii.gz", slices.astype(np.float32), scan)
            if case.split == "train":
                classes = np.zeros(mask.slices.shape, np.uint8)
                for index, value in enumerate(self.values):
                    classes[mask.slices == value] = index
                _write(raw / "labelsTr" / f"{name}.nii.gz", classes, scan)
        labels = {
            "ignore" if value == self.description.ignore else f"label {value}": index
            for index, value in enumerate(self.values[1:], 1)
        }
        kind = "CT" if self.description.modality == "ct" else "zscore"
        described = {
            "channel_names": dict.fromkeys(range(scan.components), kind),
            "labels": {"background": 0} | labels,
            "numTraining": len(self.names("train")),
            "file_ending": ".nii.gz",
            "overwrite_image_reader_writer": "SimpleITKIO",
        }
        (raw / "dataset.json").write_text(json.dumps(described))
        # Its trainer wants cases to validate on, though it is given no time for that.
        split = {"train": self.names("train"), "val": self.names("train")[:1]}
        (work / "preprocessed" / DATASET).mkdir(parents=True)
        (work / "preprocessed" / DATASET / "splits_final.json").write_text(json.dumps([split]))

    def restore(self, predicted: Path, out: Path) -> None:
        """Save nnU-Net's masks under their cases' names, in the data set's label values."""
        out.mkdir(parents=True, exist_ok=True)
        for name in self.names("valid"):
            case = self.cases[name]
            scan = self.dataset.read_scan(case)
            classes = sitk.GetArrayFromImage(sitk.ReadImage(predicted / f"{name}.nii.gz"))
            voxels = scan.geometry.from_slices(np.array(self.values, np.int32)[classes])
            mask = LabelMap(voxels, scan.geometry, scan.source)
            mask.save(out / (case.name + (".nii.gz" if scan.geometry.oriented else ".npy")))


def _write(path: Path, slices: np.ndarray, scan: Scan) -> None:
    between, down, across = scan.geometry.slices_spacing_mm
    image = sitk.GetImageFromArray(slices)
    image.SetSpacing(
        (across or 1, down or 1, (between or 1) if slices[1:].size else PICTURE_SPACING)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
