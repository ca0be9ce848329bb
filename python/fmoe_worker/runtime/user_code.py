"""Imports the user's own code: a plug-in's file, or an engine given as a file or an entry point."""

from __future__ import annotations

import importlib.util
import os
import sys
import types
from typing import Any, Callable

from .protocol import Header

ENTRY_POINTS = "fmoe_doctor.engines"
# The keys of ENGINE, and of each of its paths, that hold code and not description.
CODE_KEYS = ("parser",)
PATH_CODE_KEYS = ("bind", "load", "overwrites")


class Unusable(Exception):
    """The user's code is not what the manual asks for. The message says all."""


def import_file(path: str) -> types.ModuleType:
    """Under its real path, since Triton reads the source back, and able to import its neighbours."""
    folder, file = os.path.split(os.path.realpath(path))
    name = os.path.splitext(file)[0]
    # A file called triton.py must still be able to import Triton.
    is_free = name.isidentifier() and name not in sys.modules and importlib.util.find_spec(name) is None
    sys.path.insert(0 if is_free else len(sys.path), folder)
    module = types.ModuleType(name if is_free else "fmoe_user_file")
    module.__file__ = os.path.join(folder, file)
    sys.modules[module.__name__] = module
    # From the source: cached bytecode can miss an edit made within the same second.
    with open(module.__file__, "rb") as source:
        exec(compile(source.read(), module.__file__, "exec", dont_inherit=True), vars(module))
    return module


class UserEngine:
    """The dict ENGINE, which holds an engine's description and its code together."""

    def __init__(self, source: Header) -> None:
        if "file" in source:
            found: Any = import_file(source["file"])
        else:
            # Slow to import, and every worker imports this module.
            from importlib.metadata import EntryPoint

            found = EntryPoint("", source["entry_point"], ENTRY_POINTS).load()
        self._engine = getattr(found, "ENGINE", found)
        if not isinstance(self._engine, dict):
            raise Unusable("it has no dict called ENGINE")
        self.paths: list[Header] = self._engine.get("paths", [])
        if not isinstance(self.paths, (list, tuple)) or not all(isinstance(one, dict) for one in self.paths):
            raise Unusable("'paths' must be a list of dicts")
        self.parser: Callable[[], Any] = self._engine.get("parser")  # type: ignore[assignment]

    def key_of(self, path: Header) -> str:
        return f"{path['op']}/{self._engine['name']}.{path['name']}"

    def description(self) -> Header:
        """All but the code, which is checked here. The doctor checks the rest."""
        if callable(self.parser) != bool(self._engine.get("eager_arguments")):
            raise Unusable("'eager_arguments' and a function 'parser' go together")
        for number, path in enumerate(self.paths, 1):
            if not callable(path.get("bind")) or not callable(path.get("load", tuple)):
                raise Unusable(f"path {number}: 'bind' must be a function, as must 'load' if it is there")
            if not isinstance(path.get("overwrites", ()), (list, tuple)):
                raise Unusable(f"path {number}: 'overwrites' must be a list of names")
        paths = [_without(path, PATH_CODE_KEYS) for path in self.paths]
        return {**_without(self._engine, CODE_KEYS), "paths": paths}


def _without(mapping: Header, keys: tuple[str, ...]) -> Header:
    return {key: value for key, value in mapping.items() if key not in keys}
