"""Runs a compiler, and picks out of its output the line that says what went wrong."""

from __future__ import annotations

import re
import subprocess
from typing import Sequence

# Build tools echo their commands, in which -Werror is no complaint.
COMPLAINT = re.compile(r"\b(error|fatal)\b[ #\w-]{0,12}:|#error|cannot |not found|No such file")
# As a shell, nvcc or run_compiler, and Python say it.
NO_PROGRAM = re.compile(
    r"(\S+): (?:command )?not found$|^(?:\S*sh: (?:line )?\d+: )?(\S+): No such file or directory$"
    r"|No such file or directory: '([^'/]+|\S*/bin/[^'/]+)'$"
)
TOOLKIT_PROGRAMS = ("nvcc", "cicc", "ptxas", "cudafe++", "fatbinary", "nvlink", "hipcc", "hipconfig")


def missing_program_in(complaint: str) -> str | None:
    """None for a part of the toolkit, whose absence means that the toolkit is the wrong one."""
    if "Ninja is required" in complaint:
        return "ninja"
    found = NO_PROGRAM.search(complaint)
    program = found and next(filter(None, found.groups()))
    return program if program and program.rpartition("/")[2] not in TOOLKIT_PROGRAMS else None


def complaint_in(output: str) -> str:
    """Empty only when the output is."""
    lines = output.strip().splitlines() or [""]
    return next(filter(COMPLAINT.search, lines), lines[-1]).strip()[:400]


def run_compiler(command: Sequence[str]) -> str | None:
    """The complaint, or None."""
    try:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    except OSError as error:
        return f"{command[0]}: {error.strerror}"
    if done.returncode == 0:
        return None
    return complaint_in(done.stdout) or f"it exited with status {done.returncode}"
