"""Drawing projects that the last release stored open whole."""

import gzip
import tarfile
from pathlib import Path

import numpy as np
import pytest

import lamina
from tests.labelling.builders import UNDRAWN, contents, stored, voxels

ARCHIVE = Path(__file__).parents[1] / "promises/stored-bc90084.tar.xz"
FIRST, SECOND = "phantom01_frame01", "phantom02_frame01"


@pytest.fixture
def root(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_masks_decisions_and_versions_are_all_there(root, serve):
    project = root / "scans-labelled"
    versions = project / "versions" / FIRST
    packed = versions / "0003-with-2-finished.nii.gz"  # which a scan in .nii would have left plain
    second_slice = voxels(packed)
    packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()
    masks = contents(project / "labels")
    for _ in range(2):
        reader = serve(root / "scans")
        listed = reader.ask("overview")["cases"]
        said = [(own["decision"], own["note"], own["finished_slices"]) for own in listed]
        assert said == [("accepted", "clear", 3), ("", "", 0)]
        assert (reader.look(case=SECOND)["drawn"] == 1).sum() == 50
        kept = reader.ask("versions", case=FIRST)["versions"]
        assert [(own["number"], own["finished_slices"]) for own in kept] == [(3, 2), (2, 1), (1, 0)]
    assert contents(project / "labels") == masks
    assert packed.exists() and not packed.with_suffix("").exists()
    whole = stored(reader, FIRST)
    reader.ask("restore", case=FIRST, version=3)
    assert np.array_equal(stored(reader, FIRST), second_slice) and UNDRAWN in second_slice
    reader.ask("restore", case=FIRST, version=4)
    assert np.array_equal(stored(reader, FIRST), whole)
    reader.ask("name", structures=[{"name": "spleen", "value": 1}, {"name": "liver"}])
    sizes = {r.name: r.voxels for r in lamina.measure(project).rows if r.case == FIRST}
    assert sizes["spleen"] == 300


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
@pytest.mark.parametrize("given", ["masks", "masks-labelled"])
def test_corrections_of_predictions_go_on_in_their_cohort(root, serve, given):
    for _ in range(2):
        overview = serve(root / given).ask("overview")
        said = {own["name"]: (own["status"], own["note"]) for own in overview["cases"]}
        assert overview["mode"] == "review" and Path(overview["folder"]).samefile(root / "masks")
        assert (said[FIRST], said[SECOND]) == (("accepted", ""), ("corrected", ""))
        assert said["phantom02_frame02"] == ("flagged", "motion")
        assert overview["structures"][-1]["name"] == "thrombus"
