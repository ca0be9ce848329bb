"""Runs a repro.py to see that it shows its fault, and finds which of its steps it needs for that."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from typing import IO, Any, Callable

from ..runtime.protocol import Header


def _shows(plan: Header, code: int | None, printed: str) -> bool:
    """Any error exits 1, so the script must also say what the check said. Numbers may differ."""
    words = re.sub(r"[\d\s]", "", printed)
    return code == 1 and any(re.sub(r"[\d\s]", "", sign) in words for sign in plan["signs"])


def _read_back(output: IO[bytes]) -> str:
    output.seek(0)
    return output.read().decode(errors="replace")


def run_script(folder: str, plan: Header) -> Header:
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, "-B", "-u", os.path.join(folder, "repro.py")]
        code = subprocess.run(command, stdout=output, stderr=output, cwd=folder, check=False).returncode
        printed = _read_back(output)
    return {"shows": _shows(plan, code, printed), "printed": printed[-4000:]}


def _fewest(count: int, shows: Callable[[list[int]], bool], deadline: float) -> list[int]:
    """Drops halves, then quarters and so on, of all the steps but the last."""
    kept, size = list(range(count - 1)), count - 1
    while size > 1 and kept:
        size, start = (min(size, len(kept)) + 1) // 2, 0
        while start < len(kept) and time.monotonic() < deadline:
            fewer = kept[:start] + kept[start + size :]
            if fewer and shows([*fewer, count - 1]):
                kept = fewer
            else:
                start += size
    return [*kept, count - 1]


def _run_steps(script: Any, plan: Header, kept: list[int], output: IO[bytes]) -> None:
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    script.STEPS = [script.STEPS[index] for index in kept]
    script.start(script.is_right)


def needed_steps(folder: str, plan: Header, seconds: float) -> list[int]:
    """Each try needs a process that has made no call. They are forked, so the imports are paid for once."""
    deadline = time.monotonic() + seconds
    sys.dont_write_bytecode = True
    sys.path.insert(0, folder)
    script = importlib.import_module("repro")
    if plan["form"] == "layer" and not plan["settings"]["INTERPRETED"]:
        importlib.import_module("load_block")

    def shows(kept: list[int]) -> bool:
        with tempfile.TemporaryFile() as output:
            child = multiprocessing.get_context("fork").Process(
                target=_run_steps, args=(script, plan, kept, output)
            )
            child.start()
            child.join(max(deadline - time.monotonic(), 0))
            code = child.exitcode
            child.kill()
            died = code is not None and code not in (0, 1, 2)
            return (plan["crashes"] and died) or _shows(plan, code, _read_back(output))

    return _fewest(len(plan["steps"]), shows, deadline)
