"""The picker and the stopping signal, with proposals that are made by hand."""

import numpy as np
import pytest

from lamina.labelling import requests
from lamina.labelling.messages import Proposal, Setup
from lamina.labelling.opening import open_project
from lamina.labelling.session import Session
from lamina.labelling.stopping import signal
from lamina.labelling.store import Store
from tests.labelling.builders import SHAPE, UNDRAWN, picture, scans, stored

WHOLE = (slice(None),) * 3


@pytest.fixture
def session(tmp_path):
    data = scans(tmp_path, "abcd")
    table = "image,patient,split\na.nii.gz,P,\nb.nii.gz,P,\nc.nii.gz,Q,\nd.nii.gz,R,test\n"
    (data / "cases.csv").write_text(table)
    project = open_project(data, tmp_path / "out", None)
    return Session(Store(project), Setup(project.model, tmp_path / "cache"))


def propose(session, name, labels, doubt=(0, 0, 0)):
    voxels = np.stack([labels] * 3).T.astype(np.uint8)
    part = Proposal(name, (*SHAPE, 1), 0, WHOLE, voxels, "axial", dict(enumerate(doubt)), 1)
    session.trainer.listen(part)


def edit(session, runs, case=0, index=1):
    session.edit(requests.Edit(case=case, slice=index, runs=runs))


def test_the_pick_is_the_most_doubted_slice_of_the_patients_drawn_least(session):
    edit(session, [(0, 320, UNDRAWN, 0)])
    doubts = {"a": (0.8, 0.9, 0.1), "b": (0.7, 0, 0), "c": (0.2, 0.1, 0.5), "d": (1, 1, 1)}
    for name, doubt in doubts.items():
        propose(session, name, picture(rest=0), doubt)
    first, second = session.next(), session.next()
    assert (first["place"]["case"], first["place"]["slice"]) == (2, 2)
    assert "doubts most" in first["reason"]
    assert (second["place"]["case"], second["place"]["slice"]) == (0, 0)  # its 1 is finished
    rest = list(iter(lambda: session.next()["place"], None))
    assert len(rest) == 6 and {place["case"] for place in rest} == {0, 1, 2}


def test_the_match_is_of_the_proposal_before_the_first_stroke(session):
    propose(session, "a", picture((1, 0, 0, 1, 6), rest=0))
    session.slice(requests.Place(case=0, slice=1))
    edit(session, [(0, 2, UNDRAWN, 1)])
    propose(session, "a", picture((1, 0, 0, 1, 2), rest=0))  # which has learned from that stroke
    session.slice(requests.Place(case=0, slice=1))
    edit(session, [(2, 318, UNDRAWN, 0)])
    assert session.status(requests.Watching())["match"]["curve"] == [2 * 2 / (6 + 2)]
    edit(session, [(2, 318, 0, UNDRAWN)])
    assert session.status(requests.Watching())["match"]["curve"] == []


def test_accepting_keeps_what_was_seen_and_not_a_later_proposal(session):
    early, late = (picture((value, 0, 0, 4, 4), rest=0) for value in (1, 2))
    propose(session, "a", early)
    session.slice(requests.Place(case=0, slice=1))
    propose(session, "a", late)
    session.decide(requests.Verdict(case=0, decision="accepted"))
    assert np.array_equal(stored(session.project.folder), [late, early, late])


def test_the_signal_levels_off_only_when_the_match_stops_rising():
    poor, good = [{1: (3, 10)}] * 8, [{1: (4, 10), 2: (5, 10)}] * 8
    rising, level = signal([*poor, {}, *good]), signal(good * 2)
    assert rising["gain"] == pytest.approx(0.9 - 0.6) and not rising["levelled"]
    assert level["levelled"] and not signal(good)["levelled"]
