"""Given to `python -c`: imports fmoe_worker from the first request, then serves."""

from __future__ import annotations

import sys

# The current folder must not shadow the installed packages.
sys.path[:] = [entry for entry in sys.path if entry]

import importlib.abc
import importlib.machinery
import importlib.util
import json
import os
import socket
import types

PACKAGE = "fmoe_worker"
WORKER_DESCRIPTOR = 3


class EmbeddedPackage(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, files: dict[str, str]) -> None:
        self._sources = {f"{PACKAGE}/{path}": text for path, text in files.items()}

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        stem = fullname.replace(".", "/")
        for file, is_package in ((f"{stem}/__init__.py", True), (f"{stem}.py", False)):
            if file in self._sources:
                return importlib.util.spec_from_loader(fullname, self, origin=file, is_package=is_package)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        file = vars(module)["__spec__"].origin
        exec(compile(self._sources[file], f"<{module.__name__}>", "exec"), vars(module))


def main() -> None:
    os.set_inheritable(WORKER_DESCRIPTOR, False)
    stream = socket.socket(fileno=WORKER_DESCRIPTOR).makefile("rwb")
    request = json.loads(stream.read(int.from_bytes(stream.read(4), "little")))
    sys.meta_path.insert(0, EmbeddedPackage(request["modules"]))
    if request.get("cache"):
        importlib.import_module(f"{PACKAGE}.runtime.bytecode").keep_in(
            os.path.join(request["cache"], "bytecode")
        )
    importlib.import_module(f"{PACKAGE}.server").serve(stream, request)


if __name__ == "__main__":
    main()
