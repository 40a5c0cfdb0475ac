"""Reading each case once, for its row in the report's list and its blocks of voxels."""

import hashlib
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
from lamina.cohort.forms import ReviewForm
from lamina.core import files
from lamina.core.errors import LaminaError, collect_warnings
from lamina.core.overlaps import labels_in
from lamina.core.palette import RGB
from lamina.core.scan import Scan
from lamina.datasets import Case, Dataset
from lamina.datasets.case import Author, PredictionRecord
from lamina.datasets.common_grid import read_pair
from lamina.datasets.pairing import no_mask
from lamina.measures.retina.tables import measured_eye
from lamina.viewer.retina import retina_block
from lamina.viewer.stack import Stack

_CALL = ("laminaBlock(", ");\n")
_BUILD = re.compile(r"scans-[0-9a-f]{12}")


class Bundle:
    """Blocks of JSON, each a script in a new folder under `PAGE_files`.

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


MASK_TITLES: Mapping[Author, str] = {
    "model": "Prediction",
    "accepted": "Prediction",
    "corrected": "Correction",
    "person": "Mask",
}


@dataclass
class CaseView:
    """A `failure` leaves nothing to show, a problem leaves a part out, and a warning does not.

    `digest` identifies the name and the pictures; pages of Lamina 0.1 keep decisions under it.
    """

    id: int
    name: str
    patient: str
    files: list[str]
    mask_title: str
    score: float | None
    reasons: list[str]
    warnings: list[str]
    digest: str
    key: str = ""
    form: dict[str, Any] = field(default_factory=dict)
    saved_review: dict[str, str] = field(default_factory=dict)
    failure: str = ""
    problems: list[str] = field(default_factory=list)
    scan_missing: bool = False
    dice: float | None = None
    stack: dict[str, Any] | None = None
    has_maps: bool = False
    panels: dict[str, Any] = field(default_factory=lambda: {"tables": [], "curves": []})

    @classmethod
    def of(cls, place: int, case: Case) -> Self:
        """What is known of a case before its files are read."""
        said = case.prediction if case.prediction and case.label else PredictionRecord()
        return cls(
            id=place,
            name=case.name,
            patient=case.patient,
            files=[path.name for path in (*case.images, case.label) if path],
            mask_title=MASK_TITLES[case.author],
            score=case.prediction.review_score if case.prediction else None,
            reasons=list(said.reasons),
            warnings=[said.message] if said.message else [],
            digest=_digest(case.name, case.file.name),
            problems=list(case.faults.values()),
        )

    def add_form(self, form: ReviewForm, folder: Path) -> None:
        """Give the case its row of review.csv, and the `key` under which a browser keeps that."""
        # Files that cannot be read tell no study from another, so their place must.
        place = str(folder.resolve()) if self.failure or self.scan_missing else ""
        self.key = _digest(self.name, form.digest, place)[:24]
        self.saved_review = {"decision": form.decision, "note": form.note}
        self.form = {
            "accepted_label": form.accepted_label,
            "correction": form.correction,
            "cells": list(form.cells.items()),
            # A row about the mask before its correction must outlast this review.
            "earlier_row": None if form.decision or form.note else form.saved,
        }
        self.files += [str(form.cells["image"])]

    def add_problem(self, message: str) -> None:
        if not any(message in told or told in message for told in self.problems):
            self.problems.append(message)

    def add_warning(self, message: str) -> None:
        if not any(message in told for told in (*self.warnings, *self.problems)):
            self.warnings.append(message)


def _digest(*facts: str) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


@dataclass
class ViewReader:
    """Fills `bundle`, and gathers the name and any colour of each label that it meets."""

    predictions: Dataset
    truth: Dataset | None
    bundle: Bundle
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, RGB] = field(default_factory=dict)
    met_hounsfield: bool = False

    def view(self, place: int, case: Case, true: Case | None) -> CaseView:
        view = CaseView.of(place, case)
        if case.label is None:
            return replace(view, failure=no_mask(case).message, problems=[])
        warnings: list[str] = []
        with collect_warnings(warnings):
            try:
                stack = self._read(case, true, view)
            except LaminaError as error:
                return replace(view, failure=str(error), problems=[str(error)])
        for message in warnings:
            view.add_warning(message)
        view.stack = stack.header()
        view.digest = self._store(view, stack)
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
                view.scan_missing = True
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

    def _store(self, view: CaseView, stack: Stack) -> str:
        digest = hashlib.sha256(view.digest.encode())
        present: set[int] = set()
        masks = {"prediction": stack.prediction, "truth": stack.truth}
        for number, block in enumerate(stack.blocks()):
            self.bundle.add(f"{view.id}-{number}", block)
            for plane in block:
                digest.update(ascii((plane["image"], plane["prediction"])).encode())
                for key, mask in masks.items():
                    present.update(labels_in(plane[key]["table"], mask.overlaps) if mask else ())
        for mask in filter(None, (stack.prediction, stack.truth)):
            self.colours = {**mask.colours, **self.colours}
            for value in present:
                self.names[value] = self.names.get(value) or mask.names.get(value, "")
        return digest.hexdigest()[:32]


def _read_uncertainty(path: Path, scan: Scan) -> np.ndarray:
    doubt = formats.read_scan(path)
    order = doubt.geometry.order_onto(scan.geometry)
    if order is None or doubt.components not in (1, scan.components):
        raise LaminaError(
            f"{path} ({doubt.geometry}) is not on the grid of {scan.title} ({scan.geometry}), so "
            "the uncertainty is not shown. Predict the case again."
        )
    return Scan(order.apply(doubt.voxels), scan.geometry).slices_4d
