"""The programs that a run starts, and the Pythons that it starts them in."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any, Iterator, Mapping, Sequence

ROOT = pathlib.Path(__file__).resolve().parents[2]
DESCRIBE_SELF = "import json, os, sys; print(json.dumps([sys.executable, dict(os.environ)]))"
SECONDS_TO_TIDY_UP = 2
_START = time.monotonic()


def say(text: str) -> None:
    sys.stderr.write(f"[{time.monotonic() - _START:5.0f} s] {text}\n")


@dataclass(frozen=True)
class Python:
    executable: str
    variables: Mapping[str, str]

    @staticmethod
    def behind(program: str) -> Python:
        """The doctor reads a Python's packages without running it, so it must not be given a wrapper."""
        answer = subprocess.check_output([program, "-c", DESCRIBE_SELF], stdin=subprocess.DEVNULL)
        return Python(*json.loads(answer.strip().rpartition(b"\n")[2]))


class Stopped(Exception):
    """Those processes have been ended, so no other may join them."""


class Processes:
    """Each leads a group of its own, so that the compilers that it started end with it."""

    def __init__(self, logs: pathlib.Path) -> None:
        self.logs = logs
        self._lock = threading.Lock()
        self._started: list[subprocess.Popen[str]] = []
        self._is_open = True

    def __enter__(self) -> Processes:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(
        self, log: str, command: Sequence[str], variables: Mapping[str, str], pipes: bool = False
    ) -> subprocess.Popen[str]:
        with self._lock, open(self.logs / f"{log}.log", "a") as file:
            if not self._is_open:
                raise Stopped
            process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.PIPE if pipes else subprocess.DEVNULL,
                stdout=subprocess.PIPE if pipes else file,
                stderr=file,
                text=True,
                start_new_session=True,
            )
            self._started.append(process)
            return process

    def start_module(
        self, log: str, python: Python, module: str, argument: Any, pipes: bool = False
    ) -> subprocess.Popen[str]:
        """One of the package `peers`, with its argument as JSON."""
        folders = [python.variables.get("PYTHONPATH"), str(ROOT / "benchmarks"), str(ROOT / "python")]
        path = os.pathsep.join(filter(None, folders))
        command = [python.executable, "-m", "peers", module, json.dumps(argument)]
        programs = python.variables.get("PATH", os.defpath).split(os.pathsep)
        # As for the doctor's workers: an engine builds with its environment's tools, such as ninja.
        if (own := os.path.dirname(python.executable)) not in programs:
            programs.insert(0, own)
        variables = {**python.variables, "PYTHONPATH": path, "PATH": os.pathsep.join(programs)}
        return self.start(log, command, variables, pipes)

    def stop(self) -> None:
        with self._lock:
            self._is_open = False
        end(self._started)


@contextlib.contextmanager
def ending_after(seconds: float | None, process: subprocess.Popen[str]) -> Iterator[None]:
    """A timeout of `wait` would poll, and add up to 50 ms to what is timed."""
    watchdog = threading.Timer(seconds or threading.TIMEOUT_MAX, end, [[process]])
    watchdog.daemon = True
    watchdog.start()
    try:
        yield
    finally:
        watchdog.cancel()


def end(processes: Sequence[subprocess.Popen[str]]) -> None:
    running = [process for process in processes if process.poll() is None]
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        for process in running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal_number)
        deadline = time.monotonic() + SECONDS_TO_TIDY_UP
        while time.monotonic() < deadline and any(process.poll() is None for process in running):
            time.sleep(0.02)
