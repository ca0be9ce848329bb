"""Reads back which back end SGLang gave a block. It ignores many names, so only this is believed."""

from __future__ import annotations

from typing import Any

import torch

from ...layer.block import Built, Refused

# With 4-bit weights, these may quantise inputs that the checkpoint leaves alone.
INPUTS_OF_4_BIT_WEIGHTS = {"flashinfer_mxfp4": "fp8", "deep_gemm": "fp8", "aiter": "fp4"}
WEIGHT_ONLY = ("marlin", "humming")


def _methods(experts: Any) -> list[Any]:
    """A quantisation method may hand over to a scheme, and that to a kernel. The innermost comes first."""
    scheme = getattr(experts, "scheme", None)
    found = (getattr(scheme, "kernel", None), scheme, experts.quant_method)
    return [method for method in found if method is not None]


def _runner_name(experts: Any) -> str:
    # From 1.0 the layer says so itself.
    if getattr(experts, "runner_backend", None) is not None:
        return str(experts.runner_backend.value)
    for method in _methods(experts):
        # bf16 on AITER keeps an idle Triton runner too.
        runner = getattr(method, "_aiter_runner", None) or getattr(method, "runner", None)
        if runner is not None:
            return str(runner.runner_backend.value)
    return ""


def read_backend(experts: Any, setting: str, wanted: str, built: Built) -> None:
    """`setting` is the option as SGLang resolved it, which a method with no runner reads for itself."""
    built.kernel = type(_methods(experts)[0]).__name__
    name = _runner_name(experts) or (built.kernel.lower() if setting == "auto" else setting)
    if wanted and name != wanted:
        raise Refused(f"it runs this model on {name} all the same")
    built.backend = name
    stored = {weight.dtype for key, weight in experts.named_parameters() if key.endswith("_weight")}
    if stored & {torch.float8_e4m3fn, torch.float8_e4m3fnuz}:
        built.inputs = "none" if name in WEIGHT_ONLY else "fp8"
    elif not any(dtype.is_floating_point for dtype in stored):
        built.inputs = INPUTS_OF_4_BIT_WEIGHTS.get(name, "none")
