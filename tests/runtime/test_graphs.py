"""The bookkeeping around CUDA graphs, with stand-ins for torch's own parts."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from lamina import LaminaWarning
from lamina.runtime.hardware import Graphs


@pytest.fixture
def cuda(monkeypatch):
    state = SimpleNamespace(stream="default", pools=[], fault=None)

    @contextmanager
    def stream(new):
        old, state.stream = state.stream, new
        try:
            yield
        finally:
            state.stream = old

    @contextmanager
    def graph(_, pool, capture_error_mode):
        state.pools.append(pool)
        old, state.stream = state.stream, "capturing"
        yield
        if state.fault:  # as in torch, before the stream is put back
            raise state.fault
        state.stream = old

    monkeypatch.setattr(torch.cuda, "stream", stream)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    monkeypatch.setattr(torch.cuda, "Stream", object)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=lambda: None))
    monkeypatch.setattr(torch.cuda.graphs, "graph_pool_handle", object)
    return state


def test_an_ensemble_s_graphs_share_one_pool(cuda):
    graphs = Graphs()
    for size in range(1, 7):
        for forward in (torch.neg, torch.exp) * 2:
            graphs.run(forward, torch.ones(size))
    assert len(cuda.pools) == 2 * 4 and len(set(cuda.pools)) == 1


def test_a_failed_capture_leaves_its_stream_and_is_not_tried_again(cuda):
    graphs, cuda.fault = Graphs(), RuntimeError("operation not permitted")
    with pytest.warns(LaminaWarning, match="step by step"):
        results = [graphs.run(torch.neg, torch.tensor(n)).item() for n in range(4)]
    assert results == [0, -1, -2, -3]
    assert cuda.stream == "default" and len(cuda.pools) == 1
