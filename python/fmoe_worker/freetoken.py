"""FreeToken's kernels as implementations. suites/freetoken.cpp lists them, with their roles and rounding."""

from __future__ import annotations

import functools
import importlib.util
import inspect
from typing import Callable

from .adapter import Absent, Call, Function, Path, Tensors, entry_point
from .protocol import Header, Skip

FUSED = "freetoken.moe.fused"
TRITON_ALIGN = "freetoken.kernel.triton.moe_align"
TRITON_ROUTER = "freetoken.kernel.triton.moe_router"
ALIGN_PARAMETERS = ("topk_ids", "block_size", "num_experts")
EXPERTS_PARAMETERS = ("hidden_states", "w1", "w2", "topk_weights", "topk_ids", "activation")

# An engine that cannot be imported is one finding, not one for each path.
importlib.import_module(FUSED)


def _installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _loader(module: str, name: str, parameters: tuple[str, ...]) -> Callable[[], Function]:
    return functools.partial(entry_point, module, name, parameters)


def _under_align_switch(load: Callable[[], Function]) -> Callable[[], Function]:
    """The path exists only where FREETOKEN_MOE_ALIGN_IMPL has an effect. sgl_kernel is tried before it."""

    def load_if_honoured() -> Function:
        if _installed("sgl_kernel") or not hasattr(importlib.import_module(TRITON_ALIGN), "_moe_align_torch"):
            raise Absent
        return load()

    return load_if_honoured


def _load_triton_align() -> Function:
    # Where the switch exists, the public name is a dispatcher too.
    has_switch = hasattr(importlib.import_module(TRITON_ALIGN), "_moe_align_triton")
    return entry_point(
        TRITON_ALIGN, "_moe_align_triton" if has_switch else "moe_align_block_size", ALIGN_PARAMETERS
    )


def _load_sigmoid_router() -> Function:
    if not _installed(TRITON_ROUTER) or not hasattr(
        importlib.import_module(TRITON_ROUTER), "fused_topk_sigmoid"
    ):
        raise Absent
    parameters = ("gating_output", "bias", "topk", "renormalize", "routed_scale", "n_group", "topk_group")
    return entry_point(TRITON_ROUTER, "fused_topk_sigmoid", parameters)


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise Skip(reason)


def _require_sgl_kernel_limits(shape: Header) -> None:
    if _installed("sgl_kernel"):
        _require(shape.get("valid_ids", True), "sgl_kernel takes only valid ids")
        _require(
            shape["tokens"] > 0 and shape["experts"] < 1023, "sgl_kernel needs tokens, and under 1023 experts"
        )


def _align(function: Function, shape: Header, tensors: Tensors) -> Call:
    return lambda: function(tensors["ids"], shape["block"], shape["experts"])


def _dispatch(function: Function, shape: Header, tensors: Tensors) -> Call:
    _require_sgl_kernel_limits(shape)
    return _align(function, shape, tensors)


def _topk(function: Function, shape: Header, tensors: Tensors) -> Call:
    top_k = shape["top_k"]
    if _installed("triton_kernels") and not _installed(TRITON_ROUTER):
        _require(
            top_k & (top_k - 1) == 0 and shape["tokens"] > 0,
            "triton_kernels needs tokens, and k a power of two",
        )
    logits = tensors["logits"]
    # The hidden states are only counted.
    return lambda: function(
        logits, logits, top_k, shape["renormalize"], num_token_non_padded=tensors.get("real_tokens")
    )


def _gpt_oss(function: Function, shape: Header, tensors: Tensors) -> Call:
    return lambda: function(tensors["logits"], shape["top_k"])


def _gemma4(function: Function, shape: Header, tensors: Tensors) -> Call:
    return lambda: function(tensors["logits"], tensors["expert_scale"], shape["top_k"])


def _sigmoid(function: Function, shape: Header, tensors: Tensors) -> Call:
    options = [shape[name] for name in ("top_k", "renormalize", "scale", "groups", "top_groups")]
    return lambda: function(
        tensors["logits"], tensors["bias"], *options, num_token_non_padded=tensors.get("real_tokens")
    )


def _experts(function: Function, shape: Header, tensors: Tensors) -> Call:
    _require(shape["tokens"] > 0, "the engine never runs an empty batch")
    activation = shape["activation"]
    options = {"activation": activation, "apply_router_weight_on_input": shape["weight_on_input"]}
    if activation not in ("silu", "gelu", "gelu_tanh"):
        clamped = {"swigluoai": ("swigluoai", shape["alpha"]), "silu_clamp": ("swiglu_clamp", 1.0)}
        takes_limit = "act_limit" in inspect.signature(function).parameters
        _require(activation in clamped and takes_limit, f"this version has no {activation} for bf16 weights")
        options["activation"], options["act_alpha"] = clamped[activation]
        options["act_limit"] = shape["limit"]
    arguments = [tensors[name] for name in ("x", "gate_up", "down", "weights", "ids")]
    return lambda: [function(*arguments, **options)]


def _prefill(function: Function, shape: Header, tensors: Tensors) -> Call:
    _require_sgl_kernel_limits(shape)
    return _experts(function, shape, tensors)


_load_dispatch = _loader(FUSED, "moe_align_block_size", ALIGN_PARAMETERS)
_load_prefill = _loader(FUSED, "fused_experts_impl", EXPERTS_PARAMETERS)
_switched_dispatch = Path(_under_align_switch(_load_dispatch), _dispatch)
_switched_prefill = Path(_under_align_switch(_load_prefill), _prefill, overwrites=("x",))

PATHS = {
    "moe_align/freetoken.dispatch": Path(_load_dispatch, _dispatch),
    "moe_align/freetoken.torch": _switched_dispatch,
    "moe_align/freetoken.dispatch_triton": _switched_dispatch,
    "moe_align/freetoken.triton": Path(_load_triton_align, _align),
    "moe_align/freetoken.staged": Path(
        _loader("freetoken.kernel", "moe_align_block_size_triton", ALIGN_PARAMETERS), _align
    ),
    "router/freetoken.topk": Path(
        _loader(FUSED, "fused_topk", ("hidden_states", "gating_output", "topk", "renormalize")), _topk
    ),
    "router/freetoken.gpt_oss": Path(
        _loader("freetoken.kernel", "gpt_oss_fused_routing", ("logits", "top_k")), _gpt_oss
    ),
    "router/freetoken.gemma4": Path(
        _loader(
            "freetoken.kernel.triton.gemma4_fused",
            "gemma4_fused_routing",
            ("logits", "per_expert_scale", "topk"),
        ),
        _gemma4,
    ),
    "router/freetoken.sigmoid": Path(_load_sigmoid_router, _sigmoid),
    "experts_bf16/freetoken.prefill": Path(_load_prefill, _prefill, overwrites=("x",)),
    "experts_bf16/freetoken.prefill_torch_align": _switched_prefill,
    "experts_bf16/freetoken.prefill_triton_align": _switched_prefill,
    "experts_bf16/freetoken.decode": Path(
        _loader(FUSED, "fused_experts_decode_impl", EXPERTS_PARAMETERS), _experts
    ),
}
