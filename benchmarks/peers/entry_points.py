"""The alignments and softmax routers of vLLM and SGLang, through the doctor's own adapters.

`bench` times them too, but it would first check the whole installation, and import it on the clock.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
from typing import Any, Iterator, Sequence

import torch
from fmoe_worker.layer.block import Built
from fmoe_worker.runtime.adapter import Bound, Path, Tensors
from performance.shapes import ALIGN_SIZES, CALLS_PER_GRAPH, ROUTER_SIZES, Layer

from .trial import Call, GraphTrial, Trial, draw_ids

ADAPTERS = {"vllm": ("vllm",), "sglang": ("sglang", "sgl_kernel")}


def _calls(path: Path, shape: dict[str, Any], inputs: Sequence[Tensors]) -> list[Call]:
    function = path.load()
    bound = [path.bind(function, shape, tensors) for tensors in inputs]
    return [one.parts[0] if isinstance(one, Bound) else one for one in bound]


def _trials(name: str, path: Path, layer: Layer, ids: torch.Tensor) -> Iterator[Trial]:
    op, peer = name.split("/")
    for tokens in ALIGN_SIZES if op == "moe_align" else ROUTER_SIZES:
        shown = {"E": layer.experts, "T": tokens, "k": layer.top_k}
        shape: dict[str, Any] = {"experts": layer.experts, "tokens": tokens, "top_k": layer.top_k}
        if op == "moe_align":
            shown["B"] = 16 if tokens <= layer.experts else 64
            shape.update(block=shown["B"], valid_ids=True)
            inputs = [{"ids": one[:tokens].clone()} for one in ids]
        else:
            shape.update(renormalize=True, scale=1)
            inputs = [{"logits": torch.rand(tokens, layer.experts, device=ids.device)}] * CALLS_PER_GRAPH
        yield GraphTrial(
            {"op": op, "peer": peer, "shape": shown}, functools.partial(_calls, path, shape, inputs)
        )


def load(job: dict[str, Any], device: torch.device, _: Built) -> list[Trial]:
    ids = draw_ids(dataclasses.replace(job["layer"], sizes=ALIGN_SIZES), device)
    return [
        trial
        for adapter in ADAPTERS[job["engine"]]
        for name, path in importlib.import_module(f"fmoe_worker.engines.{adapter}.adapter").PATHS.items()
        if name.startswith("moe_align/") or name.endswith(".softmax")
        for trial in _trials(name, path, job["layer"], ids)
    ]
