"""Reads back which back end vLLM gave a block. It ignores some names in silence, so only this is believed."""

from __future__ import annotations

import contextlib
import enum
import sys
import typing
from typing import Any

import torch
from vllm.config import kernel

from ...layer.block import Built, Refused, Undrivable


def _method(block: torch.nn.Module) -> Any:
    for module in block.modules():
        method = getattr(module, "quant_method", None)
        if "moe" in type(method).__name__.lower():
            return method
    raise Undrivable("its block has no MoE method to read the back end from")


def _option_values() -> list[str]:
    names = typing.get_args(getattr(kernel, "InTreeMoEBackend", kernel.MoEBackend))
    return [name for name in names if name != "auto"]


def _choices_by_name(choice: enum.Enum) -> dict[str, list[enum.Enum]]:
    """Beside each format's enumeration, vLLM has a function from the values of --moe-backend to it."""
    module = sys.modules[type(choice).__module__]
    found = {}
    for function in [value for name, value in vars(module).items() if name.startswith("map_")]:
        for name in _option_values():
            with contextlib.suppress(ValueError):
                choices = function(name)
                found[name] = choices if isinstance(choices, list) else [choices]
    return found


def read_backend(block: torch.nn.Module, wanted: str, built: Built) -> None:
    method = _method(block)
    built.kernel = type(method).__name__
    choices = [
        value
        for name, value in vars(method).items()
        if name.endswith("backend") and isinstance(value, enum.Enum)
    ]
    if not choices:
        if wanted:
            raise Refused(f"{built.kernel} takes no choice of back end")
        built.backend = built.kernel.lower()
        return
    by_name = _choices_by_name(choices[0])
    built.backends = list(by_name) or _option_values()
    names = [name for name, listed in by_name.items() if choices[0] in listed] or [choices[0].name.lower()]
    # Between ranks, one name stands for its batched form too.
    if wanted and wanted not in names and f"batched_{wanted}" not in names:
        raise Refused(f"it runs this model on {names[0]} all the same")
    built.backend = wanted or names[0]


def read_kernel(block: torch.nn.Module, built: Built) -> None:
    """After loading, which is when vLLM makes the kernel."""
    method = _method(block)
    experts = getattr(getattr(method, "moe_kernel", None), "fused_experts", None)
    if experts is not None:
        built.kernel = type(experts).__name__
    declared = str(getattr(getattr(method, "moe_quant_config", None), "quant_dtype", None))
    for words, inputs in {"float8": "fp8", "fp8": "fp8", "int8": "int8", "fp4": "fp4"}.items():
        if words in declared:
            built.inputs = inputs
