"""The picker, the stopping signal and the record of who made a mask, with hand-made proposals."""

import numpy as np
import pytest

from lamina.datasets import open_dataset
from lamina.labelling import requests
from lamina.labelling.drawing import SliceKey
from lamina.labelling.modes import DrawingSession
from lamina.labelling.project import open_project
from lamina.labelling.project_store import ProjectStore
from lamina.labelling.suggestions import stopping_signal
from lamina.labelling.tools import BoxTool
from lamina.labelling.training_process import Proposal, TrainingProcess, TrainingSetup
from tests.labelling.builders import SHAPE, UNDRAWN, picture, scans, voxels

WHOLE = (slice(None),) * 3


@pytest.fixture
def session(tmp_path):
    data = scans(tmp_path, "abcd")
    table = "image,patient,split\na.nii.gz,P,\nb.nii.gz,P,\nc.nii.gz,Q,\nd.nii.gz,R,test\n"
    (data / "cases.csv").write_text(table)
    training = TrainingProcess(TrainingSetup(tmp_path / "model.safetensors", tmp_path / "cache"))
    return DrawingSession(ProjectStore(open_project(data, tmp_path / "out")), BoxTool(), training)


def propose(session, name, labels, doubt=(0, 0, 0)):
    volume = np.stack([labels] * 3).T.astype(np.uint8)
    doubts = {SliceKey(2, 0, n): own for n, own in enumerate(doubt)}
    session.training.listen(Proposal(name, (*SHAPE, 1), 0, WHOLE, volume, doubts))


def edit(session, runs, case="a", **facts):
    session.edit(requests.Edit(case=case, slice=1, runs=runs, **facts))


def test_the_pick_is_the_most_doubted_slice_of_the_patients_drawn_least(session):
    edit(session, [(0, 320, UNDRAWN, 0)])
    doubts = {"a": (0.8, 0.9, 0.1), "b": (0.7, 0, 0), "c": (0.2, 0.1, 0.5), "d": (1, 1, 1)}
    for name, doubt in doubts.items():
        propose(session, name, picture(rest=0), doubt)
    first, second = session.next(), session.next()
    assert (first["place"]["case"], first["place"]["slice"]) == ("c", 2)
    assert "doubts most" in first["reason"]
    assert (second["place"]["case"], second["place"]["slice"]) == ("a", 0)  # its 1 is finished
    rest = list(iter(lambda: session.next()["place"], None))
    assert len(rest) == 6 and {place["case"] for place in rest} == set("abc")


def test_the_match_is_of_the_proposal_before_the_first_stroke(session):
    propose(session, "a", picture((1, 0, 0, 1, 6), rest=0))
    session.slice(requests.View(case="a", slice=1))
    edit(session, [(0, 2, UNDRAWN, 1)])
    propose(session, "a", picture((1, 0, 0, 1, 2), rest=0))  # which has learned from that stroke
    session.slice(requests.View(case="a", slice=1))
    edit(session, [(2, 318, UNDRAWN, 0)], id="finish")
    assert session.status(requests.Status())["match"]["curve"] == [2 * 2 / (6 + 2)]
    session.undo(requests.Undo(case="a", of="finish"))
    assert session.status(requests.Status())["match"]["curve"] == []


def test_accepting_keeps_what_was_seen_and_not_a_later_proposal(session):
    early, late = (picture((value, 0, 0, 4, 4), rest=0) for value in (1, 2))
    propose(session, "a", early)
    session.slice(requests.View(case="a", slice=1))
    session.slice(requests.View(case="a", slice=2, preview=True))
    propose(session, "a", late)
    session.decide(requests.Verdict(case="a", decision="accepted"))
    session.close()
    assert np.array_equal(voxels(session.store.folder / "labels/a.nii.gz"), [late, early, late])


def test_a_mask_is_a_models_only_if_its_proposal_was_shown(session):
    for name in "abcd":
        propose(session, name, picture((1, 0, 0, 4, 4), rest=0))
        session.slice(requests.View(case=name, slice=1))
    edit(session, [(0, 320, UNDRAWN, 2)], "a", finish=True, assisted=False)
    session.decide(requests.Verdict(case="a", decision="accepted", proposals=False))
    edit(session, [(0, 320, UNDRAWN, 2)], "b", finish=True, assisted=True)
    for name in "cd":
        session.decide(requests.Verdict(case=name, decision="accepted"))
    edit(session, [(0, 1, 1, 2)], "d")
    session.close()
    authors = [case.author for case in open_dataset(session.store.folder).cases]
    assert authors == ["person", "corrected", "accepted", "corrected"]
    assert 1 not in voxels(session.store.folder / "labels/a.nii.gz")


def test_the_signal_levels_off_only_when_the_match_stops_rising():
    poor, good = [{1: (3, 10)}] * 8, [{1: (4, 10), 2: (5, 10)}] * 8
    rising, level = stopping_signal([*poor, {}, *good]), stopping_signal(good * 2)
    assert rising["gain"] == pytest.approx(0.9 - 0.6) and not rising["levelled"]
    assert level["levelled"] and not stopping_signal(good)["levelled"]
