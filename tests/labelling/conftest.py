from contextlib import ExitStack

import pytest

from benchmarks.reader import Reader
from lamina.labelling import label
from tests.prediction.conftest import project as project


@pytest.fixture
def serve():
    """Start a server after stopping the last, by default with no training. Gives a `Reader`."""
    with ExitStack() as running:

        def serve(data, start=label, **options):
            running.close()
            options = {"train": False} | options if start is label else options
            served = running.enter_context(start(data, **options))
            reader = Reader(served.address)
            reader.url, reader.folder = served.address, served.folder
            return reader

        serve.stop = running.close
        yield serve
