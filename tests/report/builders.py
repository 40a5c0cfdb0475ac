"""Small folders of predictions, and ways to read a page's pixels."""

import base64
import csv
import io

import nibabel
import numpy as np
from PIL import Image

from lamina.report import write_report

BLUE, YELLOW = (66, 165, 245), (255, 213, 79)  # of the first two labels
TWO_LABELS = '[labels]\n1 = "first"\n2 = "second"\n'
AXIAL = np.diag([-1.0, -1.0, 5.0, 1.0])  # [i, j, k] is already [across, down, slice]


def save(path, voxels, affine=AXIAL):
    """`voxels` is [across, down, ...] for a picture too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        Image.fromarray(voxels.swapaxes(0, 1)).save(path)
    else:
        nibabel.save(nibabel.Nifti1Image(voxels, affine), path)


def add_case(root, name, image, mask, affine=AXIAL, *, truth=None, ending=".nii.gz", **columns):
    """Write one case under `root`, and return its row of cases.csv."""
    stem = "".join(letter if letter.isalnum() else "_" for letter in name) + ending
    save(root / "scans" / stem, image, affine)
    save(root / "masks" / stem, mask, affine)
    if truth is not None:
        save(root / "truth" / stem, truth, affine)
    return {"case": name, "image": f"../scans/{stem}", "label": stem, "status": "ok"} | (
        {"review_score": ""} | columns
    )


def predictions(root, rows, description=TWO_LABELS):
    folder = root / "masks"
    folder.mkdir(exist_ok=True)
    (folder / "dataset.toml").write_text(description, encoding="utf-8")
    with (folder / "cases.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return folder


def report(root, rows, description=TWO_LABELS):
    truth = root / "truth" if (root / "truth").exists() else None
    return write_report(predictions(root, rows, description), root / "report.html", truth).page


def block(shape=(20, 20, 3), width=6):
    """A mask with label 1 in a block of `width` × 4 voxels on every slice."""
    mask = np.zeros(shape, np.uint8)
    mask[4 : 4 + width, 4:8] = 1
    return mask


def names(page):
    return page.locator("#list .name").all_text_contents()


def settle(page):
    page.wait_for_selector("#viewer[aria-busy=false]")


def screenshot(page):
    """The prediction's pane as the user sees it: [row, column, RGB]."""
    settle(page)
    return _rgb(page.locator("#prediction").screenshot())


def pixels(page, pane="prediction"):
    """What a pane's canvas holds, which is quicker to get than a screenshot."""
    settle(page)
    url = page.locator(f"#{pane} canvas").evaluate("canvas => canvas.toDataURL()")
    return _rgb(base64.b64decode(url.partition(",")[2]))


def _rgb(png):
    return np.array(Image.open(io.BytesIO(png)).convert("RGB"), dtype=int)


def middle(page):
    picture = pixels(page)
    return picture[len(picture) // 2, picture.shape[1] // 2].tolist()


def where(picture, colour):
    """The (row, column) of each pixel of about this colour."""
    return np.argwhere(np.abs(picture - colour).max(axis=2) < 30)


def cells(page, title):
    """The rows of the visible table with this title."""
    table = page.locator("main:not([hidden]) section", has=page.locator("h3", has_text=title))
    rows = table.locator("tbody tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]
