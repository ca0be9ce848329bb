"""The checkpoints that engines load their layers from. Each is written once, by whoever first needs it."""

from __future__ import annotations

import collections
import pathlib
import threading
from typing import Any

from .processes import Processes, Python


class Checkpoints:
    def __init__(self, folder: pathlib.Path, processes: Processes) -> None:
        self._folder, self._processes = folder, processes
        folder.mkdir(exist_ok=True)
        self._locks: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)

    def folder(self, name: str, python: Python, request: dict[str, Any]) -> str:
        """`request` is for peers/checkpoint.py, which writes the configuration last."""
        folder = self._folder / name
        with self._locks[name]:
            if not (folder / "config.json").exists():
                request = {**request, "folder": str(folder)}
                self._processes.start_module("checkpoints", python, "checkpoint", request).wait()
        return str(folder)
