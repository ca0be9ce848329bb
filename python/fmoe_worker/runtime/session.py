"""One engine or plug-in on one device: the Python counterpart of harness/worker/worker.cpp."""

from __future__ import annotations

import gc
import math
import random
from typing import Iterator, Sequence

import torch

from .adapter import Bound, Tensors, require
from .memory import GUARD_BYTES, POISON, Guarded, GuardedAllocations, Resident, Snapshot
from .obstacles import failed_build
from .paths import LoadedPaths
from .protocol import Header, Message, Skip, Violation, describe
from .staging import ROOM_BYTES, Staging
from .timing import Timer
from .trace import trace_call

MOST_IDLE_BYTES = 1 << 30
# About as many guard bands as a call has, with those of the engine's own buffers.
BANDS_OF_CALL = 32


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
        # An adapter may pass on its engine's layout, but a plug-in's shapes are its contract.
        self._judges_shapes = "plugin" in request["source"]
        # A user's code may leave work on streams of its own, so nothing is queued behind its calls.
        self._staging = Staging(self._device) if "builtin" in request["source"] and not out_of_scope else None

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
            return self._call(request)
        if verb == "begin":
            self._begin(request)
            reply.header["most_calls"] = self._most_calls(request.header["signature"])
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

    def _most_calls(self, signature: Header) -> int:
        """How many calls can be queued before one wait."""
        # The host would overwrite a pinned input before the call that reads it had run.
        if not self._staging or any(spec["pinned"] for spec in signature["inputs"]):
            return 1
        values = sum(math.prod(spec["shape"]) for spec in signature["outputs"])
        inputs = sum(buffer.bytes.numel() for buffer in self._inputs)
        return max(ROOM_BYTES // (2 * inputs + 4 * values + BANDS_OF_CALL * GUARD_BYTES), 1)

    def _call(self, request: Message) -> Message:
        """The request has the inputs of each call in turn, and the reply their outputs."""
        reply = Message({"status": "pass", "outputs": []})
        try:
            for outputs in self._run(request.blobs, request.header.get("calls", 1)):
                reply.header["outputs"].append(len(outputs))
                reply.blobs += outputs
        except Exception as error:
            if not reply.header["outputs"]:
                raise
            # One of the earlier calls may be wrong, which this must not hide.
            refusal = self.refusal(error)
            # The rest are asked for again, and with fewer queued there may be memory for them.
            if refusal["status"] != "skip":
                reply.header.update(refusal)
        return reply

    def _run(self, contents: list[bytearray], count: int) -> Iterator[list[bytearray]]:
        uploads: list[torch.Tensor | None] = [None] * len(contents)
        if self._staging:
            self._staging.clear()
            uploads = self._staging.upload(contents)
        inputs = zip(contents, uploads)
        snapshots: list[Snapshot] = []
        raised = None
        try:
            for _ in range(count):
                for buffer, (content, uploaded) in zip(self._inputs, inputs):
                    buffer.write(content, watch=buffer.name not in self._overwrites, uploaded=uploaded)
                snapshots.append(self._queue_call())
        except Exception as error:
            if not snapshots:
                raise
            raised = error
        for snapshot in snapshots:
            snapshot.download.queue()
        self._finish_calls()
        for snapshot in snapshots:
            outputs = snapshot.read_checked()
            for spec, dtype in zip(self._output_specs, snapshot.dtypes):
                if dtype != getattr(torch, spec["dtype"]):
                    raise Violation(f"{spec['name']} is {dtype}, expected {spec['dtype']}")
            yield outputs
        if raised:
            raise raised

    def _queue_call(self) -> Snapshot:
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
        if not self._staging:
            self._synchronize()
        for spec, output in zip(self._output_specs, self._outputs):
            if not isinstance(output, torch.Tensor):
                raise Violation(f"{spec['name']} is {type(output).__name__}, expected a tensor")
            # The harness judges sizes.
            shape = spec["shape"]
            if self._judges_shapes and output.numel() == math.prod(shape) > 1 and list(output.shape) != shape:
                raise Violation(f"{spec['name']} has the shape {list(output.shape)}, expected {shape}")
        return Snapshot(self._outputs, self._allocated + self._inputs, self._staging)

    def _finish_calls(self) -> None:
        if self._on_gpu and self._staging:
            # `synchronize` spins, and would take a core from the other workers while they have the GPU.
            finished = torch.cuda.Event(blocking=True)
            finished.record()
            finished.synchronize()
        self._synchronize()
        self._bound.verify()
