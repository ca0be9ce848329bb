"""Loads the paths of the one engine or plug-in that a worker serves, and says why any would not load."""

from __future__ import annotations

import importlib
import os

from . import plugin, triton_interpreter
from .adapter import Absent, Bound, Function, Path, Tensors, Unbuildable
from .protocol import Header, Skip, describe
from .user_code import UserEngine, import_file


def _users_path(entry: Header) -> Path:
    def load() -> Function:
        entry.get("load", tuple)()
        bind: Function = entry["bind"]
        return bind

    return Path(load, lambda bind, shape, tensors: bind(shape, tensors), tuple(entry.get("overwrites", ())))


def _paths_from(request: Header) -> dict[str, Path]:
    source = request["source"]
    if "builtin" in source:
        paths: dict[str, Path] = importlib.import_module(
            f"..engines.{source['builtin']}.adapter", __package__
        ).PATHS
        return paths
    if request["device"]["backend"] == "cpu":
        triton_interpreter.enable()
    if "plugin" in source:
        name = request["implementations"][0]["name"]
        functions = plugin.functions_of(import_file(source["plugin"]))
        return {f"{op}/{name}": plugin.path_of(op, function) for op, function in functions.items()}
    engine = UserEngine(source)
    return {engine.key_of(entry): _users_path(entry) for entry in engine.paths}


class LoadedPaths:
    def __init__(self, request: Header) -> None:
        self._engine = request["engine"]
        self._variables = {f"{i['op']}/{i['name']}": i["variables"] for i in request["implementations"]}
        self._switches = {name for variables in self._variables.values() for name in variables}
        self._given = {name: os.environ[name] for name in self._switches if os.environ.get(name, "").strip()}
        self._paths = _paths_from(request)
        self._functions: dict[str, Function] = {}
        # Each maps a path to the reason. An absent one has no results, and an unknown one has skips.
        self.absent: dict[str, str] = {}
        self.unknown: dict[str, str] = {}
        self.findings: list[Header] = []

    def load(self, needed: list[str]) -> None:
        for key, variables in self._variables.items():
            if key in needed or any(name in self._given for name in variables):
                self._load(key)
        honoured = [self._variables[key] for key in self._functions]
        for name, value in self._given.items():
            if not any(variables.get(name) == value.strip().lower() for variables in honoured):
                message = f"{name}={value} has no effect on this {self._engine}."
                self._find("engine-switch-ignored", "warning", message, f"Unset {name}.")

    def bind(self, key: str, shape: Header, tensors: Tensors, stand_in: Function | None = None) -> Bound:
        if key not in self._functions:
            raise Skip("its entry point is not as this release expects")
        self._set_switches(key)
        bound = self._paths[key].bind(stand_in or self._functions[key], shape, tensors)
        return bound if isinstance(bound, Bound) else Bound([bound])

    def function(self, key: str) -> Function:
        return self._functions[key]

    def overwrites(self, key: str) -> tuple[str, ...]:
        return self._paths[key].overwrites

    def _load(self, key: str) -> None:
        self._set_switches(key)
        try:
            self._functions[key] = self._paths[key].load()
        except Unbuildable as error:
            self.absent[key] = f"it cannot be built here: {error}"
            self._find(
                "engine-path-unbuildable",
                "note",
                f"{key} is not checked, since {self._engine} cannot build it here: {error}",
                "If you need that path, install a CUDA toolkit that matches torch.",
            )
        except Absent as error:
            self.absent[key] = str(error) or f"this {self._engine} does not have it"
        except Exception as error:
            self.unknown[key] = describe(error)
            self._find(
                "engine-entry-unknown",
                "warning",
                f"{key} cannot be checked: {describe(error)}",
                f"Install a version of {self._engine} that this release knows, or upgrade fmoe-doctor.",
            )

    def _set_switches(self, key: str) -> None:
        # Every value of a switch is checked as an implementation of its own, whatever the user has set.
        for name in self._switches:
            os.environ.pop(name, None)
        os.environ.update(self._variables[key])

    def _find(self, finding: str, severity: str, message: str, fix: str) -> None:
        self.findings.append({"id": finding, "severity": severity, "message": message, "fix": fix})
