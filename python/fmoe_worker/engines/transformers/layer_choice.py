"""Which implementations transformers offers for a block's experts, and which one it takes."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

import torch
import transformers

from ...layer.block import Built, Refused, Undrivable

INTERFACE = "transformers.integrations.moe"


def _in_order(names: Any) -> list[str]:
    return sorted({"eager", *names}, key=lambda name: (name != "grouped_mm", name != "eager", name))


def plain_backends() -> list[str]:
    """Those of unquantised experts."""
    if not importlib.util.find_spec(INTERFACE):
        raise Undrivable(f"{transformers.__version__} has no interface to its experts; 5.0 has")
    return _in_order(importlib.import_module(INTERFACE).ALL_EXPERTS_FUNCTIONS)


def is_quantised(experts: torch.nn.Module) -> bool:
    """A quantiser that keeps the weights packed puts a class of its own in the experts' place."""
    return type(experts).__module__.startswith("transformers.integrations.")


def _quantised_backends(experts: torch.nn.Module) -> list[str]:
    """FP8's experts have a table beside their class. MXFP4's have none, and ignore the setting."""
    table_type = importlib.import_module(INTERFACE).ExpertsInterface
    beside = vars(sys.modules[type(experts).__module__]).values()
    return _in_order(name for table in beside if isinstance(table, table_type) for name in table)


def describe_experts(model: Any, experts: torch.nn.Module) -> str:
    """compressed-tensors' experts are decoded into the plain class, which alone would not tell them apart."""
    quantization = getattr(model.config, "quantization_config", None)
    stored = getattr(getattr(quantization, "quantization_config", None), "format", None)
    return type(experts).__name__ + (f", from {stored}" if stored else "")


def implementation(model: Any) -> str:
    return getattr(model.config.get_text_config(), "_experts_implementation", None) or "eager"


def choose(model: Any, experts: torch.nn.Module, name: str, built: Built) -> None:
    """Leaves the engine's own choice if `name` is empty."""
    if is_quantised(experts):
        built.backends = _quantised_backends(experts)
    has_choice = len(built.backends) > 1
    built.backend = implementation(model) if has_choice else "eager"
    if not name:
        return
    if name not in built.backends:
        raise Refused(f"its {type(experts).__name__} runs only on {', '.join(built.backends)}")
    try:
        model.set_experts_implementation(name)
    except (ValueError, ImportError) as error:
        raise Refused(error) from error
    if implementation(model) != name:
        raise Refused(f"it runs this model on {implementation(model)} all the same")
    built.backend = name
