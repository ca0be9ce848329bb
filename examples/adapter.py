"""A whole engine in one file: a router and an expert layer in plain torch.

fmoe-doctor --adapter examples/adapter.py --only '*/plain.*'
"""

import torch
from fmoe_worker.api import Call, Shape, Tensors, require


def router(shape: Shape, tensors: Tensors) -> Call:
    def call() -> "list[torch.Tensor]":
        weights, ids = tensors["logits"].softmax(-1).topk(shape["top_k"])
        return [weights / weights.sum(-1, keepdim=True) if shape["renormalize"] else weights, ids.int()]

    return call


def experts(shape: Shape, tensors: Tensors) -> Call:
    # A limit is a skip with its reason, and a model that needs the case is then not covered.
    gathered = shape["tokens"] * shape["top_k"] * shape["hidden"] * shape["intermediate"]
    require(gathered <= 2**25, "it copies an expert for each route, and that would be too large")

    def call() -> "list[torch.Tensor]":
        x, ids = tensors["x"].float(), tensors["ids"].long()
        gate, up = (tensors["gate_up"][ids].float() * x[:, None, None]).sum(-1).chunk(2, -1)
        activated = torch.nn.functional.silu(gate).bfloat16().float() * up
        routes = (tensors["down"][ids].float() * activated[:, :, None]).sum(-1)
        return [(routes * tensors["weights"][..., None]).sum(1).bfloat16()]

    return call


ENGINE = {
    "name": "plain",
    "runs_on": ["gpu", "cpu"],
    "paths": [
        {"op": "router", "name": "softmax", "bind": router, "takes": {"kind": "softmax", "padded": False}},
        {
            "op": "experts_bf16",
            "name": "gather",
            "bind": experts,
            "takes": {"activation": "silu", "weight_on_input": False, "drops_routes": False},
            "arithmetic": {"rounded_gate": True},
        },
    ],
}
