"""One run: everything imports, loads and compiles side by side, and is then timed alone."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import pathlib
import threading
import time
from typing import Callable, Iterable, Iterator, Mapping

from .checkpoints import Checkpoints
from .doctor import CHECKS, Check, Doctor, bench_options, bench_rehearsals, floor_checkpoint, time_check
from .pool import SERVERS, Job, Pool, freetoken_jobs, ggml_jobs, server_jobs
from .processes import Processes, Python, Stopped, say
from .results import Results, ask_nvidia_smi

# In the order that they run in. `bench` follows a check whose record spares it one of its own.
PARTS = ("peers", "quick", "standard", "freetoken", "bench", "qwen3", "deepseek")
SECONDS_FOR_THE_GPU_TO_EMPTY = 10

Task = Callable[[], object]


def _side_by_side(tasks: Iterable[Task], seconds: float | None = None) -> None:
    def until_stopped(task: Task) -> None:
        with contextlib.suppress(Stopped):
            task()

    threads = [threading.Thread(target=until_stopped, args=[task], daemon=True) for task in tasks]
    for thread in threads:
        thread.start()
    start = time.monotonic()
    for thread in threads:
        thread.join(None if seconds is None else start + seconds - time.monotonic())


class Run:
    def __init__(
        self,
        options: argparse.Namespace,
        pythons: Mapping[str, Python],
        results: Results,
        scratch: pathlib.Path,
        logs: pathlib.Path,
    ) -> None:
        """`pythons` has one for each engine that was given, and for ggml."""
        self._options, self._pythons, self._results = options, pythons, results
        self._scratch, self._logs = scratch, logs
        self._rehearsed: set[str] = set()

    def measure(self) -> None:
        with Processes(self._logs) as processes:
            checkpoints = Checkpoints(self._scratch, processes)
            self._prepare_and_time_peers(checkpoints)
            self._wait_for_an_idle_gpu()
            doctors: dict[str, Doctor] = {}
            for part in self._options.parts:
                if part == "peers":
                    continue
                engine = CHECKS[part].engine if part in CHECKS else "freetoken"
                if engine not in doctors:
                    doctors[engine] = self._doctor(engine, processes, "timed", self._options.allow_busy)
                if part == "bench":
                    self._bench(doctors[engine])
                    continue
                for name, timing in time_check(part, doctors[engine], checkpoints):
                    self._results.save("verdicts", name, {**timing, "rehearsed": part in self._rehearsed})
                    say(f"{name}: {timing['seconds']:.3f} s, exit {timing['exit_code']}")

    def _doctor(self, engine: str, processes: Processes, log: str, allow_busy: bool) -> Doctor:
        command = [self._options.program, "--backend", self._options.backend, *["--allow-busy"] * allow_busy]
        python = self._pythons.get(engine)
        return Doctor(command, python, self._scratch, processes, f"{log}-{engine or 'ours'}")

    def _bench(self, doctor: Doctor) -> None:
        timing, report = doctor.report("bench", *bench_options(self._options.backend))
        self._results.save("bench", "report", {**report, **timing})
        say(f"bench: {len(report.get('benchmarks', ()))} figures, exit {timing['exit_code']}")

    def _jobs(self, engine: str) -> list[Job]:
        if engine == "ggml":
            return ggml_jobs(self._options.ggml_gpu, self._options.ggml_cpu)
        return server_jobs() if engine in SERVERS else freetoken_jobs()

    def _prepare_and_time_peers(self, checkpoints: Checkpoints) -> None:
        options = self._options
        with Processes(self._logs) as peers, Processes(self._logs) as rehearsals:
            pools = [
                Pool(
                    engine, python, self._jobs(engine), options.backend, options.leave_out, peers, checkpoints
                )
                for engine, python in self._pythons.items()
                if "peers" in options.parts
            ]
            most_processes = max(1, len(os.sched_getaffinity(0)) * 3 // 4)
            tasks = [task for pool in pools for task in pool.preparations(most_processes)]
            _side_by_side([*tasks, *self._rehearsals(rehearsals, checkpoints)], options.prepare_seconds)
            rehearsals.stop()
            for pool in pools:
                pool.stop_preparing()
                self._results.save("peers", pool.engine, pool.outcomes())
            for pool in pools:
                for _ in pool.take_turns():
                    self._results.save("peers", pool.engine, pool.outcomes())

    def _rehearsals(self, processes: Processes, checkpoints: Checkpoints) -> Iterator[Task]:
        for part in self._options.parts:
            check = CHECKS.get(part, Check())
            if check.model:
                yield functools.partial(floor_checkpoint, check, self._pythons[check.engine], checkpoints)
            if part in self._options.warm:
                continue
            if part in CHECKS:
                yield functools.partial(self._rehearse_check, part, processes)
            elif part == "bench" and "freetoken" in self._pythons:
                yield functools.partial(self._rehearse_bench, processes)

    def _rehearse_check(self, part: str, processes: Processes) -> None:
        check = CHECKS[part]
        code = self._doctor(check.engine, processes, "rehearsed", True).run("check", *check.words)
        say(f"rehearsed {part}: exit {code}")
        # One that was ended has been through only some of its kernels.
        if processes.is_open:
            self._rehearsed.add(part)

    def _rehearse_bench(self, processes: Processes) -> None:
        doctor = self._doctor("freetoken", processes, "rehearsed", True)
        doctor.run("check", *CHECKS["quick"].words)
        _side_by_side(
            functools.partial(doctor.run, *words) for words in bench_rehearsals(self._options.backend)
        )
        say("rehearsed bench")

    def _wait_for_an_idle_gpu(self) -> None:
        """The driver lists a process until it has freed its memory, and the doctor would refuse till then."""
        deadline = time.monotonic() + (0 if self._options.allow_busy else SECONDS_FOR_THE_GPU_TO_EMPTY)
        while time.monotonic() < deadline and ask_nvidia_smi("--query-compute-apps=pid"):
            time.sleep(0.2)
