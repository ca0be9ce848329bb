"""One engine on one device: the Python counterpart of harness/worker/worker.cpp."""

from __future__ import annotations

import gc
import importlib
import os
import random
from typing import Sequence

import torch

from .adapter import Absent, Bound, Function, Path, Tensors, Unbuildable
from .memory import POISON, Guarded, GuardedAllocations, Resident, read_checked
from .protocol import Header, Message, Skip, Violation, describe
from .timing import Timer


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
        self._variables = {f"{i['op']}/{i['name']}": i["variables"] for i in request["implementations"]}
        self._switches = {name for variables in self._variables.values() for name in variables}
        self._given = {name: os.environ[name] for name in self._switches if os.environ.get(name, "").strip()}
        self._paths: dict[str, Path] = importlib.import_module(
            f"fmoe_worker.engines.{request['engine']}.adapter"
        ).PATHS
        self._functions: dict[str, Function] = {}
        self.absent: list[str] = []
        self.findings: list[Header] = []
        if out_of_scope:
            self.absent = list(self._variables)
        else:
            self._load_paths(request["engine"], request["needed"])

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

    def _warn(self, finding: str, message: str, fix: str, severity: str = "warning") -> None:
        self.findings.append(
            {
                "id": finding,
                "severity": severity,
                "message": message,
                "fix": fix,
                "evidence": {},
                "caused_by": "",
            }
        )

    def _load_paths(self, engine: str, needed: list[str]) -> None:
        for key, variables in self._variables.items():
            if key not in needed and not any(name in self._given for name in variables):
                continue
            self._set_switches(key)
            try:
                self._functions[key] = self._paths[key].load()
            except Unbuildable as error:
                self.absent.append(key)
                self._warn(
                    "engine-path-unbuildable",
                    f"{key} is not checked, since {engine} cannot build it here: {error}",
                    "If you need that path, install a CUDA toolkit that matches torch.",
                    "note",
                )
            except Absent:
                self.absent.append(key)
            except Exception as error:
                self._warn(
                    "engine-entry-unknown",
                    f"{key} cannot be checked: {describe(error)}",
                    f"Install a version of {engine} that this release knows, or upgrade fmoe-doctor.",
                )
        honoured = [self._variables[key] for key in self._functions]
        for name, value in self._given.items():
            if not any(variables.get(name) == value.strip().lower() for variables in honoured):
                self._warn(
                    "engine-switch-ignored",
                    f"{name}={value} has no effect on this {engine}.",
                    f"Unset {name}.",
                )

    def _set_switches(self, key: str) -> None:
        # Every value of a switch is checked as an implementation of its own, whatever the user has set.
        for name in self._switches:
            os.environ.pop(name, None)
        os.environ.update(self._variables[key])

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
        elif verb == "hold":
            self._timer.hold(request)
        elif verb == "time":
            reply.header["seconds"] = self._timer.seconds(
                request, lambda tensors: self._bind(request.header, tensors)
            )
        else:
            raise ValueError(f"unknown request {verb}")
        return reply

    def classify(self, error: Exception) -> tuple[str, str]:
        """The status for an error, and its detail where the bare message says enough."""
        if self._capturing or not self._device_works():
            return "crash", ""
        if isinstance(error, (Skip, torch.cuda.OutOfMemoryError)):
            return "skip", str(error)[:200]
        return "fail", str(error) if isinstance(error, Violation) else ""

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
        # The graphs go before what they point to.
        self._graphs = []
        self._bound, self._outputs, self._allocated, self._inputs = Bound([]), (), [], []

    def _begin(self, request: Message) -> None:
        signature = request.header["signature"]
        self._release()
        self._overwrites = self._paths[self._key(request.header)].overwrites
        if request.blobs or not signature["fixed"]:
            self._fixed = Resident()
            self._fixed = Resident(self._allocate(signature["fixed"]), request.blobs)
            self._synchronize()
        self._inputs = self._allocate(signature["inputs"])
        self._output_specs = signature["outputs"]
        self._bound = self._bind(
            request.header, {buffer.name: buffer.tensor for buffer in self._fixed.buffers + self._inputs}
        )

    def _key(self, request: Header) -> str:
        key = f"{request['op']}/{request['impl']}"
        if key not in self._functions:
            raise Skip("its entry point is not as this release expects")
        return key

    def _bind(self, request: Header, tensors: Tensors) -> Bound:
        key = self._key(request)
        self._set_switches(key)
        bound = self._paths[key].bind(self._functions[key], request["shape"], tensors)
        return bound if isinstance(bound, Bound) else Bound([bound])

    def _launch(self, part: int) -> None:
        allocations = GuardedAllocations(self._device)
        with allocations:
            self._outputs = self._bound.parts[part]() or self._bound.outputs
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
        results = read_checked(self._outputs, self._allocated + self._inputs)
        for spec, output in zip(self._output_specs, self._outputs):
            if output.dtype != getattr(torch, spec["dtype"]):
                raise Violation(f"{spec['name']} is {output.dtype}, expected {spec['dtype']}")
        return results
