import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared" / "data"
LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu",
    "--disable-3d-apis",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in getattr(item, "fixturenames", ()):
            item.add_marker("slow")
            item.add_marker("browser")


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


@pytest.fixture(scope="session")
def quantised(trained, phantoms, tmp_path_factory):
    """That model's file, with an 8-bit network."""
    from lamina.model.quantisation import quantise

    file = tmp_path_factory.mktemp("int8") / "small.safetensors"
    outcome = quantise(trained.model, phantoms, file)
    assert outcome.kept, outcome
    return file


@pytest.fixture(scope="session")
def browser():
    """One for all tests, since a thread can run Playwright only once at a time."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)  # for busy machines
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=LOOPBACK_ONLY)
        yield browser
        browser.close()
