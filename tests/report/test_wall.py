import numpy as np
import pytest

from lamina import Scan
from lamina.formats import write_scan
from lamina.report import write_report
from tests.measures.ventricles import ventricle
from tests.report.builders import cells

LABELS = '[labels]\n1 = "RV"\n2 = "myocardium"\n3 = "LV"'


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two visits. The basal anteroseptal wall is 15 mm thick, and the rest 8; in systole, 12."""
    root = tmp_path_factory.mktemp("wall")
    lines = ["image,label,patient,visit,phase,height_cm,weight_kg"]
    for visit, radius_mm in (("baseline", 18), ("year 1", 22)):
        relaxed = ventricle(np.where(np.arange(16) == 1, 15, 8), (2, 2, 8))
        for phase, mask in (("ED", relaxed), ("ES", ventricle(12, (2, 2, 8), None, radius_mm))):
            mask.save(root / f"{visit} {phase}.nii")
            write_scan(Scan(mask.voxels * 50, mask.geometry), root / f"{visit} {phase} scan.nii")
            lines.append(f"{visit} {phase} scan.nii,{visit} {phase}.nii,A,{visit},{phase},180,80")
    (root / "cases.csv").write_text("\n".join(lines))
    (root / "dataset.toml").write_text(LABELS)
    return write_report(root, root / "report.html").page


def test_the_bulls_eye_shows_each_segment_in_its_place(study, visit):
    page = visit(study)
    numbers = page.locator("#details .segment text")
    values = [float(text) for text in numbers.all_text_contents()]
    assert values == pytest.approx([8, 15, *[8] * 14], abs=0.6)
    box = page.locator("#details .bulls-eye svg").bounding_box()
    sides = [
        np.rint(3 * (np.array([at["x"] - box["x"], at["y"] - box["y"]]) / box["width"] - 0.5))
        for at in (numbers.nth(n).bounding_box() for n in (0, 1, 4))
    ]
    assert np.array(sides).tolist() == [[0, -1], [-1, -1], [1, 0]]  # top, upper left, right
    page.select_option("#details select", "Thickening")
    values = [float(text.replace("−", "-")) for text in numbers.all_text_contents()]
    assert values == pytest.approx([50, -20, *[50] * 14], abs=10)
    whole, indexed = (float(cells(page, t)[0][1]) for t in ("Cardiac function", "of 2.00 m²"))
    assert indexed == pytest.approx(whole / 2, abs=0.1)

    page.click("#show-summary")
    assert page.locator("#summary .segment").count() == 16
    (row,) = cells(page, "Change since the first visit")
    assert row[:2] == ["A", "year 1"]
    change = float(row[2].split("(−")[1].rstrip(")"))
    assert change == pytest.approx(100 * (22**2 - 18**2) / 26**2, abs=1)
