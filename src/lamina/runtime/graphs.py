"""CUDA graphs, which replay a recorded pass without the cost of launching each kernel."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from lamina.core.errors import warn
from lamina.runtime.memory import is_out_of_memory

Pass = Callable[[Tensor], Tensor]
_Recording = tuple[torch.cuda.CUDAGraph, Tensor, Tensor]  # with its input and its output
_MOST_SHAPES = 4  # for each pass


def own_stream() -> AbstractContextManager[object]:
    """To go around a capture. torch does not leave the stream of one that fails, and this does."""
    return torch.cuda.stream(torch.cuda.Stream())


class Graphs:
    """Records a pass when it gets the same shape twice in a row, and replays it from then on.

    All graphs share one memory pool, so an ensemble needs the working memory of one network. That
    is safe since they run one at a time, and each result is copied out before the next runs.
    """

    def __init__(self) -> None:
        self.recorded: dict[tuple[Pass, torch.Size], _Recording] = {}
        self.recording = True
        self._last_shapes: dict[Pass, torch.Size] = {}
        self._counts: Counter[Pass] = Counter()
        self._pool = torch.cuda.graphs.graph_pool_handle()

    def run(self, forward: Pass, images: Tensor) -> Tensor:
        key = forward, images.shape
        repeated = self._last_shapes.get(forward) == images.shape
        self._last_shapes[forward] = images.shape
        has_room = self.recording and self._counts[forward] < _MOST_SHAPES
        if repeated and has_room and key not in self.recorded:
            self._record(forward, images)
        if key not in self.recorded:
            return forward(images)
        graph, source, result = self.recorded[key]
        source.copy_(images)
        graph.replay()
        return result.clone()

    def release(self) -> None:
        """Give the pool back, and record no more."""
        self.recorded.clear()
        self.recording = False

    def _record(self, forward: Pass, images: Tensor) -> None:
        graph, source = torch.cuda.CUDAGraph(), images.clone()
        try:
            with (
                own_stream(),
                torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"),
            ):
                result = forward(source)
        except RuntimeError as error:
            self.release()
            if not is_out_of_memory(error):
                warn(f"This network cannot run as a CUDA graph, so it runs step by step ({error}).")
        else:
            self.recorded[forward, images.shape] = graph, source, result
            self._counts[forward] += 1
