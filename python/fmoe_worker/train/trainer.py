"""Answers the requests about one loaded block's gradients."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from typing import Iterator, Sequence

import torch

from ..layer.block import Block, Refused
from ..runtime.protocol import Header, Message, Violation
from .trainee import Results, Step, Trainee
from .weights import Checkpoint, Linear

# A power of two changes no rounding in bf16. These take dy, of about 2^-6, past both ends of fp16's range.
DY_SCALES = {"tiny_dy": 2.0**-24, "large_dy": 2.0**24}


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
            return self._step(self._trainee, request)
        if request.header["task"] == "logits":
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

    def _read_step(self, request: Message) -> Step:
        pool, use = self._pool, request.header["use"]
        if use in DY_SCALES and pool.dtype != torch.bfloat16:
            raise Refused("only bf16 has the range for a scaled dy")
        rows, scales, dy = (
            torch.frombuffer(blob, dtype=dtype).to(pool.device)
            for blob, dtype in zip(request.blobs, (torch.int32, torch.float32, pool.dtype))
        )
        rows, scales = rows.long(), scales * DY_SCALES.get(use, 1)
        dy = dy.view(-1, pool.shape[1])
        # The pool ends in padding, which is not finite and has no dy.
        later_x = pool[(rows + 1) % len(dy)] if use == "second_forward" else None
        dy = dy[rows] * scales[:, None].to(pool.dtype)
        return Step(pool[rows], dy, request.header["ranks"], request.header["is_layout"], use, later_x)

    def _step(self, trainee: Trainee, request: Message) -> Message:
        """Its tensors are in the order of StepReply, in suites/train/gradient_trial.hpp."""
        step = self._read_step(request)
        for place in trainee.places:
            if place.parameter.grad is not None:
                place.parameter.grad.fill_(float("nan"))
                place.parameter.grad = None
        with _new_tensors_hold_nan() if request.header["memory"] == "nan" else contextlib.nullcontext():
            results = trainee.run(step)
        for name, tensor in (("output", results.y), ("input's gradient", results.dx)):
            if tensor.shape != step.dy.shape:
                raise Violation(f"its {name} has the shape {list(tensor.shape)}, not {list(step.dy.shape)}")
        if step.use in DY_SCALES:
            _scale_gradients(trainee, results, 1 / DY_SCALES[step.use])
        norms = [
            torch.linalg.vector_norm(self._gradient(trainee, index), dtype=torch.float64)
            for index in range(len(self._linears))
        ]
        routes = [] if results.routes is None else [results.routes.float()]
        states = [one.to(self._pool.dtype) for one in (results.y, results.dx)]
        # This is no Violation, after which the next back end would need a new worker.
        detail = results.overwritten and f"its backward pass overwrites {results.overwritten}"
        return Message(
            {"status": "pass", "detail": detail}, [_joined([torch.stack(norms), *routes, *states])]
        )


def _scale_gradients(trainee: Trainee, results: Results, factor: float) -> None:
    parameters = {place.parameter for place in trainee.places}
    for gradient in (results.dx, results.routes, *(one.grad for one in parameters)):
        if gradient is not None:
            gradient.mul_(factor)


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
