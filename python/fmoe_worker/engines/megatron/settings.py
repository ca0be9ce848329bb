"""A block in the terms of Megatron's TransformerConfig."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from ...layer.block import Undrivable
from ...runtime.protocol import Header
from ...train.weights import SHARED, Checkpoint

QUICK_GELU_ALPHA = 1.702


def _activation(activation: Header) -> dict[str, Any]:
    curve = activation["curve"], activation["alpha"]
    if curve == ("silu", QUICK_GELU_ALPHA):
        function = importlib.import_module("megatron.core.fusions.fused_bias_geglu").quick_gelu
    elif curve == ("relu2", 1):
        function = importlib.import_module("megatron.core.activations").squared_relu
    elif curve in (("silu", 1), ("gelu", 1)):
        function = getattr(torch.nn.functional, curve[0])
    else:
        raise Undrivable(f"the check cannot give Megatron the activation {curve[0]}")
    settings = {"activation_func": function, "gated_linear_unit": activation["gated"]}
    if activation["limit"]:
        settings["activation_func_clamp_value"] = activation["limit"]
    if activation["up_offset"]:
        settings["glu_linear_offset"] = activation["up_offset"]
    return settings


def _router(request: Header, layer: Header) -> dict[str, Any]:
    settings = {
        "moe_router_topk": request["top_k"],
        "moe_router_score_function": layer["scoring"],
        "moe_router_pre_softmax": not layer["renormalize"] or request["top_k"] == 1,
        "moe_router_load_balancing_type": "none",
        "moe_router_enable_expert_bias": bool(layer["selection_bias"]),
        "moe_router_topk_scaling_factor": request["routed_scale"],
    }
    if layer["top_groups"] < layer["groups"]:
        settings.update(moe_router_num_groups=layer["groups"], moe_router_group_topk=layer["top_groups"])
    if layer["weight_on_input"]:
        settings["moe_apply_probs_on_input"] = True
    return settings


def _require_expressible(request: Header, checkpoint: Checkpoint) -> None:
    layer, top_k = checkpoint.layer, request["top_k"]
    is_softmax = layer["scoring"] == "softmax"
    has_groups = layer["top_groups"] < layer["groups"]
    biased = {(one.role, one.expert == SHARED) for one in checkpoint.linears if one.is_bias}
    every = {(one.role, one.expert == SHARED) for one in checkpoint.linears if one.role != "shared_gate"}
    features = {
        f"{layer['scoring']} scores": not is_softmax and layer["scoring"] != "sigmoid",
        "this way of normalising the route weights": layer["renormalize"]
        if top_k == 1
        else not (is_softmax or layer["renormalize"]),
        "this selection bias": layer["selection_bias"] and (is_softmax or layer["selects_on_logits"]),
        "this ranking of groups": has_groups
        and (layer["group_rank"] != top_k // layer["top_groups"] or (is_softmax and layer["renormalize"])),
        "latent experts": layer["latent"],
        "identity experts": layer["identity_experts"],
        "a scale on the output": layer["output_scale"] != 1,
        "a capped activation": layer["activation"]["is_capped"],
        "a shared expert with its own activation": layer["shared_intermediate"]
        and layer["shared_activation"] != layer["activation"],
        "biases on only some matrices": biased and biased != every,
    }
    for feature, applies in features.items():
        if applies:
            raise Undrivable(f"the check cannot give Megatron {feature}")


def settings_for(request: Header, checkpoint: Checkpoint) -> dict[str, Any]:
    """Only what differs from the defaults is named, so that an older release takes a plain model."""
    _require_expressible(request, checkpoint)
    layer = checkpoint.layer
    settings = {
        "num_layers": 1,
        "num_attention_heads": 1,
        "hidden_size": request["hidden"],
        "ffn_hidden_size": layer["intermediate"],
        "moe_ffn_hidden_size": layer["intermediate"],
        "num_moe_experts": request["experts"],
        "add_bias_linear": any(one.is_bias for one in checkpoint.linears),
        "params_dtype": getattr(torch, request["dtype"]),
        "bf16" if request["dtype"] == "bfloat16" else "fp16": True,
        "moe_token_dispatcher_type": "allgather",
        "perform_initialization": False,
        **_activation(layer["activation"]),
        **_router(request, layer),
    }
    if layer["shared_intermediate"]:
        settings["moe_shared_expert_intermediate_size"] = layer["shared_intermediate"]
    if any(one.role == "shared_gate" for one in checkpoint.linears):
        settings["moe_shared_expert_gate"] = True
    return settings
