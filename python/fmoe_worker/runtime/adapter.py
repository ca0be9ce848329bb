"""What an engine's adapter module provides: `PATHS`, a map from "op/name" to a Path."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
from dataclasses import dataclass, field
from typing import Any, Callable, Dict, Mapping, Sequence

import torch

from .protocol import Header, Skip

Tensors = Dict[str, torch.Tensor]
Function = Callable[..., Any]
Call = Callable[[], Sequence[torch.Tensor]]


class Absent(Exception):
    """This version of the engine does not have the path. The message, if any, says why."""


class Unbuildable(Absent):
    """The path compiles at first use, and cannot here. The engine would stop there too, and not be wrong."""


@dataclass
class Bound:
    """A call that takes more than one function."""

    # Each is captured as a graph of its own. They run in shuffled order.
    parts: Sequence[Call]
    # Where the parts write. When empty, the one part returns the outputs.
    outputs: Sequence[torch.Tensor] = ()
    # Host work before and after each call. Neither is captured.
    prepare: Callable[[], object] = tuple
    verify: Callable[[], object] = tuple
    note: Callable[[], str] = str
    # The fields of its rounding that only the installed engine can tell. None leaves one as listed.
    declares: Mapping[str, object] = field(default_factory=dict)
    # Set when the call waits for the device by design, which makes its replay a skip.
    why_not_captured: str = ""


@dataclass(frozen=True)
class Path:
    # Returns the engine's function. Raises Absent, or anything else when it should be there and is not.
    load: Callable[[], Function]
    # Returns the call for one case, or raises Skip. The call is captured, so it must not synchronise.
    bind: Callable[[Function, Header, Tensors], Call | Bound]
    overwrites: tuple[str, ...] = ()


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Skip(reason)


def accepts(function: Function, parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


def worker_device() -> torch.device:
    """The session has chosen its GPU, if it has one, before it loads an adapter."""
    return torch.device("cuda" if torch.cuda.is_initialized() else "cpu")


def release_of(module: str) -> tuple[int, ...]:
    """The first three numbers of a package's version. Only for what neither a name nor a signature shows."""
    version = getattr(importlib.import_module(module), "__version__", "")
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def build(action: Callable[[], object]) -> None:
    try:
        action()
    except (RuntimeError, OSError, ImportError) as error:
        raise Unbuildable(" ".join(str(error).split())[:300]) from error


def loader(module: str, name: str, parameters: Sequence[str]) -> Callable[[], Function]:
    return lambda: entry_point(module, name, parameters)


def entry_point(module: str, name: str, parameters: Sequence[str]) -> Function:
    """The named function, provided that its first parameters are the ones that we pass."""
    function: Function = getattr(importlib.import_module(module), name)
    found = list(inspect.signature(function).parameters)
    if found[: len(parameters)] != list(parameters):
        raise TypeError(f"{module}.{name} takes ({', '.join(found)}), not ({', '.join(parameters)})")
    return function


def by_keywords(modules: Sequence[str], name: str, keywords: Sequence[str]) -> Function:
    """The name from the first of `modules` that has it, provided that `keywords` alone make a call."""
    for module in modules:
        try:
            function: Function | None = getattr(importlib.import_module(module), name, None)
        except ModuleNotFoundError as error:
            # A missing dependency is not a module that has moved.
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            continue
        if function is None:
            continue
        found = inspect.signature(function)
        try:
            found.bind(**dict.fromkeys(keywords))
        except TypeError:
            raise TypeError(
                f"{module}.{name} takes ({', '.join(found.parameters)}), not ({', '.join(keywords)})"
            ) from None
        return function
    raise AttributeError(f"{name} is not in {' or '.join(modules)}")
