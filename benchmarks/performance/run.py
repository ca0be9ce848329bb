"""One run: everything imports, loads and compiles side by side, and is then timed alone."""

from __future__ import annotations

import argparse
import contextlib
import functools
import math
import pathlib
import shutil
import threading
import time
from typing import Callable, Iterable, Iterator, Mapping

from .checkpoints import Checkpoints
from .doctor import CHECKS, Doctor, bench_options, bench_rehearsals, floor_checkpoint, time_check
from .pool import SERVERS, Job, Pool, freetoken_jobs, ggml_jobs, server_jobs
from .processes import Processes, Python, Stopped, say
from .results import Results, ask_nvidia_smi

# In the order that they run in. `bench` follows a check whose record spares it one of its own.
PARTS = ("peers", "quick", "standard", "freetoken", "bench", "qwen3", "deepseek")
SECONDS_FOR_THE_GPU_TO_EMPTY = 20
# These call no kernel that the check with FreeToken does not, so its rehearsal serves for them too.
WITHOUT_ENGINES = ("quick", "standard")
POLL_SECONDS = 0.2

Task = Callable[[], object]


def _side_by_side(tasks: Iterable[Task], is_over: Callable[[], bool] = bool) -> None:
    def until_stopped(task: Task) -> None:
        with contextlib.suppress(Stopped):
            task()

    threads = [threading.Thread(target=until_stopped, args=[task], daemon=True) for task in tasks]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads) and not is_over():
        time.sleep(POLL_SECONDS)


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
        self._cold = [part for part in options.parts if part not in options.warm]

    def measure(self) -> None:
        self._rehearse_the_host()
        self._prepare_and_time_peers()
        is_busy = self._options.allow_busy or not self._wait_until_the_gpu_has(0)
        if is_busy:
            # The doctor would refuse, and figures that are marked as a trial are better than none.
            self._results.note_shared_gpu()
        with Processes(self._logs) as processes:
            checkpoints = Checkpoints(self._scratch / "floors", processes)
            doctors: dict[str, Doctor] = {}
            for part in self._options.parts:
                if part == "peers":
                    continue
                engine = CHECKS[part].engine if part in CHECKS else "freetoken"
                if engine not in doctors:
                    limit = self._options.command_seconds
                    doctors[engine] = self._doctor(engine, processes, "timed", is_busy, limit)
                if not is_busy:
                    self._wait_until_the_gpu_has(0)
                if part == "bench":
                    self._bench(doctors[engine])
                    continue
                for name, timing in time_check(part, doctors[engine], checkpoints):
                    self._results.save("verdicts", name, {**timing, "rehearsed": part in self._rehearsed})
                    say(f"{name}: {timing['seconds']:.3f} s, exit {timing['exit_code']}")

    def _doctor(
        self, engine: str, processes: Processes, log: str, allow_busy: bool, most_seconds: float | None = None
    ) -> Doctor:
        command = [self._options.program, "--backend", self._options.backend, *["--allow-busy"] * allow_busy]
        python = self._pythons.get(engine)
        return Doctor(command, python, self._scratch, processes, f"{log}-{engine or 'ours'}", most_seconds)

    def _bench(self, doctor: Doctor) -> None:
        timing, report = doctor.report("bench", *bench_options(self._options.backend))
        self._results.save("bench", "report", {**report, **timing})
        say(f"bench: {len(report.get('benchmarks', ()))} figures, exit {timing['exit_code']}")

    def _jobs(self, engine: str) -> list[Job]:
        if engine == "ggml":
            return ggml_jobs(self._options.ggml_gpu, self._options.ggml_cpu)
        return server_jobs() if engine in SERVERS else freetoken_jobs()

    def _prepare_and_time_peers(self) -> None:
        options, folder = self._options, self._scratch / "peers"
        with Processes(self._logs) as peers, Processes(self._logs) as helpers:
            checkpoints = Checkpoints(folder, helpers)
            pools = [
                Pool(
                    engine, python, self._jobs(engine), options.backend, options.leave_out, peers, checkpoints
                )
                for engine, python in self._pythons.items()
                if "peers" in options.parts
            ]
            tasks = [task for pool in pools for task in pool.preparations(options.loaders)]
            self._prepare([*tasks, *self._rehearsals(helpers)])
            for pool in pools:
                pool.stop_preparing()
                self._results.save("peers", pool.engine, pool.outcomes())
            helpers.stop()
            self._wait_for_the_signal()
            if not options.allow_busy:
                self._wait_until_the_gpu_has(sum(pool.count_ready_on_the_gpu() for pool in pools))
            for pool in pools:
                for _ in pool.take_turns():
                    self._results.save("peers", pool.engine, pool.outcomes())
        shutil.rmtree(folder, ignore_errors=True)

    def _prepare(self, tasks: Iterable[Task]) -> None:
        signal, seconds = self._options.wait_for, self._options.prepare_seconds
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        _side_by_side(tasks, lambda: time.monotonic() > deadline or bool(signal and signal.exists()))

    def _wait_for_the_signal(self) -> None:
        signal = self._options.wait_for
        say("done preparing")
        while signal and not signal.exists():
            time.sleep(POLL_SECONDS)
        say("timing")

    def _rehearse_the_host(self) -> None:
        """Before the peers load, since on a busy GPU these checks would compile in a single worker."""
        parts = [part for part in self._cold if part in CHECKS and not CHECKS[part].model]
        for part in ["freetoken"] if "freetoken" in parts else parts:
            with Processes(self._logs) as processes:
                self._prepare([functools.partial(self._rehearse_check, part, processes)])

    def _rehearsals(self, processes: Processes) -> Iterator[Task]:
        for part in self._cold:
            if part in CHECKS and CHECKS[part].model:
                yield functools.partial(self._rehearse_check, part, processes)
            elif part == "bench" and "freetoken" in self._pythons:
                yield functools.partial(self._rehearse_bench, processes)

    def _rehearse_check(self, part: str, processes: Processes) -> None:
        check = CHECKS[part]
        code = self._doctor(check.engine, processes, f"rehearsed-{part}", True).run("check", *check.words)
        say(f"rehearsed {part}: exit {code}")
        # One that failed or was ended has been through only some of its kernels.
        if code == 0:
            self._rehearsed.update([part, *WITHOUT_ENGINES * (part == "freetoken")])
        # By now the check's own checkpoint, which is as large, has left the disk.
        if check.model:
            checkpoints = Checkpoints(self._scratch / "floors", processes)
            floor_checkpoint(check, self._pythons[check.engine], checkpoints)

    def _rehearse_bench(self, processes: Processes) -> None:
        doctor = self._doctor("freetoken", processes, "rehearsed-bench", True)
        doctor.run("check", *CHECKS["quick"].words)
        _side_by_side(
            functools.partial(doctor.run, *words) for words in bench_rehearsals(self._options.backend)
        )
        say("rehearsed bench")

    def _wait_until_the_gpu_has(self, processes: int) -> bool:
        """The driver lists a process until it has freed its memory, and the doctor would refuse till then."""
        deadline = time.monotonic() + SECONDS_FOR_THE_GPU_TO_EMPTY
        while len(listed := ask_nvidia_smi("--query-compute-apps=pid")) > processes:
            if time.monotonic() > deadline:
                say(f"the GPU still has {len(listed) - processes} other processes")
                return False
            time.sleep(POLL_SECONDS)
        return True
