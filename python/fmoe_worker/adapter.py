"""What an engine's adapter module provides: `PATHS`, a map from "op/name" to a Path."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
from dataclasses import dataclass
from typing import Any, Callable, Dict, Sequence

import torch

from .protocol import Header, Skip

Tensors = Dict[str, torch.Tensor]
Function = Callable[..., Any]
Call = Callable[[], Sequence[torch.Tensor]]


class Absent(Exception):
    """This version of the engine does not have the path."""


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
    # Where only the engine knows how it quantises activations.
    quantizer: str | None = None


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


def build(action: Callable[[], object]) -> None:
    try:
        action()
    except (RuntimeError, OSError, ImportError) as error:
        raise Unbuildable(" ".join(str(error).split())[:300]) from error


def loader(
    module: str, name: str, parameters: Sequence[str], *, optional: bool = False
) -> Callable[[], Function]:
    """`optional` is for a module that some known version lacks. Any other may merely have moved."""

    def load() -> Function:
        if optional and not installed(module):
            raise Absent
        return entry_point(module, name, parameters)

    return load


def entry_point(module: str, name: str, parameters: Sequence[str]) -> Function:
    """The named function, provided that its first parameters are the ones that we pass."""
    function: Function = getattr(importlib.import_module(module), name)
    found = list(inspect.signature(function).parameters)
    if found[: len(parameters)] != list(parameters):
        raise TypeError(f"{module}.{name} takes ({', '.join(found)}), not ({', '.join(parameters)})")
    return function
