"""Reading each case once, for its row in the report's list and its blocks of voxels."""

import json
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from lamina import formats
from lamina.cohort import CohortCase, Status, status_of
from lamina.core import files
from lamina.core.errors import Finding, LaminaError, collect_warnings
from lamina.core.overlaps import labels_in
from lamina.core.palette import Colour
from lamina.core.scan import Scan
from lamina.datasets import Case, Dataset
from lamina.datasets.case import Author
from lamina.datasets.pairing import no_mask, read_pair
from lamina.measures.retinal import measured_eye
from lamina.viewer.retina import retina_block
from lamina.viewer.stack import Stack

_MASK_TITLES: Mapping[Author, str] = {
    "model": "Prediction",
    "accepted": "Prediction",
    "corrected": "Correction",
    "person": "Mask",
}
_CALL = ("laminaBlock(", ");\n")
_BUILD = re.compile(r"scans-[0-9a-f]{12}")


class Bundle:
    """The page's voxels on disk, so that memory holds one case at a time.

    They are blocks of JSON, each a script in a new folder under `PAGE_files`.

    The page is replaced in one step and names its own folder, so an earlier report stays whole
    until the new one is. Leaving the `with` removes whichever folders are then unused.
    """

    def __init__(self, page: Path) -> None:
        self.folder = page.with_name(f"{page.stem}_files") / f"scans-{secrets.token_hex(6)}"
        self.size_bytes = 0
        self.embedded = False

    def add(self, name: str, block: object) -> None:
        text = json.dumps(block, separators=(",", ":"), allow_nan=False).join(_CALL)
        files.write_text(self.folder / f"{name}.js", text)
        self.size_bytes += len(text)

    def embed(self) -> Iterator[tuple[str, Any]]:
        """Every block with its name, for a page that holds them itself."""
        self.embedded = True
        for path in sorted(self.folder.glob("*.js")):
            text = path.read_text(encoding="utf-8")
            yield path.stem, json.loads(text.removeprefix(_CALL[0]).removesuffix(_CALL[1]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error or self.embedded:
            shutil.rmtree(self.folder, ignore_errors=True)
        if not error:
            for folder in self.folder.parent.glob("scans-*"):
                if folder != self.folder and _BUILD.fullmatch(folder.name):
                    shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # it stays if it holds anything
            self.folder.parent.rmdir()


@dataclass
class CaseView:
    """One case as the page holds it.

    A `failure` leaves nothing to show, and a problem leaves a part out. `reasons` are those of the
    review `score`, and `stack` is the header of the case's `Stack`.
    """

    id: int
    name: str
    patient: str
    visit: str
    files: list[str]
    mask_title: str
    status: Status
    findings: list[Finding]
    reader: str
    note: str
    score: float | None
    reasons: list[str]
    failure: str = ""
    problems: list[str] = field(default_factory=list)
    dice: float | None = None
    stack: dict[str, Any] | None = None
    has_maps: bool = False
    panels: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, place: int, case: Case) -> Self:
        """What is known of a case before its files are read."""
        read = case if isinstance(case, CohortCase) else None
        is_models = case.prediction and case.label and case.author != "corrected"
        view = cls(
            id=place,
            name=case.name,
            patient=case.patient,
            visit=case.visit,
            files=[path.name for path in (*case.images, case.label) if path],
            mask_title=_MASK_TITLES[case.author],
            status=read.qc_status if read else status_of(case.findings),
            findings=list(case.findings),
            reader=read.reader if read else "",
            note=read.note if read else "",
            score=case.prediction.review_score if case.prediction else None,
            reasons=list(case.prediction.reasons) if case.prediction and is_models else [],
        )
        if is_models and not case.findings and case.prediction and case.prediction.message:
            view.add_finding(Finding("warning", "warning", case.prediction.message))
        for message in case.faults.values():
            view.add_problem(message)
        return view

    def add_finding(self, finding: Finding) -> None:
        if not any(finding.message in told.message for told in self.findings):
            self.findings.append(finding)

    def add_problem(self, message: str) -> None:
        if not any(message in told or told in message for told in self.problems):
            self.problems.append(message)
            self.add_finding(Finding("not_shown", "warning", message))

    def fail(self, message: str) -> None:
        self.failure = message
        if self.status != "excluded":
            self.status = "failed"


@dataclass
class ViewReader:
    """The reader of cases into `bundle`. It gathers each label's name and colour on the way."""

    predictions: Dataset
    truth: Dataset | None
    bundle: Bundle
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, Colour] = field(default_factory=dict)
    met_hounsfield: bool = False

    def view(self, place: int, case: Case, true: Case | None) -> CaseView:
        view = CaseView.of(place, case)
        if case.label is None:
            view.problems.clear()
            view.fail(no_mask(case).message)
            return view
        warnings: list[str] = []
        with collect_warnings(warnings):
            try:
                stack = self._read(case, true, view)
            except LaminaError as error:
                view.problems = [str(error)]
                view.fail(str(error))
                return view
        for message in warnings:
            view.add_finding(Finding("warning", "warning", message))
        view.stack = stack.header()
        self._store(view, stack)
        self.met_hounsfield |= stack.hounsfield
        if stack.description.layers:
            try:
                self.bundle.add(f"{place}-maps", retina_block(case, stack))
                view.has_maps = True
            except LaminaError as error:
                view.add_problem(str(error))
        return view

    def _read(self, case: Case, true: Case | None, view: CaseView) -> Stack:
        """Whatever can be shown. Only the prediction is needed."""
        dataset = self.predictions
        try:
            scan, prediction = dataset.read(case)
        except LaminaError as error:
            prediction = dataset.read_mask(replace(case, images=()))
            blank = np.broadcast_to(np.uint8(0), prediction.voxels.shape)
            scan = Scan(blank, prediction.geometry, prediction.source, prediction.laterality)
            if case.images:
                view.add_problem(f"The mask is shown without its scan. {error}")
        eye = None if "eye" in case.faults else measured_eye(case, prediction, scan.laterality)
        stack = Stack(scan, prediction, dataset.description, eye=eye)
        if self.truth and true:
            try:
                stack = self._with_truth(stack, self.truth, true, case)
            except LaminaError as error:
                view.add_problem(str(error))
        if case.prediction and (path := case.prediction.uncertainty):
            try:
                doubt = _read_uncertainty(dataset.root / path, stack.scan)
                stack = replace(stack, uncertainty=doubt)
            except LaminaError as error:
                view.add_problem(str(error))
        return stack

    def _with_truth(self, stack: Stack, truth: Dataset, true: Case, case: Case) -> Stack:
        if case.images:
            return replace(stack, truth=truth.read_mask(true, stack.scan))
        # With no scan, each of two segmentations may cover a part that the other does not.
        prediction, mask = read_pair(self.predictions, case, truth, true)
        blank = np.broadcast_to(np.uint8(0), prediction.voxels.shape)
        scan = replace(stack.scan, voxels=blank, geometry=prediction.geometry)
        return replace(stack, scan=scan, prediction=prediction, truth=mask.on_grid_of(scan))

    def _store(self, view: CaseView, stack: Stack) -> None:
        present: set[int] = set()
        masks = {"prediction": stack.prediction, "truth": stack.truth}
        for number, block in enumerate(stack.blocks()):
            self.bundle.add(f"{view.id}-{number}", block)
            for plane in block:
                for key, mask in masks.items():
                    present.update(labels_in(plane[key]["table"], mask.overlaps) if mask else ())
        for mask in filter(None, (stack.prediction, stack.truth)):
            self.colours = {**mask.colours, **self.colours}
            for value in present:
                self.names[value] = self.names.get(value) or mask.names.get(value, "")


def _read_uncertainty(path: Path, scan: Scan) -> np.ndarray:
    doubt = formats.read_scan(path)
    order = doubt.geometry.order_onto(scan.geometry)
    if order is None or doubt.components not in (1, scan.components):
        raise LaminaError(
            f"{path} ({doubt.geometry}) is not on the grid of {scan.title} ({scan.geometry}), so "
            "the uncertainty is not shown. Predict the case again."
        )
    return Scan(order.apply(doubt.voxels), scan.geometry).slices_4d
