"""Writes down the call that an adapter makes, as a few lines that need only torch and the engine."""

from __future__ import annotations

import enum
import functools
import re
import sys
from types import FrameType
from typing import Any, Callable

import torch

from .adapter import Bound, Function, Tensors

MOST_LINES = 12
# What code of these does is either seen as a torch operation or has no effect on tensors.
TRANSPARENT = re.compile(
    r"_?(fmoe_worker|torch|builtins|(frozen_)?importlib|imp|thread|enum|inspect|functools|collections"
    r"|contextlib|re|sre\w*|types|typing|sys|abc)\b"
)


class Untraceable(Exception):
    """The call takes more than those few lines could say."""


class Result:
    """Stands for what the engine's function would return."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __getitem__(self, index: slice) -> Result:
        if not isinstance(index, slice) or index.start or index.step:
            raise Untraceable
        return Result(f"{self.text}[:{index.stop}]")


class Trace(torch.overrides.TorchFunctionMode):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self.imports: list[str] = []
        self.lines: list[str] = []
        # The tensors are kept, so that no id is used twice.
        self._names = {id(tensor): (name, tensor) for name, tensor in tensors.items()}
        self._inputs = len(tensors)

    def imported(self, value: Any) -> str:
        name: str = value.__name__
        # Some functions are defined in one module and found in another, as the wrappers of compiled code are.
        homes = [value.__module__, *sorted(sys.modules, key=len)]
        for home in homes:
            if vars(sys.modules.get(home, sys)).get(name) is value and not home.startswith("fmoe_"):
                self.imports.append(f"from {home} import {name}")
                return name
        raise Untraceable

    def text_of(self, value: Any) -> str:
        if isinstance(value, Result):
            return value.text
        if isinstance(value, torch.Tensor) and id(value) in self._names:
            return self._names[id(value)][0]
        if isinstance(value, enum.Enum):
            return f"{self.imported(type(value))}.{value.name}"
        if value is None or isinstance(value, (int, float, str, torch.dtype)):
            return repr(value)
        if type(value) in (list, tuple, torch.Size):
            return f"[{', '.join(map(self.text_of, value))}]"
        raise Untraceable

    def call_text(self, function: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> str:
        texts = [
            *map(self.text_of, arguments),
            *(f"{key}={self.text_of(one)}" for key, one in options.items()),
        ]
        if len(", ".join(texts)) + len(function) < 90:
            return f"{function}({', '.join(texts)})"
        return function + "(\n" + "".join(f"        {text},\n" for text in texts) + "    )"

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        # Sizes become plain numbers.
        if func.__name__ in ("__get__", "numel", "size", "dim", "__len__") and not torch.is_tensor(result):
            return result
        if not torch.is_tensor(result) or not hasattr(torch.Tensor, func.__name__):
            raise Untraceable
        text = self.call_text(f"{self.text_of(args[0])}.{func.__name__}", args[1:], kwargs or {})
        name = f"tensor{len(self._names) - self._inputs + 1}"
        self._names[id(result)] = (name, result)
        self.lines.append(f"{name} = {text}")
        return result


def _refuse_engine_code(frame: FrameType, event: str, argument: Any) -> None:
    """Work that an adapter has the engine do beforehand, such as repacking weights, would be left out."""
    module = {"call": frame.f_globals.get("__name__"), "c_call": getattr(argument, "__module__", "")}.get(
        event
    )
    if module and not TRANSPARENT.match(module):
        raise Untraceable


def trace_call(function: Function, bind: Callable[[Function], Bound], tensors: Tensors, plugin: str) -> str:
    """The body of a function of `tensors`, or nothing if it cannot be written. The engine is never called.

    `plugin` is the function's name in a plug-in's file, and empty for an engine's.
    """
    trace = Trace(tensors)
    calls = []

    @functools.wraps(function)
    def record(*arguments: Any, **options: Any) -> Result:
        calls.append(len(trace.lines))
        trace.lines.append(f"result = {trace.call_text(name, arguments, options)}")
        return Result("result")

    try:
        name = f"plugin().{plugin}" if plugin else trace.imported(function)
        sys.setprofile(_refuse_engine_code)
        with trace:
            bound = bind(record)
            returned: Any = bound.parts[0]()
        sys.setprofile(None)
        is_whole = isinstance(returned, list) and len(returned) == 1 and isinstance(returned[0], Result)
        last = trace.text_of(returned[0] if is_whole else returned)
    except Exception:
        return ""
    finally:
        sys.setprofile(None)
    is_plain = len(bound.parts) == 1 and not bound.outputs and bound.prepare is bound.verify is tuple
    if not is_plain or len(calls) != 1 or len(trace.lines) > MOST_LINES:
        return ""
    if "result" not in last:
        trace.lines[calls[0]] = trace.lines[calls[0]].partition(" = ")[2]
    imports = [*dict.fromkeys(trace.imports), ""] if trace.imports else []
    return "".join(f"    {line}\n" if line else "\n" for line in [*imports, *trace.lines, f"return {last}"])
