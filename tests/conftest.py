import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared" / "data"


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not SHARED.is_dir():
        pytest.skip("the public scans are absent")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def shared():
    return SHARED


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    from lamina.phantoms import write_phantoms

    return write_phantoms(tmp_path_factory.mktemp("phantoms"), patients=10, size=(48, 40, 4))


@pytest.fixture(scope="session")
def trained(phantoms, tmp_path_factory):
    """A small U-Net that has learned the phantoms."""
    import lamina
    from tests.training.settings import SMALL

    return lamina.train(phantoms, tmp_path_factory.mktemp("run"), epochs=20, config=SMALL)
