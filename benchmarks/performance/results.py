"""The file of results. It is saved after each measurement, and a later run replaces only what it measures."""

from __future__ import annotations

import json
import os
import pathlib
import shutil
import subprocess
import threading
from typing import Any

SECTIONS = ("bench", "peers", "verdicts")


def ask_nvidia_smi(query: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    answer = subprocess.run(["nvidia-smi", query, "--format=csv,noheader"], capture_output=True, text=True)
    return answer.stdout.splitlines() if answer.returncode == 0 else []


def describe_host() -> dict[str, Any]:
    lines = pathlib.Path("/proc/cpuinfo").read_text().splitlines()
    return {
        "processor": next(
            (one.partition(": ")[2] for one in lines if one.startswith("model name")), "unknown"
        ),
        "cores": len(os.sched_getaffinity(0)),
        "gpus": ask_nvidia_smi("--query-gpu=name"),
        "driver": next(iter(ask_nvidia_smi("--query-gpu=driver_version")), ""),
    }


class Results:
    def __init__(self, path: pathlib.Path, shares_gpu: bool) -> None:
        """Raises ValueError unless the file is absent, or holds results from a host like this one."""
        self._path, self._lock = path, threading.Lock()
        host = describe_host()
        self._all: dict[str, Any] = {"host": host, "runs": 0, **{name: {} for name in SECTIONS}}
        if path.exists():
            earlier = json.loads(path.read_bytes())
            if not isinstance(earlier, dict) or not self._all.keys() <= earlier.keys():
                raise ValueError("it holds something other than results")
            if earlier["host"] != host:
                raise ValueError(f"its results are from another host, {earlier['host']}")
            self._all = earlier
        self._all["runs"] += 1
        self._all["shared_gpu"] = shares_gpu or self._all.get("shared_gpu", False)

    def note_shared_gpu(self) -> None:
        self._all["shared_gpu"] = True

    def save(self, section: str, name: str, result: Any) -> None:
        with self._lock:
            self._all[section][name] = result
            partial = self._path.with_name(f"{self._path.name}.partial")
            partial.write_text(json.dumps(self._all, indent=1) + "\n")
            partial.replace(self._path)
