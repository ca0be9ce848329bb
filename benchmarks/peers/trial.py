"""One figure of one peer. Each kind of peer has a `load(job, device, built)` that returns its trials."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any, Callable, ContextManager, Protocol, Sequence

import torch
from fmoe_worker.runtime.timing import median_seconds
from performance.shapes import Layer, routings

Call = Callable[[], Any]


class Trial(Protocol):
    # The `op` and `shape`, and `peer` or `leaves_out_sorting` where they apply.
    row: dict[str, Any]

    def warm(self) -> None:
        """Does all that compiles. Other peers are at work meanwhile."""

    def seconds(self) -> float:
        """For one call, with the machine to itself."""


@dataclass
class GraphTrial:
    """As `bench` does it: the calls, each with its own routing, are replayed as one graph."""

    row: dict[str, Any]
    make_calls: Callable[[], Sequence[Call]]
    verify: Callable[[Any], None] = lambda output: None
    scope: Callable[[], ContextManager[object]] = contextlib.nullcontext
    _calls: Sequence[Call] = field(default=(), init=False)

    def warm(self) -> None:
        with self.scope():
            self._calls = self.make_calls()
            output = self._calls[0]()
        self.verify(output)

    def _call_all(self) -> Any:
        with self.scope():
            for call in self._calls[:-1]:
                call()
            return self._calls[-1]()

    def seconds(self) -> float:
        if torch.cuda.is_initialized():
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                output = self._call_all()
            seconds = median_seconds(graph.replay)
        else:
            seconds, output = median_seconds(self._call_all), self._call_all()
        # A back end that overwrote its input would by now be working on other values.
        self.verify(output)
        return seconds / len(self._calls)


def draw_ids(layer: Layer, device: torch.device) -> torch.Tensor:
    return torch.tensor(routings(layer), dtype=torch.int32, device=device)
