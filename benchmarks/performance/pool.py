"""Gets an engine's peers ready side by side, and then times them in turn.

A process tries back ends until one works. It then keeps that one loaded and waits, and a new process goes on.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import fnmatch
import functools
import json
import threading
from typing import Any, Callable, Iterable, Iterator, Sequence

from .checkpoints import Checkpoints
from .processes import Processes, Python, Stopped, end, ending_after, say
from .shapes import LAYERS, Layer

SERVERS = ("vllm", "sglang")
SECONDS_FOR_A_TURN = 20
OUT_OF_MEMORY = "out of memory"
UNNAMED = "default"  # A server's own choice, where it did not get as far as naming it.
NOT_READY = "it was not ready when the time to prepare ran out"


@dataclasses.dataclass
class Job:
    kind: str  # A module of the package `peers`.
    op: str
    layer: Layer
    backend: str = ""  # A server's own choice, if empty.
    library: str = ""
    has_lacked_memory: bool = False
    # What peers/serve.py has said of it. It has a `reason` until it has `rows`.
    outcome: dict[str, Any] = dataclasses.field(default_factory=lambda: {"reason": NOT_READY})


def server_jobs() -> list[Job]:
    """Their GGUF experts are ggml's. The entry points come first, since they need an unused process."""
    layers = [Job("layers", f"experts_{name}", layer) for name, layer in LAYERS.items() if name != "q4_0"]
    return [Job("entry_points", "router, moe_align", LAYERS["bf16"], "entry_points"), *layers]


def freetoken_jobs() -> list[Job]:
    """`bench` times its other kernels."""
    return [Job("freetoken_gguf", "experts_q4_0", LAYERS["q4_0"], "ggml")]


def ggml_jobs(for_gpu: str | None, for_cpu: str | None) -> list[Job]:
    jobs = [Job("ggml", "experts_q4_0", LAYERS["q4_0"], "gpu", for_gpu)] if for_gpu else []
    if for_cpu:
        formats = [name for name in LAYERS if name != "fp8_block"]
        jobs += [Job("ggml", f"cpu_experts_{name}", LAYERS[name], "cpu", for_cpu) for name in formats]
    return jobs


class PeerProcess:
    def __init__(self, processes: Processes, log: str, python: Python, settings: dict[str, Any]) -> None:
        self.process = processes.start_module(log, python, "serve", settings, pipes=True)

    def ask(self, **request: object) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self.process.stdin, flush=True)
        if line := self.process.stdout.readline():
            return dict(json.loads(line))
        return {"reason": f"its process ended with status {self.process.wait()}", "spent": True}

    def end(self) -> None:
        end([self.process])


class Pool:
    def __init__(
        self,
        engine: str,
        python: Python,
        jobs: Sequence[Job],
        backend: str,
        left_out: Sequence[str],
        processes: Processes,
        checkpoints: Checkpoints,
    ) -> None:
        self.engine, self._python, self._left_out = engine, python, left_out
        self._settings = {"engine": engine, "backend": backend}
        self._processes, self._checkpoints = processes, checkpoints
        self._jobs: list[Job] = []
        self._waiting: collections.deque[Job] = collections.deque()
        self._add(jobs)
        # Only a server's own choice for a format tells which other back ends there are.
        self._untold = sum(not job.backend for job in self._waiting)
        self._changed = threading.Condition()
        self._imported = threading.Event()
        self._preparing: set[PeerProcess] = set()
        self._ready: list[tuple[Job, PeerProcess]] = []
        self._is_open = True

    def _add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._jobs.append(job)
            if any(fnmatch.fnmatch(self._name(job), pattern) for pattern in self._left_out):
                job.outcome = {"reason": "it was left out of this run"}
            else:
                self._waiting.append(job)

    def preparations(self, most_processes: int) -> Iterator[Callable[[], object]]:
        """To be run side by side."""
        for job in self._waiting:
            if job.kind == "layers":
                yield functools.partial(self._checkpoint, job)
        for index in range(most_processes if self._untold else len(self._waiting)):
            yield functools.partial(self._prepare_jobs, index)

    def _checkpoint(self, job: Job) -> str:
        # The servers' loaders have different names for DS-FP4's scales.
        name = job.layer.format + (f"-{self.engine}" if job.layer.format == "ds_fp4" else "")
        request = {"layer": dataclasses.asdict(job.layer), "engine": self.engine}
        return self._checkpoints.folder(name, self._python, request)

    def _has_work(self, waits: bool) -> bool:
        with self._changed:
            if waits:
                self._changed.wait_for(lambda: self._waiting or not self._untold or not self._is_open)
            return self._is_open and bool(self._waiting or self._untold)

    def _next_job(self) -> Job | None:
        with self._changed:
            return self._waiting.popleft() if self._has_work(waits=True) else None

    def _prepare_jobs(self, index: int) -> None:
        # The first import leaves bytecode, which the others would all have compiled too.
        if index > 0:
            self._imported.wait()
        while self._has_work(waits=False):
            with self._changed:
                if not self._is_open:
                    return
                process = PeerProcess(self._processes, f"{self.engine}-{index}", self._python, self._settings)
                self._preparing.add(process)
            opened = process.ask(do="open")
            self._imported.set()
            if not self._find_one_that_works(process, opened):
                process.end()

    def _find_one_that_works(self, process: PeerProcess, opened: dict[str, Any]) -> bool:
        while job := self._next_job():
            reply = opened if "reason" in opened else self._load(process, job)
            if not job.backend:
                self._add_other_backends(job, reply)
            if "reason" not in reply:
                reply.update(process.ask(do="warm"))
            with self._changed:
                if not self._is_open:
                    raise Stopped
                say(f"{self._name(job)}: {reply.get('reason', 'ready')[:150]}")
                job.outcome = {"reason": "the run ended before its turn", **reply}
                if "reason" not in reply:
                    self._preparing.remove(process)
                    self._ready.append((job, process))
                    return True
                # The memory may have been another peer's, so it gets one more try.
                if OUT_OF_MEMORY in reply["reason"] and not job.has_lacked_memory:
                    job.has_lacked_memory = True
                    self._waiting.append(job)
            if reply.get("spent") and reply is not opened:
                break
        return False

    def _load(self, process: PeerProcess, job: Job) -> dict[str, Any]:
        folder = self._checkpoint(job) if job.kind == "layers" else ""
        backend = "" if job.backend == UNNAMED else job.backend
        return process.ask(do="load", **{**dataclasses.asdict(job), "folder": folder, "backend": backend})

    def _add_other_backends(self, job: Job, reply: dict[str, Any]) -> None:
        with self._changed:
            job.backend = reply.get("backend") or UNNAMED
            others = [name for name in reply.get("backends", ()) if name != job.backend]
            self._add(Job(job.kind, job.op, job.layer, name) for name in others)
            self._untold -= 1
            self._changed.notify_all()

    def _name(self, job: Job) -> str:
        return f"{job.op}/{self.engine}.{job.backend or UNNAMED}"

    def stop_preparing(self) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify_all()
        self._imported.set()
        end([one.process for one in self._preparing])

    def count_ready_on_the_gpu(self) -> int:
        return sum(not job.op.startswith("cpu_") for job, _ in self._ready)

    def outcomes(self) -> list[dict[str, Any]]:
        return [{**job.outcome, "op": job.op, "backend": job.backend or UNNAMED} for job in self._jobs]

    def take_turns(self) -> Iterator[None]:
        """Yields after each peer has been timed."""
        for job, process in self._ready:
            with ending_after(SECONDS_FOR_A_TURN, process.process):
                reply = process.ask(do="time")
            del job.outcome["reason"]
            job.outcome.update(reply)
            times = [round(row.get("microseconds", 0), 1) for row in job.outcome.get("rows", ())]
            say(f"{self._name(job)}: {job.outcome.get('reason', times)}")
            yield
