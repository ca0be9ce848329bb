"""Times an engine's calls under graph replay: the Python counterpart of harness/worker/timer.cpp."""

from __future__ import annotations

import gc
import itertools
import math
import statistics
import time
from typing import Callable, Sequence

import torch

from .adapter import Bound, Tensors
from .protocol import Header, Message, Skip

SAMPLE_SECONDS = 0.01
ENOUGH_SECONDS = 0.3
SAMPLES = 7
# Threads take this long to settle on their cores.
HOST_WARM_UP_SECONDS = 0.15

Work = Callable[[], object]


def _synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def median_seconds(one_round: Work, warm_up_seconds: float = 0) -> float:
    spent: list[float] = []

    def sample(rounds: int) -> float:
        _synchronize()
        start = time.perf_counter()
        for _ in range(rounds):
            one_round()
        _synchronize()
        spent.append(time.perf_counter() - start)
        return spent[-1] / rounds

    sample(1)
    while sum(spent) < warm_up_seconds:
        sample(1)
    spent.clear()
    samples = [sample(1)]
    rounds = math.ceil(SAMPLE_SECONDS / max(samples[0], 1e-5))
    if rounds > 1:
        samples = [sample(rounds)]
    while len(samples) < SAMPLES and sum(spent) < ENOUGH_SECONDS:
        samples.append(sample(rounds))
    return statistics.median_low(samples)


class Timer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._on_gpu = device.type != "cpu"
        self._fixed: Tensors = {}

    def hold(self, request: Message) -> None:
        self._fixed = {}
        gc.collect()
        torch.cuda.empty_cache()
        self._fixed = self._tensors(request.header["specs"], request.blobs)

    def seconds(self, request: Message, bind: Callable[[Tensors], Bound]) -> float:
        """For one call."""
        header, specs = request.header, request.header["signature"]["inputs"]
        copies = [{**self._fixed, **self._tensors(specs, request.blobs)} for _ in range(header["copies"])]
        routed = next((spec for spec in specs if spec["dtype"] == "int32"), specs[0])
        routings = [self._filled(routed, blob) for blob in request.blobs[len(specs) :]]
        calls: int = header["calls"]
        if header["on_host"]:
            bounds = [bind(copies[0])]
            replay, turns = self._captured(bounds), itertools.cycle(routings)
            seconds = median_seconds(
                lambda: (copies[0][routed["name"]].copy_(next(turns)), replay()), HOST_WARM_UP_SECONDS
            )
        else:
            changes = [{routed["name"]: routing} for routing in routings] or [{}]
            bounds = [bind({**copies[i % len(copies)], **changes[i % len(changes)]}) for i in range(calls)]
            seconds = median_seconds(self._captured(bounds))
        bounds[0].verify()
        return seconds / calls

    def _tensors(self, specs: Sequence[Header], patterns: Sequence[bytearray]) -> Tensors:
        return {spec["name"]: self._filled(spec, pattern) for spec, pattern in zip(specs, patterns)}

    def _filled(self, spec: Header, pattern: bytearray) -> torch.Tensor:
        where = {"pin_memory": self._on_gpu} if spec["pinned"] else {"device": self._device}
        tensor: torch.Tensor = torch.empty(spec["shape"], dtype=getattr(torch, spec["dtype"]), **where)
        memory = tensor.view(-1).view(torch.uint8)
        done = min(len(pattern), len(memory))
        memory[:done] = torch.frombuffer(pattern, dtype=torch.uint8)[:done]
        while done < len(memory):
            memory[done : 2 * done] = memory[: min(done, len(memory) - done)]
            done *= 2
        return tensor

    def _captured(self, bounds: Sequence[Bound]) -> Work:
        if bounds[0].why_not_captured:
            raise Skip(bounds[0].why_not_captured)

        def call(some: Sequence[Bound] = bounds) -> None:
            for bound in some:
                for part in bound.parts:
                    part()

        for bound in bounds:
            bound.prepare()
        call(bounds[:1])
        if not self._on_gpu:
            return call
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            call()
        replay: Work = graph.replay
        return replay
