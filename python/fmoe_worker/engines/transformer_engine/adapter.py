"""TransformerEngine's public GroupedLinear as an implementation of `grouped_lora`, in bf16."""

from __future__ import annotations

import importlib
import importlib.metadata
import inspect
from typing import Sequence

import torch

from ...runtime.adapter import Absent, Bound, Function, Path, Tensors, by_keywords
from ...runtime.protocol import Header
from ..lora import bind_lora

MODULE = "transformer_engine.pytorch"
KEYWORDS = ("num_gemms", "in_features", "out_features", "bias", "params_dtype", "device")


def _has_bindings(framework: str) -> bool:
    for name in (f"transformer_engine_{framework}", f"transformer_engine_rocm_{framework}"):
        if any(importlib.metadata.distributions(name=name)):
            return True
    return False


_FOR_JAX_ALONE = _has_bindings("jax") and not _has_bindings("torch")
# An engine that cannot be imported is one finding.
_module = None if _FOR_JAX_ALONE else importlib.import_module(MODULE)


def _load() -> Function:
    # It first appears in 1.9.
    if not hasattr(_module, "GroupedLinear"):
        raise Absent
    layer = by_keywords([MODULE], "GroupedLinear", KEYWORDS)
    found = list(inspect.signature(vars(layer)["forward"]).parameters)
    if found[1:3] != ["inp", "m_splits"]:
        raise TypeError(f"GroupedLinear.forward takes ({', '.join(found[1:])}), not (inp, m_splits)")
    return layer


def _lora(make_layer: Function, shape: Header, tensors: Tensors) -> Bound:
    layers = {}
    for name in ("a", "b"):
        experts, outputs, inputs = tensors[name].shape
        options = (experts, inputs, outputs, False, torch.bfloat16, tensors[name].device)
        layers[name] = make_layer(**dict(zip(KEYWORDS, options)))

    def project(
        rows: torch.Tensor, name: str, _: torch.Tensor
    ) -> tuple[torch.Tensor, Sequence[torch.Tensor]]:
        weights = [getattr(layers[name], f"weight{expert}") for expert in range(shape["experts"])]
        for weight, values in zip(weights, tensors[name]):
            weight.data.copy_(values)
        return layers[name](rows, tensors["splits"].tolist()), weights

    return bind_lora(
        project, shape, tensors, "" if shape["host_splits"] else "it reads the splits on the host"
    )


PATHS = {"grouped_lora/transformer_engine.grouped_linear": Path(_load, _lora)}
