"""SGLang's entry points as implementations. engine.json describes them."""

from __future__ import annotations

import importlib
from typing import Sequence

import torch

from ...runtime.adapter import Absent, Call, Function, Path, Tensors, accepts, by_keywords, require
from ...runtime.protocol import Header
from ..serving import (
    ALIGN_KEYWORDS,
    MOST_SGL_KERNEL_EXPERTS,
    TOPK_KEYWORDS,
    align_call,
    require_experts,
    scaled,
    topk_arguments,
)

PACKAGE = "sglang.srt.layers.moe"
RUNNERS = (f"{PACKAGE}.moe_runner.triton_utils", f"{PACKAGE}.fused_moe_triton")
EXPERTS_KEYWORDS = ("hidden_states", "w1", "w2", "topk_output", "moe_runner_config")

# Its kernels read the server's arguments. With this model name nothing is opened or downloaded.
_arguments = importlib.import_module("sglang.srt.server_args")
if hasattr(_arguments, "set_global_server_args_for_scheduler"):
    _arguments.set_global_server_args_for_scheduler(_arguments.ServerArgs(model_path="dummy"))
# An engine that cannot be imported is one finding, not one for each path.
_topk = importlib.import_module(f"{PACKAGE}.topk")


def _from_runner(module: str, name: str, keywords: Sequence[str]) -> Function:
    return by_keywords([f"{runner}.{module}" for runner in RUNNERS], name, keywords)


def _align(function: Function, shape: Header, tensors: Tensors) -> Call:
    require_experts(shape, MOST_SGL_KERNEL_EXPERTS)
    return align_call(function, shape, tensors)


def _load_softmax() -> Function:
    return by_keywords([_topk.__name__], "fused_topk", TOPK_KEYWORDS)


def _load_sigmoid() -> Function:
    if not accepts(_load_softmax(), "scoring_func"):
        raise Absent
    return by_keywords([_topk.__name__], "fused_topk", (*TOPK_KEYWORDS, "correction_bias", "scoring_func"))


def _route(function: Function, shape: Header, tensors: Tensors) -> Call:
    require_experts(shape, MOST_SGL_KERNEL_EXPERTS)
    sigmoid = {"correction_bias": tensors["bias"], "scoring_func": "sigmoid"} if "bias" in tensors else {}

    def call() -> Sequence[torch.Tensor]:
        weights, ids = function(**topk_arguments(shape, tensors), **sigmoid)
        return scaled(weights, shape), ids

    return call


def _activation(shape: Header) -> Header:
    name = shape["activation"]
    if name == "gpt_oss_swiglu":
        return {"gemm1_alpha": shape["alpha"], "gemm1_clamp_limit": shape["limit"]}
    require(name in ("silu", "gelu"), f"its fused_experts is not checked with {name}")
    return {"activation": name}


def _experts(function: Function, shape: Header, tensors: Tensors) -> Call:
    require_experts(shape, MOST_SGL_KERNEL_EXPERTS)
    require(shape["hidden"] % 16 == 0 and shape["intermediate"] % 16 == 0, "H and I must be multiples of 16")
    # In place, as by default. Otherwise it allocates through a process group.
    config = importlib.import_module(f"{PACKAGE}.moe_runner").MoeRunnerConfig(
        num_experts=shape["experts"],
        num_local_experts=shape["experts"],
        inplace=True,
        apply_router_weight_on_input=shape["weight_on_input"],
        **_activation(shape),
    )
    routing = _topk.StandardTopKOutput(tensors["weights"], tensors["ids"], None)
    arguments = dict(
        zip(EXPERTS_KEYWORDS, (tensors["x"], tensors["gate_up"], tensors["down"], routing, config))
    )
    return lambda: [function(**arguments)]


PATHS = {
    "moe_align/sglang.align": Path(
        lambda: _from_runner("moe_align_block_size", "moe_align_block_size", ALIGN_KEYWORDS), _align
    ),
    "router/sglang.softmax": Path(_load_softmax, _route),
    "router/sglang.sigmoid": Path(_load_sigmoid, _route),
    "experts_bf16/sglang.experts": Path(
        lambda: _from_runner("fused_moe", "fused_experts", EXPERTS_KEYWORDS), _experts, overwrites=("x",)
    ),
}
