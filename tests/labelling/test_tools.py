"""The tools that the server computes, and drawing in three planes."""

import numpy as np
import pytest

from benchmarks.reader import RefusedError, decode
from lamina.outlining import sam
from tests.labelling.builders import (
    UNDRAWN,
    dice,
    disc,
    eventually,
    picture,
    scans,
    shown,
    stored,
)
from tests.report.builders import AXIAL, TWO_LABELS, save

CUBE, ISOTROPIC = (32, 32, 21), np.diag([-2.0, -2.0, 2.0, 1.0])
LAYERS = 'modality = "oct"\nlayers = [1, 2, 3]\n[labels]\n1 = "NFL"\n2 = "INL"\n3 = "RPE"\n'


def with_mask(root, mask, affine=ISOTROPIC, description=TWO_LABELS):
    """A data set of one case, whose mask is [slice, row, column]."""
    save(root / "data/images/a.nii.gz", np.zeros(mask.T.shape, np.uint8), affine)
    save(root / "data/labels/a.nii.gz", mask.T.astype(np.uint8), affine)
    (root / "data/dataset.toml").write_text(description)
    return root / "data"


@pytest.mark.parametrize("affine", [ISOTROPIC, AXIAL])
def test_slices_are_drawn_and_counted_in_every_plane(tmp_path, serve, affine):
    reader = serve(scans(tmp_path, "a", shape=(24, 22, 20), affine=affine))
    cuts = dict(reader.ask("open", case="a")["stack"]["cuts"])
    assert (cuts["coronal"]["rows"], cuts["coronal"]["columns"]) == (20, 24)
    coronal = np.zeros((20, 24), int)
    coronal[0, 1] = 1  # at the top, which is the head, and on the patient's right
    answer = reader.draw(coronal, case="a", plane="coronal", slice=5)
    assert answer["case"]["finished_slices"] == 1
    ((k, j, i),) = np.argwhere(stored(reader) == 1)
    assert (k, i) == (19, 1) and (stored(reader)[:, j] != UNDRAWN).all()
    assert reader.look(case="a", slice=19)["drawn"].reshape(22, 24)[j, 1] == 1
    assert serve(tmp_path / "scans").ask("status")["finished_slices"] == 1


def test_a_piece_is_removed_or_kept_through_all_slices(tmp_path, serve):
    mask = np.zeros(CUBE[::-1], int)
    mask[2:9, 4:8, 4:8], mask[5:20, 20:30, 20:30], mask[12, 0, 0], mask[0, 10:12] = 1, 1, 1, 2
    reader = serve(with_mask(tmp_path, mask))
    at = {"case": "a", "slice": 6, "row": 5, "column": 5}
    assert reader.ask("piece", id="flat", within_slice=True, **at)["changed"] == 16
    reader.ask("undo", case="a", of="flat")
    assert reader.ask("piece", id="gone", **at)["changed"] == 7 * 16
    assert not stored(reader)[:, 4:8, 4:8].any()
    reader.ask("undo", case="a", of="gone")
    assert reader.ask("piece", keep=True, **at)["changed"] == 1500 + 1
    mask[5:20, 20:30, 20:30] = mask[12, 0, 0] = 0
    assert np.array_equal(stored(reader), mask)
    with pytest.raises(RefusedError, match="Click on a structure"):
        reader.ask("piece", **at | {"row": 0})


def test_the_layers_around_a_removed_island_close_the_hole(tmp_path, serve):
    clean = np.stack([picture((1, 2, 0, 6, 20), (2, 6, 0, 12, 20), (3, 12, 0, 14, 20), rest=0)] * 3)
    mask = clean.copy()
    mask[1, 3:5, 5:9] = 3
    reader = serve(with_mask(tmp_path, mask, AXIAL, LAYERS))
    reader.ask("piece", case="a", slice=1, row=3, column=5)
    assert np.array_equal(stored(reader), clean)


def test_smoothing_evens_out_one_structure_and_spares_the_others(tmp_path, serve):
    ball = np.linalg.norm(np.indices(CUBE[::-1]).T - (10, 16, 16), axis=3).T <= 8
    mask = ball.astype(int)
    mask[10, 16, 24:30], mask[10, 16, 16], mask[10, 14, 14] = 1, 0, 2  # a spike, a hole, another
    reader = serve(with_mask(tmp_path, mask))
    reader.ask("smooth", case="a", value=1)
    smooth = stored(reader)
    assert (smooth[10, 16, 28], smooth[10, 16, 16], smooth[10, 14, 14]) == (0, 1, 2)
    assert dice(smooth == 1, ball) > 0.93
    with pytest.raises(RefusedError, match="would erase it"):
        reader.ask("smooth", case="a", value=2)


def ring(outer):
    return np.where(disc(outer - 3), 2, np.where(disc(outer), 1, UNDRAWN))


def test_a_fill_is_a_proposal_until_it_is_kept(tmp_path, serve):
    reader = serve(scans(tmp_path, "a", shape=CUBE, affine=ISOTROPIC))
    with pytest.raises(RefusedError, match="at least two slices"):
        reader.ask("fill", case="a", values=[1, 2])
    for n, radius in ((4, 6), (12, 14)):
        reader.draw(ring(radius), case="a", slice=n)
    drawn = stored(reader)
    assert reader.ask("fill", case="a", values=[1, 2])["filled"] == [*range(5, 12)]
    fill = shown(reader, kind="fill", shape=CUBE)
    assert dice(fill[8] == 1, ring(10.5) == 1) > 0.75 and dice(fill[8] == 2, disc(7.5)) > 0.9
    assert np.array_equal(stored(reader), drawn)
    with pytest.raises(RefusedError, match="Keep or discard"):
        reader.ask("decide", case="a", decision="accepted")
    reader.ask("edit", case="a", slice=6, runs=[[0, 1, UNDRAWN, 0]])  # which leaves its fill out
    assert reader.ask("status", place={"case": "a"})["filled"] == [5, 7, 8, 9, 10, 11]
    reader.ask("keep_fill", id="keep", case="a")
    kept = stored(reader)
    assert np.array_equal(kept[7:12], fill[7:12]) and 1 not in kept[6]
    assert np.array_equal(kept[[4, 12]], drawn[[4, 12]])
    reader.ask("undo", case="a", of="keep")
    assert (stored(reader)[7:12] == UNDRAWN).all()
    reader.ask("fill", case="a", values=[1])
    reader.ask("drop_fill", case="a")
    assert "fill" not in reader.look(case="a", slice=8)


def test_a_fill_does_not_reach_for_a_far_empty_slice(tmp_path, serve):
    reader = serve(scans(tmp_path, "a", shape=CUBE, affine=ISOTROPIC))
    for n, labels in ((0, 0 * disc(8)), (14, 1 * disc(8)), (17, 1 * disc(8)), (20, 0 * disc(8))):
        reader.draw(labels, case="a", slice=n)
    assert reader.ask("fill", case="a", values=[1])["filled"] == [15, 16, 18, 19]


def test_a_cines_frames_are_filled_between(tmp_path, serve):
    reader = serve(scans(tmp_path, "a", shape=(32, 32, 3, 7)))
    for frame, radius in ((1, 14), (5, 6)):
        reader.draw(ring(radius), case="a", slice=1, component=frame)
    answer = reader.ask("fill", case="a", slice=1, values=[1, 2], along="frames")
    assert answer["filled"] == [2, 3, 4]
    reader.ask("keep_fill", case="a")
    cine = stored(reader)
    assert (np.diff((cine[1:6, 1] == 2).sum(axis=(1, 2))) < 0).all()
    assert (cine[:, [0, 2]] == UNDRAWN).all() and (cine[[0, 6]] == UNDRAWN).all()


class Threshold:
    """Stands in for SAM: what is bright in the box, less any column that is clicked away."""

    encodings = 0

    def __init__(self, folder):
        self.folder = folder

    def encode(self, image, box, spacing=None):
        Threshold.encodings += 1
        inside = np.zeros(image.shape, bool)
        inside[box[0] : box[2], box[1] : box[3]] = True
        return inside & (image > 50)

    def segment(self, encoded, clicks=()):
        outline = encoded.copy()
        outline[:, [click.column for click in clicks if not click.inside]] = False
        return outline


def test_the_box_tool_downloads_only_when_the_reader_agrees(tmp_path, serve, monkeypatch):
    downloads = []
    monkeypatch.setattr(sam, "weights_folder", lambda folder=None: None)
    monkeypatch.setattr(sam, "download_weights", lambda: downloads.append(1) or tmp_path)
    monkeypatch.setattr(sam, "BoxSegmenter", Threshold)
    reader = serve(scans(tmp_path))
    box = {"case": "a", "slice": 1, "box": [2, 3, 10, 12]}
    assert reader.ask("box_weights")["state"] == "absent"
    with pytest.raises(RefusedError, match="not downloaded"):
        reader.ask("box", **box)
    assert downloads == []
    reader.ask("box_weights", download=True)
    eventually(lambda: reader.ask("status")["box"]["state"] == "ready")
    expected = (reader.look(case="a", slice=1)["image"] > 50).reshape(16, 20)
    expected &= picture((1, 2, 3, 10, 12)) == 1
    assert np.array_equal(decode(reader.ask("box", **box)["outline"]), expected.ravel())
    encodings, expected[:, 4] = Threshold.encodings, False
    outline = decode(reader.ask("box", **box, clicks=[[5, 4, False]])["outline"])
    assert np.array_equal(outline, expected.ravel())
    assert (downloads, Threshold.encodings) == ([1], encodings)
    with pytest.raises(RefusedError, match="within the slice"):
        reader.ask("box", **box | {"box": [2, 3, 17, 12]})


def test_a_local_folder_serves_the_box_tool_with_no_network(tmp_path, serve, monkeypatch):
    monkeypatch.setattr(sam, "download_weights", pytest.fail)
    monkeypatch.setattr(sam, "BoxSegmenter", Threshold)
    (weights := tmp_path / "weights").mkdir()
    with pytest.raises(sam.LaminaError, match="has no config.json"):
        serve(scans(tmp_path), box_weights=weights)
    for name in ("config.json", "model.safetensors"):
        (weights / name).touch()
    reader = serve(tmp_path / "scans", box_weights=weights)
    assert decode(reader.ask("box", case="a", box=[0, 0, 16, 20])["outline"]).any()
