"""One engine's MoE block on one device: the Python counterpart of harness/layer_worker.cpp."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import importlib
import itertools
import os
import sys
from typing import Callable, Iterator, Protocol

import torch

from ..runtime import triton_interpreter
from ..runtime.memory import POISON, poison_free_memory
from ..runtime.obstacles import failed_build
from ..runtime.protocol import Header, Message, Violation, describe
from ..runtime.timing import median_seconds
from .block import Block, Built, Forward, Refused, Undrivable
from .stages import Stages
from .tuned_tables import TunedTables

# The driver reports these whatever we may have asked wrongly of the engine.
DEVICE_ERRORS = ("CUDA error", "CUDA_ERROR", "HIP error", "hipError", "cudaError")


class Trainer(Protocol):
    def answer(self, request: Message) -> Message: ...


class LayerSession:
    def __init__(
        self, request: Header, new_trainer: Callable[[Header, Block, torch.Tensor], Trainer]
    ) -> None:
        self._new_trainer = new_trainer
        self._on_gpu = request["device"]["backend"] != "cpu"
        self._device = torch.device(f"cuda:{request['device']['index']}" if self._on_gpu else "cpu")
        if self._on_gpu:
            torch.cuda.set_device(self._device)
            torch.cuda.set_stream(torch.cuda.Stream())
        elif os.environ.get("TRITON_INTERPRET") == "1":
            triton_interpreter.enable()
        # The checkpoint is ours, and holds all that is needed.
        os.environ["HF_HUB_OFFLINE"] = "1"
        self._tables = TunedTables()
        self._load: Callable[[Header, torch.device, Built], Block] = importlib.import_module(
            f"fmoe_worker.engines.{request['engine']}.layer"
        ).load
        self._version = str(getattr(sys.modules[request["engine"]], "__version__", ""))
        self._request: Header = {}
        self._readback = bytearray()
        self._release()

    def loaded(self) -> Header:
        return {}

    def _release(self) -> None:
        # The graphs go before the weights that they point to.
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}
        self._block = Block(torch.clone)
        self._compiled: Forward | None = None
        self._trainer: Trainer | None = None
        self._built = Built(self._version)
        self._has_answered = False
        self._pool = self._graph_input = torch.empty(0)

    def answer(self, request: Message) -> Message:
        self._request = request.header
        if self._request["do"] == "load":
            self._load_block(request)
            return Message({"status": "pass", "built": dataclasses.asdict(self._built)})
        if self._trainer and self._request["do"] == "train":
            return self._trainer.answer(request)
        # A buffer that an engine first makes in inference mode could not be used in a later training step.
        with torch.no_grad() if self._trainer else torch.inference_mode():
            if self._request["do"] == "capture":
                self._capture(request.header["sizes"])
                return Message({"status": "pass"})
            rows = torch.frombuffer(request.blobs[0], dtype=torch.int32)
            if self._request["do"] == "time":
                return Message({"status": "pass", "seconds": self._seconds(request.header, rows)})
            if self._request["do"] == "stages":
                return Message({"status": "pass", "detail": self._first_wrong_stage(request, rows)})
            output = self._call(request.header, rows)
        self._has_answered = True
        return Message({"status": "pass", "tuned_sizes": self._tables.sizes()}, [output])

    def refusal(self, error: Exception) -> Header:
        """The reply to a request that raised."""
        reply: Header = {
            "status": "skip",
            "detail": describe(error),
            "built": dataclasses.asdict(self._built),
        }
        if isinstance(error, (Refused, Undrivable)):
            return {
                **reply,
                "detail": " ".join(str(error).split())[:300],
                "refused": isinstance(error, Refused),
            }
        if isinstance(error, torch.cuda.OutOfMemoryError):
            return reply
        if cause := failed_build(error):
            return {**reply, "detail": cause}
        if any(words in str(error) for words in DEVICE_ERRORS):
            # torch follows the error with lines of general advice.
            return {**reply, "status": "crash", "detail": str(error).strip().splitlines()[0]}
        # A server compiles its whole model with passes of its own, so our way may be what failed.
        if self._request.get("compiled"):
            return reply
        # Until the block has answered once, the likelier fault is in how we build or call it.
        if isinstance(error, Violation) or self._has_answered:
            return {**reply, "status": "fail"}
        doing = "building" if self._request["do"] == "load" else "the first call of"
        return {**reply, "detail": f"{doing} the layer raised {describe(error)}"}

    def _load_block(self, request: Message) -> None:
        self._release()
        gc.collect()
        if self._on_gpu:
            torch.cuda.empty_cache()
        self._block = self._load(request.header, self._device, self._built)
        if self._on_gpu:
            torch.cuda.synchronize()
        else:
            self._built.capture_sizes, self._built.compiles = [], False
        tokens = torch.frombuffer(request.blobs[0], dtype=getattr(torch, request.header["dtype"]))
        self._pool = tokens.view(-1, request.header["hidden"]).to(self._device)
        if request.header.get("trains"):
            self._trainer = self._new_trainer(request.header, self._block, self._pool)

    def _capture(self, sizes: list[int]) -> None:
        """As a server does: largest first, from one memory pool, over slices of one input."""
        self._graph_input = self._pool[:1].repeat(max(sizes), 1)
        memory = torch.cuda.graph_pool_handle()
        forward = self._block.decode or self._block.forward
        for size in sorted(sizes, reverse=True):
            with self._block.capturing(size), self._block.context(size):
                forward(self._graph_input[:size].clone())
            graph = torch.cuda.CUDAGraph()
            with self._block.capturing(size), self._block.context(size), _capturing(graph, memory):
                # The experts may overwrite their input, which in a server is the attention's output.
                output = forward(self._graph_input[:size].clone())
            self._graphs[size] = graph, output

    def _call(self, request: Header, rows: torch.Tensor) -> memoryview:
        """The output holds until the next call."""
        x = self._pool[rows.to(self._device).long()]
        for workspace in self._block.workspaces():
            workspace.view(torch.uint8).fill_(POISON)
        if request["mode"] == "replay":
            graph, y = self._graphs[len(x)]
            self._graph_input[: len(x)].copy_(x)
            y.fill_(float("nan"))
            graph.replay()
        else:
            poison_free_memory([x])
            with self._block.context(len(x)):
                y = self._eager_function(request)(x)
        if y.shape != x.shape:
            raise Violation(f"its output has the shape {list(y.shape)}, not {list(x.shape)}")
        size = x.numel() * x.element_size()
        # A long batch is hundreds of megabytes, and new pages take longer to get than to fill.
        if len(self._readback) < size:
            self._readback = bytearray(size)
        content = memoryview(self._readback)[:size]
        torch.frombuffer(content, dtype=x.dtype).copy_(y.reshape(-1))
        return content

    def _first_wrong_stage(self, request: Message, rows: torch.Tensor) -> str:
        if self._block.module is None:
            return "The engine does not show its stages."
        stages = Stages(self._block.module, len(rows))
        try:
            content = self._call({"mode": "eager", "compiled": False}, rows)
        finally:
            stages.stop()
        hidden = self._pool.shape[1]
        output = torch.frombuffer(content, dtype=self._pool.dtype).view(-1, hidden).float()
        routed, shared = (
            torch.frombuffer(one, dtype=torch.float32).view(-1, hidden) for one in request.blobs[1:]
        )
        return stages.first_wrong(
            output, rows.tolist(), {**request.header, "routed": routed, "shared": shared}
        )

    def _seconds(self, request: Header, rows: torch.Tensor) -> float:
        """For one call, with the copy of its input, which the experts may overwrite."""
        tokens = request["tokens"]
        batches = itertools.cycle(self._pool[rows.to(self._device).long()].split(tokens))

        def replay() -> None:
            self._graph_input[:tokens].copy_(next(batches))
            self._graphs[tokens][0].replay()

        def call() -> None:
            with self._block.context(tokens):
                self._block.forward(next(batches).clone())

        return median_seconds(replay if request["mode"] == "replay" else call)

    def _eager_function(self, request: Header) -> Forward:
        if request.get("decoding"):
            if self._block.decode is None:
                raise Undrivable("its block does not tell decoding from prefill")
            return self._block.decode
        if not request["compiled"]:
            return self._block.forward
        if self._compiled is None:
            self._compiled = torch.compile(self._block.forward, dynamic=True)
        return self._compiled


@contextlib.contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, memory: object) -> Iterator[None]:
    """torch.cuda.graph would collect garbage and empty the allocator for each size, which takes minutes."""
    torch.cuda.synchronize()
    gc.disable()
    graph.capture_begin(memory)
    try:
        yield
        graph.capture_end()
    finally:
        gc.enable()
