import tarfile
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def stored(request, tmp_path, monkeypatch):
    """Work in a copy of the test module's `ARCHIVE`."""
    with tarfile.open(Path(__file__).with_name(request.module.ARCHIVE)) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
