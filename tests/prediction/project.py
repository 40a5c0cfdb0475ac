"""A small project whose "models" are thresholds, so that every mask can be worked out by hand."""

import csv
import json
import os
import re
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest

import lamina
from lamina.core.description import Description
from lamina.core.files import digest, write_csv
from lamina.core.scan import LabelMap, Scan

MODELS = {"bone": (30, "bone"), "retrained": (50, "bone"), "muscle": (70, "muscle")}


class Threshold:
    hardware = None

    def __init__(self, file, *_):
        self.level, name = json.loads(Path(*file if isinstance(file, list) else [file]).read_text())
        network = SimpleNamespace(name="threshold")
        description = Description(labels={1: name})
        self.info = SimpleNamespace(description=description, network=network, provenance={})

    def on_threads(self, threads):
        return self

    def segment(self, scan, uncertainty):
        voxels = (scan.voxels > self.level).astype(np.uint8)
        mask = LabelMap(voxels, scan.geometry, scan.source, names=self.info.description.labels)
        doubt = Scan(voxels * 9, scan.geometry, scan.source) if uncertainty else None
        review = SimpleNamespace(score=float(voxels.mean()), reasons=("doubt",))
        return SimpleNamespace(mask=mask, review=review, uncertainty=doubt)


class Killed(BaseException):
    pass


@contextmanager
def killed_after(writes):
    """From the given change to a file on, the process is as good as dead: nothing else changes."""
    left = [writes]

    def mortal(change):
        def attempt(path, *others, **options):
            there = options or isinstance(path, int) or Path(path).exists()
            if there and not re.search(r"\.lamina\.|\.lock$", str(path)):
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
            return change(path, *others, **options)

        return attempt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", mortal(os.replace))
        patch.setattr(os, "unlink", mortal(os.unlink))
        patch.setattr(os, "fsync", mortal(lambda _: None))
        yield


def voxels_of(path):
    return np.asarray(nib.load(path).dataobj)


def save(path, voxels):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, np.diag([1.0, 1.2, 5, 1])), path)


def noise(seed):
    return np.random.default_rng(seed).integers(0, 100, (6, 5, 3)).astype(np.int16)


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@dataclass
class Project:
    root: Path

    @classmethod
    def make(cls, root, names="abc", seed=0):
        for number, name in enumerate(names):
            save(root / "scans" / f"{name}.nii.gz", noise(seed + number))
        for name, model in MODELS.items():
            (root / name).write_text(json.dumps(model))
        return cls(root)

    @property
    def scans(self):
        return self.root / "scans"

    @property
    def out(self):
        return self.root / "masks"

    def predict(self, model="bone", inputs=None, **options):
        options = {"threads": 1} | options  # no other process knows these models
        return lamina.predict(self.root / model, inputs or self.scans, self.out, **options)

    def rows(self):
        return {row["case"]: row for row in read_csv(self.out / "cases.csv")}

    def fill(self, case, /, **cells):
        """Type into cases.csv, and save it as a spreadsheet does."""
        rows = self.rows()
        rows[case] |= cells
        with (self.out / "cases.csv").open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, list(rows[case]))
            writer.writeheader()
            writer.writerows(rows.values())

    def draw(self, name, seed=99):
        """Save a person's mask under this name in the output folder."""
        save(self.out / name, (noise(seed) > 50).astype(np.uint8))
        return (self.out / name).read_bytes()

    def review(self, digests=True, **decisions):
        """Save review.csv as the HTML report of Lamina 0.1 did."""
        rows, listed = [], self.rows()
        for name, decision in decisions.items():
            row = listed[name]
            record = json.loads((self.out / ".lamina" / f"{name}.json").read_bytes())
            label = row["label"] if decision == "accepted" else f"corrected/{row['label']}"
            cells = {column: row[column] for column in ("case", "image", "patient", "review_score")}
            cells |= {"decision": decision, "note": "", "label": label, "prediction": row["label"]}
            if digests:
                cells["digest"] = f"s{record['scan']['content']}m{record['files'][row['label']]}"
            rows.append(cells)
        write_csv(self.out / "review.csv", list(rows[0]), rows)
        return self.out / "review.csv"

    def assert_true(self, drawn=(), changed=()):
        """Each listed mask is its row's model's, of its row's scan, under dataset.toml's names."""
        models = {digest([self.root / name]): model for name, model in MODELS.items()}
        for name, row in self.rows().items() if (self.out / "cases.csv").exists() else ():
            assert bool(row["label"]) == (row["status"] == "ok")
            if row["label"]:
                level, organ = models[row["model"]]
                mask = voxels_of(self.out / row["label"])
                labels = tomllib.loads((self.out / "dataset.toml").read_text())["labels"]
                assert labels == {"1": organ}
                assert not row["uncertainty"] or (self.out / row["uncertainty"]).exists()
                if name not in drawn and name not in changed:
                    assert np.array_equal(mask, voxels_of(self.out / row["image"]) > level)
                    assert float(row["review_score"]) == pytest.approx(mask.mean(), abs=1e-5)
