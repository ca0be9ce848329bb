"""What an engine's adapter module provides: `PATHS`, a map from "op/name" to a Path."""

from __future__ import annotations

import importlib
import inspect
from dataclasses import dataclass
from typing import Any, Callable, Dict, Sequence

import torch

from .protocol import Header

Tensors = Dict[str, torch.Tensor]
Function = Callable[..., Any]
Call = Callable[[], Sequence[torch.Tensor]]


class Absent(Exception):
    """This version of the engine does not have the path."""


@dataclass(frozen=True)
class Path:
    # Returns the engine's function. Raises Absent, or anything else when it should be there and is not.
    load: Callable[[], Function]
    # Returns the call for one case, or raises Skip. The call is captured, so it must not synchronise.
    bind: Callable[[Function, Header, Tensors], Call]
    overwrites: tuple[str, ...] = ()


def entry_point(module: str, name: str, parameters: Sequence[str]) -> Function:
    """The named function, provided that its first parameters are the ones that we pass."""
    function: Function = getattr(importlib.import_module(module), name)
    found = list(inspect.signature(function).parameters)
    if found[: len(parameters)] != list(parameters):
        raise TypeError(f"{module}.{name} takes ({', '.join(found)}), not ({', '.join(parameters)})")
    return function
