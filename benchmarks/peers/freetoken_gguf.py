"""FreeToken's Q4_0 experts from release 0.2 on, which run on its own copy of ggml's kernels."""

from __future__ import annotations

import functools
import importlib
import types
from typing import Any

import torch
from fmoe_worker.layer.block import Built, Refused
from fmoe_worker.runtime.adapter import installed
from performance.shapes import Layer

from .expert import draw_expert
from .trial import Call, GraphTrial, Trial, draw_ids

QUANTIZATION = "freetoken.layers.quantization"
GGML_Q4_0 = 2


def _as_its_layer(layer: Layer) -> object:
    """What the kernel reads of the layer that calls it."""
    scheme = importlib.import_module(f"{QUANTIZATION}.scheme").gguf_scheme([GGML_Q4_0] * 3)
    config = importlib.import_module(f"{QUANTIZATION}.moe.base").MoEConfig(
        layer.experts,
        layer.hidden,
        layer.intermediate,
        layer.top_k,
        scheme=scheme,
        activation=layer.activation,
    )
    return types.SimpleNamespace(**vars(config), quant_method=types.SimpleNamespace(cfg=config))


def _stacked(matrix: torch.Tensor, experts: int) -> torch.Tensor:
    """Its kernels read past the last row, where they need zeros."""
    bank = matrix.repeat(experts + 1, 1, 1)
    bank[experts] = 0
    return bank[:experts]


def load(job: dict[str, Any], device: torch.device, _: Built) -> list[Trial]:
    if installed("freetoken.moe.fused_q4_0"):
        raise Refused("this release has a Q4_0 kernel of its own, which `bench` times")
    layer: Layer = job["layer"]
    expert, ids = draw_expert(layer), draw_ids(layer, device)
    gate, up, down = (matrix.stored["weight"].to(device) for matrix in expert[:3])
    banks = {"gate_up": torch.cat([gate, up]), "down": down}
    view = importlib.import_module(f"{QUANTIZATION}.moe.base").ExpertView(
        {name: _stacked(one, layer.experts) for name, one in banks.items()}
    )
    kernel = importlib.import_module(f"{QUANTIZATION}.moe.gguf").GgmlMoEKernel()
    experts = functools.partial(kernel.apply, _as_its_layer(layer), view=view, is_prefill=False)

    def calls(x: torch.Tensor) -> list[Call]:
        weights = torch.full((len(x), layer.top_k), 1 / layer.top_k, device=device)
        return [functools.partial(experts, x, weights, one[: len(x)].clone()) for one in ids]

    batches = [torch.randn(size, layer.hidden, dtype=torch.bfloat16, device=device) for size in layer.sizes]
    return [
        GraphTrial(
            {"op": job["op"], "shape": layer.shape(len(x))},
            functools.partial(calls, x),
            functools.partial(expert.verify, x),
        )
        for x in batches
    ]
