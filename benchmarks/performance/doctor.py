"""Times the doctor's own commands, and the floor under its checks of vLLM's layer."""

from __future__ import annotations

import collections
import dataclasses
import functools
import json
import os
import pathlib
import statistics
import subprocess
import tempfile
import time
from typing import Any, Callable, Iterator, Sequence

from .checkpoints import Checkpoints
from .processes import Processes, Python, ending_after
from .timeline import Timeline

MOST_REPEATS = 11
ENOUGH_SECONDS = 3
QUICK = ("--level", "quick")


@dataclasses.dataclass(frozen=True)
class Check:
    engine: str = ""
    options: tuple[str, ...] = ()
    model: str = ""  # Of a layer's check.
    ranks: int = 1
    # What is timed after it, while its record holds.
    then: tuple[tuple[str, ...], ...] = ()

    @property
    def words(self) -> list[str]:
        layer = ["--engine", self.engine, "--model", self.model] if self.model else []
        return [*layer, *(["--tp", str(self.ranks)] if self.ranks > 1 else []), *self.options]


IF_STALE = ("check", "--if-stale")
CHECKS = {
    "quick": Check(options=QUICK),
    "standard": Check(),
    "freetoken": Check("freetoken", then=(IF_STALE, ("status",))),
    "qwen3": Check("vllm", model="qwen3-30b-a3b", then=(IF_STALE,)),
    "deepseek": Check("vllm", model="deepseek-v3", ranks=8),
}


class Doctor:
    """The executable, for one Python or none, with a record of its own. Its caches are the user's."""

    def __init__(
        self,
        command: Sequence[str],
        python: Python | None,
        scratch: pathlib.Path,
        processes: Processes,
        log: str,
        most_seconds: float | None = None,
    ) -> None:
        """`command` is the program, and the options that every subcommand gets."""
        self.python, self._processes, self._log, self._most_seconds = python, processes, log, most_seconds
        self._command, self._folder = command, tempfile.mkdtemp(dir=scratch)
        self._variables = {**(python.variables if python else os.environ), "FMOE_STATE_DIR": self._folder}
        self._timeline = Timeline()

    def run(self, subcommand: str, *words: str) -> int:
        program, *options = self._command
        if subcommand == "status":
            options = [option for option in options if option != "--allow-busy"]
        python = self.python.executable if self.python else "none"
        command = [program, subcommand, *options, "--python", python, *words]
        return self._wait(self._processes.start(self._log, command, self._variables))

    def run_floor(self, request: dict[str, Any]) -> int:
        assert self.python
        return self._wait(self._processes.start_module(self._log, self.python, "floor", request))

    def _wait(self, process: subprocess.Popen[str]) -> int:
        self._timeline = Timeline()
        with ending_after(self._most_seconds, process), self._timeline.watching(process.pid):
            return process.wait()

    def report(self, *words: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its time, and its JSON, which is empty if it wrote none."""
        path = pathlib.Path(self._folder, "report.json")
        timing = timed(lambda: self.run(*words, "--json", str(path)))
        report = json.loads(path.read_bytes()) if path.exists() else {}
        path.unlink(missing_ok=True)
        return {"command": self.shown(*words), **timing}, report

    def keep_profile(self, name: str, report: dict[str, Any]) -> None:
        """Leaves the last command's timeline among the logs, with its report if it has one."""
        logs = self._processes.logs
        (logs / f"{name}.timeline.txt").write_text(self._timeline.text(report.get("cases", ())))
        if report:
            (logs / f"{name}.report.json").write_text(json.dumps(report))

    def shown(self, *words: str) -> list[str]:
        return [*words, "--python", "python3" if self.python else "none"]


def timed(run: Callable[[], int]) -> dict[str, Any]:
    """What is brief is repeated."""
    times: list[float] = []
    codes = []
    while len(times) < MOST_REPEATS and sum(times) < ENOUGH_SECONDS:
        start = time.monotonic()
        codes.append(run())
        times.append(time.monotonic() - start)
    return {"seconds": statistics.median(times), "exit_code": max(codes, key=abs), "repeats": len(times)}


def sizes_by_rank(cases: Sequence[dict[str, Any]], ranks: int) -> list[dict[str, list[int]]]:
    """The batch sizes that a layer's check gave each rank, in each mode."""
    sizes: list[dict[str, set[int]]] = [collections.defaultdict(set) for _ in range(ranks)]
    for case in cases:
        op, _, mode, text = case["id"].split("/", 3)
        if op != "layer":
            continue
        parameters = dict(pair.split("=", 1) for pair in text.split(","))
        rank = parameters.get("rank", "all")
        for one in sizes if rank == "all" else [sizes[int(rank)]]:
            one[mode].add(int(parameters["T"]))
    return [{mode: sorted(one[mode], reverse=True) for mode in ("eager", "replay")} for one in sizes]


def floor_checkpoint(check: Check, python: Python, checkpoints: Checkpoints) -> str:
    return checkpoints.folder(check.model, python, {"preset": check.model})


def time_check(name: str, doctor: Doctor, checkpoints: Checkpoints) -> Iterator[tuple[str, dict[str, Any]]]:
    check = CHECKS[name]
    timing, report = doctor.report("check", *check.words)
    cases = [case for case in report.get("cases", ()) if case["status"] != "skip"]
    yield name, {**timing, "results": len(cases), "verdict": report.get("verdict")}
    doctor.keep_profile(name, report)
    if not cases:
        return
    for words in check.then:
        command = (*words, *check.words)
        timing = timed(functools.partial(doctor.run, *command))
        yield f"{name}, {words[-1].lstrip('-')}", {"command": doctor.shown(*command), **timing}
    if check.model and (python := doctor.python):
        folder = floor_checkpoint(check, python, checkpoints)
        request = {"folder": folder, "ranks": sizes_by_rank(cases, check.ranks)}
        yield f"{name}, floor", timed(lambda: doctor.run_floor(request))
        doctor.keep_profile(f"{name}-floor", {})


def bench_options(backend: str) -> list[str]:
    """Our fallbacks would take most of the time. On the `cpu` back end, `portable` has no benchmark."""
    return [*QUICK, "--skip", "*/scalar/*", *([] if backend == "cpu" else ["--skip", "*/portable/*"])]


def bench_rehearsals(backend: str) -> list[list[str]]:
    """Between them, these compile what `bench` needs. Each holds up to 4 GiB of the GPU's memory."""
    halves = (
        ("experts_bf16", "experts_ds_fp4", "experts_q4_0", "moe_align", "router", "grouped_lora"),
        ("experts_mxfp4", "experts_nvfp4", "experts_fp8_block"),
    )
    return [["bench", *bench_options(backend), *(f"--only={op}/*" for op in half)] for half in halves]
