"""A Python plug-in's functions as paths. docs/plugins.md gives their signatures."""

from __future__ import annotations

import inspect
import types
from typing import Sequence

import torch

from .adapter import Call, Function, Path, Tensors
from .protocol import Header, Skip, Violation
from .user_code import Unusable

# For each operation: its function's parameters, and the tensors or sizes that they are given.
PARAMETERS = {
    "moe_align": {"ids": "ids", "block": "block", "experts": "experts"},
    "experts_bf16": {"x": "x", "w1": "gate_up", "w2": "down", "weights": "weights", "ids": "ids"},
}


def _signature(op: str) -> str:
    return f"{op}({', '.join(PARAMETERS[op])})"


def functions_of(module: types.ModuleType) -> dict[str, Function]:
    functions = {op: getattr(module, op) for op in PARAMETERS if hasattr(module, op)}
    if not functions:
        raise Unusable(f"it defines neither {' nor '.join(map(_signature, PARAMETERS))}")
    for op, function in functions.items():
        try:
            inspect.signature(function).bind(*PARAMETERS[op])
        except TypeError as error:
            raise Unusable(f"it cannot be called as {_signature(op)}: {error}") from None
        except ValueError:
            # A compiled function shows no signature.
            continue
    return functions


def path_of(op: str, function: Function) -> Path:
    def bind(given: Function, shape: Header, tensors: Tensors) -> Call:
        arguments = [tensors[name] if name in tensors else shape[name] for name in PARAMETERS[op].values()]
        has_run = False

        def call() -> Sequence[torch.Tensor]:
            nonlocal has_run
            try:
                result = given(*arguments)
            except NotImplementedError as error:
                if has_run:
                    raise Violation("the plug-in declined a shape that it has just run") from None
                raise Skip(f"the plug-in declined this call: {error}".rstrip(": ")) from None
            has_run = True
            return result if isinstance(result, (tuple, list)) else [result]

        return call

    return Path(lambda: function, bind)
