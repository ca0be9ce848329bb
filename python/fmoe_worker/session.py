"""One engine on one device: the Python counterpart of suites/worker/worker.cpp."""

from __future__ import annotations

import importlib
import os
from typing import Sequence

import torch

from .adapter import Absent, Call, Function, Path
from .memory import Guarded, GuardedAllocations, to_bytes
from .protocol import Header, Message, Skip, Violation
from .server import describe


class Session:
    def __init__(self, request: Header) -> None:
        self._on_gpu = request["device"]["backend"] != "cpu"
        self._device = (
            torch.device("cuda", request["device"]["index"]) if self._on_gpu else torch.device("cpu")
        )
        if self._on_gpu:
            torch.cuda.set_device(self._device)
            torch.cuda.set_stream(torch.cuda.Stream())
        # Several workers run at once, and none computes on the host.
        torch.set_num_threads(1)
        self._variables = {f"{i['op']}/{i['name']}": i["variables"] for i in request["implementations"]}
        self._switches = {name for variables in self._variables.values() for name in variables}
        self._given = {name: os.environ[name] for name in self._switches if os.environ.get(name, "").strip()}
        self._paths: dict[str, Path] = importlib.import_module(f"{__package__}.{request['engine']}").PATHS
        self._functions: dict[str, Function] = {}
        self.absent: list[str] = []
        self.findings: list[Header] = []
        self._load_paths(request["engine"])

        self._fixed: list[Guarded] = []
        self._inputs: list[Guarded] = []
        self._output_specs: list[Header] = []
        self._overwrites: tuple[str, ...] = ()
        self._call: Call = tuple
        self._graph: torch.cuda.CUDAGraph | None = None
        self._capturing = False
        self._outputs: Sequence[torch.Tensor] = ()
        self._allocated: list[Guarded] = []

    def _warn(self, finding: str, message: str, fix: str) -> None:
        self.findings.append(
            {"id": finding, "severity": "warning", "message": message, "fix": fix, "evidence": {}}
        )

    def _load_paths(self, engine: str) -> None:
        for key in self._variables:
            self._set_switches(key)
            try:
                self._functions[key] = self._paths[key].load()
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

    def answer(self, request: Message) -> list[bytearray]:
        verb = request.header["do"]
        if verb == "call":
            return self._run(request.blobs)
        if verb == "begin":
            self._begin(request)
        elif verb == "capture":
            self._capture()
        elif verb == "end":
            for buffer in self._fixed:
                buffer.require_intact()
        else:
            raise ValueError(f"unknown request {verb}")
        return []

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
            Guarded(spec["name"], spec["shape"], getattr(torch, spec["dtype"]), self._device)
            for spec in specs
        ]

    def _begin(self, request: Message) -> None:
        key = f"{request.header['op']}/{request.header['impl']}"
        signature = request.header["signature"]
        self._graph, self._call, self._outputs, self._allocated, self._inputs = None, tuple, (), [], []
        if key not in self._functions:
            raise Skip("its entry point is not as this release expects")
        if request.blobs or not signature["fixed"]:
            self._fixed = []
            self._fixed = self._allocate(signature["fixed"])
            for buffer, content in zip(self._fixed, request.blobs):
                buffer.write(content, watch=True)
        self._inputs = self._allocate(signature["inputs"])
        self._output_specs = signature["outputs"]
        self._overwrites = self._paths[key].overwrites
        self._set_switches(key)
        tensors = {buffer.name: buffer.tensor for buffer in self._fixed + self._inputs}
        self._call = self._paths[key].bind(self._functions[key], request.header["shape"], tensors)

    def _launch(self) -> None:
        allocations = GuardedAllocations(self._device)
        with allocations:
            self._outputs = self._call()
        self._allocated = allocations.buffers

    def _capture(self) -> None:
        # As for a plug-in, a replay on the cpu back end is another call.
        if not self._on_gpu:
            return
        graph = torch.cuda.CUDAGraph()
        self._capturing = True
        # torch.cuda.graph would also run Python's collector, which takes longer than most cases.
        graph.capture_begin()
        self._launch()
        graph.capture_end()
        self._capturing = False
        self._graph = graph

    def _run(self, contents: list[bytearray]) -> list[bytearray]:
        for buffer, content in zip(self._inputs, contents):
            buffer.write(content, watch=buffer.name not in self._overwrites)
        if self._graph is None:
            self._launch()
        else:
            self._graph.replay()
        self._synchronize()
        for buffer in self._allocated + self._inputs:
            buffer.require_intact()
        for spec, output in zip(self._output_specs, self._outputs):
            if output.dtype != getattr(torch, spec["dtype"]):
                raise Violation(f"{spec['name']} is {output.dtype}, expected {spec['dtype']}")
        return [to_bytes(output) for output in self._outputs]
