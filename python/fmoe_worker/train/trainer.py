"""Answers the requests about one loaded block's gradients."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from typing import Iterator, Sequence

import torch

from ..layer.block import Block
from ..runtime.protocol import Header, Message, Violation
from .trainee import Step, Trainee
from .weights import Checkpoint, Linear


class Trainer:
    """It touches neither the block nor the checkpoint before the first request."""

    def __init__(self, load_request: Header, block: Block, pool: torch.Tensor) -> None:
        self._load_request = load_request
        self._block = block
        self._pool = pool
        self._trainee: Trainee | None = None
        self._linears: Sequence[Linear] = ()

    def answer(self, request: Message) -> Message:
        if self._trainee is None:
            checkpoint = Checkpoint(self._load_request)
            engine = importlib.import_module(f"fmoe_worker.engines.{request.header['engine']}.train")
            self._trainee = engine.prepare(self._load_request, self._block, checkpoint)
            self._linears = checkpoint.linears
        if request.header["task"] == "step":
            tensors = self._step(self._trainee, request)
        elif request.header["task"] == "logits":
            rows = torch.frombuffer(request.blobs[0], dtype=torch.int32).to(self._pool.device)
            logits = self._trainee.balanced_logits(self._pool[rows.long()])
            tensors = [] if logits is None else [logits.float()]
        else:
            wanted = request.header["linears"]
            tensors = [self._gradient(self._trainee, index).to(self._pool.dtype) for index in wanted]
        return Message({"status": "pass"}, [_joined(tensors)])

    def _gradient(self, trainee: Trainee, index: int) -> torch.Tensor:
        place, linear = trainee.places[index], self._linears[index]
        if place.parameter.grad is None:
            return self._pool.new_zeros(()).expand(linear.rows, linear.depth)
        return place.view.of(place.parameter.grad, linear)

    def _step(self, trainee: Trainee, request: Message) -> list[torch.Tensor]:
        """In the order of StepReply, in suites/train/gradient_trial.hpp."""
        pool = self._pool
        rows, scales, dy = (
            torch.frombuffer(blob, dtype=dtype).to(pool.device)
            for blob, dtype in zip(request.blobs, (torch.int32, torch.float32, pool.dtype))
        )
        dy = dy.view(-1, pool.shape[1])[rows.long()] * scales[:, None].to(pool.dtype)
        step = Step(pool[rows.long()], dy, request.header["ranks"], request.header["is_layout"])
        for place in trainee.places:
            if place.parameter.grad is not None:
                place.parameter.grad.fill_(float("nan"))
                place.parameter.grad = None
        with _new_tensors_hold_nan() if request.header["memory"] == "nan" else contextlib.nullcontext():
            results = trainee.run(step)
        for name, tensor in (("output", results.y), ("input's gradient", results.dx)):
            if tensor.shape != dy.shape:
                raise Violation(f"its {name} has the shape {list(tensor.shape)}, not {list(dy.shape)}")
        norms = [
            torch.linalg.vector_norm(self._gradient(trainee, index), dtype=torch.float64)
            for index in range(len(self._linears))
        ]
        routes = [] if results.routes is None else [results.routes.float()]
        return [torch.stack(norms), *routes, results.y.to(pool.dtype), results.dx.to(pool.dtype)]


@contextlib.contextmanager
def _new_tensors_hold_nan() -> Iterator[None]:
    """This reaches what torch's own kernels allocate in C++, on any device and with any allocator."""
    before = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deterministic")
            yield
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])


def _joined(tensors: Sequence[torch.Tensor]) -> bytearray:
    content = bytearray(sum(one.numel() * one.element_size() for one in tensors))
    start = 0
    for one in tensors:
        place = torch.frombuffer(content, dtype=one.dtype, count=one.numel(), offset=start)
        place.view(one.shape).copy_(one.detach())
        start += one.numel() * one.element_size()
    return content
