"""One engine or plug-in on one device: the Python counterpart of harness/worker/worker.cpp."""

from __future__ import annotations

import gc
import random
from typing import Sequence

import torch

from .adapter import Bound, Tensors, require
from .memory import POISON, Guarded, GuardedAllocations, Resident, read_checked
from .obstacles import failed_build
from .paths import LoadedPaths
from .protocol import Header, Message, Skip, Violation, describe
from .timing import Timer
from .trace import trace_call

MOST_IDLE_BYTES = 1 << 30


def _key(request: Header) -> str:
    return f"{request['op']}/{request['impl']}"


class Session:
    def __init__(self, request: Header) -> None:
        self._on_gpu = request["device"]["backend"] != "cpu"
        self._device = (
            torch.device("cuda", request["device"]["index"]) if self._on_gpu else torch.device("cpu")
        )
        # Any other engine is broken by such a torch. Alone, it is only no part of this GPU's stack.
        out_of_scope = self._on_gpu and request["engine"] == "torch" and not torch.backends.cuda.is_built()
        if self._on_gpu and not out_of_scope:
            torch.cuda.set_device(self._device)
            torch.cuda.set_stream(torch.cuda.Stream())
        # Several workers run at once, and none computes on the host.
        torch.set_num_threads(1)
        self._paths = LoadedPaths(request)
        if out_of_scope:
            self._paths.absent = dict.fromkeys(request["needed"], "this torch is built for the CPU alone")
        else:
            self._paths.load(request["needed"])
        # An engine's own constants are many, and a plug-in's result is as often `zeros` as `empty`.
        self._guards_filled = "builtin" not in request["source"]

        self._fixed = Resident()
        self._inputs: list[Guarded] = []
        self._output_specs: list[Header] = []
        self._overwrites: tuple[str, ...] = ()
        self._bound = Bound([])
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._order = random.Random(request["order_seed"])
        self._capturing = False
        self._outputs: Sequence[torch.Tensor] = ()
        self._allocated: list[Guarded] = []
        self._timer = Timer(self._device)

    def loaded(self) -> Header:
        paths = self._paths
        return {"absent": paths.absent, "unknown": paths.unknown, "findings": paths.findings}

    def answer(self, request: Message) -> Message:
        verb = request.header["do"]
        reply = Message({"status": "pass"})
        if verb == "call":
            return Message(reply.header, self._run(request.blobs))
        if verb == "begin":
            self._begin(request)
            reply.header["declares"] = {
                name: value for name, value in self._bound.declares.items() if value is not None
            }
        elif verb == "capture":
            self._capture()
        elif verb == "end":
            self._fixed.require_intact()
            reply.header["detail"] = self._bound.note()
            self._release()
            # A dropped graph's memory serves nothing else until it is given back, and a hunt drops thousands.
            if (
                self._on_gpu
                and torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_IDLE_BYTES
            ):
                torch.cuda.empty_cache()
        elif verb == "trace":
            reply.header["body"] = self._trace(request.header)
        elif verb == "hold":
            self._timer.hold(request)
        elif verb == "time":
            reply.header["seconds"] = self._timer.seconds(
                request, lambda tensors: self._bind(request.header, tensors)
            )
        else:
            raise ValueError(f"unknown request {verb}")
        return reply

    def refusal(self, error: Exception) -> Header:
        """The reply to a request that raised."""
        if not isinstance(error, (Skip, Violation)) and (cause := failed_build(error)):
            return {"status": "skip", "detail": cause, "obstacle": True}
        if self._capturing or not self._device_works():
            return {"status": "crash", "detail": describe(error)}
        if isinstance(error, (Skip, torch.cuda.OutOfMemoryError)):
            return {"status": "skip", "detail": str(error)[:200] or describe(error)}
        return {"status": "fail", "detail": str(error) if isinstance(error, Violation) else describe(error)}

    def _device_works(self) -> bool:
        try:
            self._synchronize()
        except RuntimeError:
            return False
        return True

    def _synchronize(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

    def _allocate(self, specs: list[Header]) -> list[Guarded]:
        for spec in specs:
            require(hasattr(torch, spec["dtype"]), f"this torch has no {spec['dtype']}")
        return [
            Guarded(
                spec["name"],
                spec["shape"],
                getattr(torch, spec["dtype"]),
                self._device,
                pinned=spec["pinned"],
            )
            for spec in specs
        ]

    def _release(self) -> None:
        # The graphs go first, since they point into the tensors.
        self._graphs = []
        self._bound, self._outputs, self._allocated, self._inputs = Bound([]), (), [], []

    def _begin(self, request: Message) -> None:
        signature = request.header["signature"]
        self._release()
        if request.blobs or not signature["fixed"]:
            self._fixed = Resident()
            self._fixed = Resident(self._allocate(signature["fixed"]), request.blobs)
            self._synchronize()
        self._inputs = self._allocate(signature["inputs"])
        self._output_specs = signature["outputs"]
        self._bound = self._bind(
            request.header, {buffer.name: buffer.tensor for buffer in self._fixed.buffers + self._inputs}
        )
        self._overwrites = self._paths.overwrites(_key(request.header))

    def _bind(self, request: Header, tensors: Tensors) -> Bound:
        return self._paths.bind(_key(request), request["shape"], tensors)

    def _trace(self, request: Header) -> str:
        specs = request["signature"]["inputs"] + request["signature"]["fixed"]
        tensors = {buffer.name: buffer.tensor for buffer in self._allocate(specs)}
        key = _key(request)
        return trace_call(
            self._paths.function(key),
            lambda stand_in: self._paths.bind(key, request["shape"], tensors, stand_in),
            tensors,
            request["op"] if request["impl"].startswith("plugin.") else "",
        )

    def _launch(self, part: int) -> None:
        allocations = GuardedAllocations(self._device, filled_too=self._guards_filled)
        with allocations:
            result = self._bound.parts[part]()
        self._outputs = [result] if isinstance(result, torch.Tensor) else result or self._bound.outputs
        self._allocated += allocations.buffers

    def _capture(self) -> None:
        if self._bound.why_not_captured:
            raise Skip(self._bound.why_not_captured)
        # As for a plug-in, a replay on the cpu back end is another call.
        if not self._on_gpu:
            return
        graphs = [torch.cuda.CUDAGraph() for _ in self._bound.parts]
        self._allocated = []
        self._capturing = True
        # Freeing pinned memory would end the capture. torch.cuda.graph collects first, which takes longer
        # than most cases.
        gc.disable()
        for part, graph in enumerate(graphs):
            graph.capture_begin()
            self._launch(part)
            graph.capture_end()
        gc.enable()
        self._capturing = False
        self._graphs = graphs

    def _run(self, contents: list[bytearray]) -> list[bytearray]:
        for buffer, content in zip(self._inputs, contents):
            buffer.write(content, watch=buffer.name not in self._overwrites)
        for output in self._bound.outputs:
            output.view(torch.uint8).fill_(POISON)
        self._bound.prepare()
        if not self._graphs:
            self._allocated = []
        parts = range(len(self._bound.parts))
        for part in self._order.sample(parts, len(parts)):
            if self._graphs:
                self._graphs[part].replay()
            else:
                self._launch(part)
        self._synchronize()
        self._bound.verify()
        for spec, output in zip(self._output_specs, self._outputs):
            if not isinstance(output, torch.Tensor):
                raise Violation(f"{spec['name']} is {type(output).__name__}, expected a tensor")
        results = read_checked(self._outputs, self._allocated + self._inputs)
        for spec, output in zip(self._output_specs, self._outputs):
            if output.dtype != getattr(torch, spec["dtype"]):
                raise Violation(f"{spec['name']} is {output.dtype}, expected {spec['dtype']}")
        return results
