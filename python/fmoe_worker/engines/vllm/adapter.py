"""vLLM's kernels as implementations. engine.json describes them."""

from __future__ import annotations

import importlib
import inspect

import torch

from ...runtime.adapter import Absent, Bound, Call, Function, Path, Tensors, by_keywords, release_of, require
from ...runtime.protocol import Header
from ..serving import ALIGN_KEYWORDS, TOPK_KEYWORDS, align_call, require_experts, topk_arguments

PACKAGE = "vllm.model_executor.layers.fused_moe"
FUSED = f"{PACKAGE}.fused_moe"
GROUPED_KEYWORDS = (
    "e_score_correction_bias",
    "num_expert_group",
    "topk_group",
    "scoring_func",
    "routed_scaling_factor",
)
EXPERTS_KEYWORDS = (
    "hidden_states",
    "w1",
    "w2",
    "topk_weights",
    "topk_ids",
    "activation",
    "apply_router_weight_on_input",
)
# What its compiled kernels do shows in no signature.
FIRST_TO_MARK_THE_TAIL = (0, 17)
FIRST_TO_DROP_INVALID_IDS = (0, 26)
FIRST_TO_SUM_IN_FP32 = (0, 26)
# Its `swigluoai` interleaves gate and up, and fixes alpha and the limit.
ACTIVATIONS = {"silu": "silu", "gelu": "gelu", "gelu_tanh": "gelu_tanh", "gpt_oss_swiglu": "swigluoai"}

# An engine that cannot be imported is one finding, not one for each path.
importlib.import_module(PACKAGE)


def _require_alignable(shape: Header) -> None:
    # Rounded up to whole waves, the experts must stay under the 1024 threads of a block.
    require_experts(shape, 960 if torch.version.hip else 992)


def _align(function: Function, shape: Header, tensors: Tensors) -> Bound:
    _require_alignable(shape)
    release = release_of("vllm")
    require(shape["valid_ids"] or release >= FIRST_TO_DROP_INVALID_IDS, "this vLLM takes only valid ids")
    dialect = "vllm" if release >= FIRST_TO_MARK_THE_TAIL else "vllm_any_tail"
    return Bound([align_call(function, shape, tensors)], declares={"dialect": dialect})


def _softmax(function: Function, shape: Header, tensors: Tensors) -> Call:
    return lambda: function(**topk_arguments(shape, tensors))[:2]


def _load_grouped() -> Function:
    if torch.version.hip:
        raise Absent("on ROCm, vLLM routes by groups in plain torch or through AITER")
    modules = (f"{PACKAGE}.router.grouped_topk_router", FUSED)
    return by_keywords(modules, "fused_grouped_topk", TOPK_KEYWORDS + GROUPED_KEYWORDS)


def _grouped(function: Function, shape: Header, tensors: Tensors) -> Call:
    require(max(shape["groups"], shape["top_k"]) <= 32, "its kernel takes up to 32 groups and 32 routes")
    options = (tensors["bias"], shape["groups"], shape["top_groups"], "sigmoid", shape["scale"])
    return lambda: function(**topk_arguments(shape, tensors), **dict(zip(GROUPED_KEYWORDS, options)))


def _activation(function: Function, shape: Header) -> object:
    name = ACTIVATIONS.get(shape["activation"])
    # Older versions take a string, and later ones a member of an enumeration.
    kind = type(inspect.signature(function).parameters["activation"].default)
    known = ["silu", "gelu", "swigluoai"] if kind is str else [member.value for member in kind]
    require(name in known, f"its fused_experts is not checked with {shape['activation']}")
    require(name != "swigluoai" or shape["limit"] == 7, "its swigluoai has a limit of 7")
    return kind(name)


def _experts(function: Function, shape: Header, tensors: Tensors) -> Bound:
    _require_alignable(shape)
    inputs = [tensors[name] for name in ("x", "gate_up", "down", "weights", "ids")]
    arguments = dict(zip(EXPERTS_KEYWORDS, (*inputs, _activation(function, shape), shape["weight_on_input"])))
    # Its moe_sum added up to four routes in their own type.
    sums_in_bf16 = shape["top_k"] <= 4 and release_of("vllm") < FIRST_TO_SUM_IN_FP32
    return Bound([lambda: [function(**arguments)]], declares={"bf16_route_sum": sums_in_bf16})


PATHS = {
    "moe_align/vllm.align": Path(
        lambda: by_keywords([f"{PACKAGE}.moe_align_block_size"], "moe_align_block_size", ALIGN_KEYWORDS),
        _align,
    ),
    "router/vllm.softmax": Path(
        lambda: by_keywords([f"{PACKAGE}.router.fused_topk_router", FUSED], "fused_topk", TOPK_KEYWORDS),
        _softmax,
    ),
    "router/vllm.grouped": Path(_load_grouped, _grouped),
    "experts_bf16/vllm.experts": Path(
        lambda: by_keywords([FUSED], "fused_experts", EXPERTS_KEYWORDS), _experts
    ),
}
