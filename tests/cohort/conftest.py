import os

import pytest

from tests.prediction.project import Project, Threshold


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr("lamina.prediction.batch.load_model", Threshold)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return Project.make(tmp_path / "project")
