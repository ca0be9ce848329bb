"""FreeToken's kernels as implementations. engine.json describes them."""

from __future__ import annotations

import importlib

from ...runtime.adapter import Absent, Call, Function, Path, Tensors, entry_point, installed, loader, require
from ...runtime.protocol import Header
from ..serving import require_experts
from . import executor, experts
from .common import FUSED, TRITON_ALIGN, require_sgl_kernel_limits, under_align_switch

TRITON_ROUTER = "freetoken.kernel.triton.moe_router"
ALIGN_PARAMETERS = ("topk_ids", "block_size", "num_experts")
# Its routers for GPT-OSS and Gemma assert this.
MOST_EXPERTS_IN_ONE_BLOCK = 1024

# An engine that cannot be imported is one finding, not one for each path.
importlib.import_module(FUSED)


def _load_triton_align() -> Function:
    # Where the switch exists, the public name is a dispatcher too.
    has_switch = hasattr(importlib.import_module(TRITON_ALIGN), "_moe_align_triton")
    return entry_point(
        TRITON_ALIGN, "_moe_align_triton" if has_switch else "moe_align_block_size", ALIGN_PARAMETERS
    )


def _load_sigmoid_router() -> Function:
    if not installed(TRITON_ROUTER) or not hasattr(
        importlib.import_module(TRITON_ROUTER), "fused_topk_sigmoid"
    ):
        raise Absent
    parameters = ("gating_output", "bias", "topk", "renormalize", "routed_scale", "n_group", "topk_group")
    return entry_point(TRITON_ROUTER, "fused_topk_sigmoid", parameters)


def _align(function: Function, shape: Header, tensors: Tensors) -> Call:
    return lambda: function(tensors["ids"], shape["block"], shape["experts"])


def _dispatch(function: Function, shape: Header, tensors: Tensors) -> Call:
    require_sgl_kernel_limits(shape)
    return _align(function, shape, tensors)


def _topk(function: Function, shape: Header, tensors: Tensors) -> Call:
    top_k = shape["top_k"]
    if installed("triton_kernels") and not installed(TRITON_ROUTER):
        require(
            top_k & (top_k - 1) == 0 and shape["tokens"] > 0,
            "triton_kernels needs tokens, and k a power of two",
        )
    logits = tensors["logits"]
    # The hidden states are only counted.
    return lambda: function(
        logits, logits, top_k, shape["renormalize"], num_token_non_padded=tensors.get("real_tokens")
    )


def _gpt_oss(function: Function, shape: Header, tensors: Tensors) -> Call:
    require_experts(shape, MOST_EXPERTS_IN_ONE_BLOCK)
    return lambda: function(tensors["logits"], shape["top_k"])


def _gemma4(function: Function, shape: Header, tensors: Tensors) -> Call:
    require_experts(shape, MOST_EXPERTS_IN_ONE_BLOCK)
    return lambda: function(tensors["logits"], tensors["expert_scale"], shape["top_k"])


def _sigmoid(function: Function, shape: Header, tensors: Tensors) -> Call:
    options = [shape[name] for name in ("top_k", "renormalize", "scale", "groups", "top_groups")]
    return lambda: function(
        tensors["logits"], tensors["bias"], *options, num_token_non_padded=tensors.get("real_tokens")
    )


_load_dispatch = loader(FUSED, "moe_align_block_size", ALIGN_PARAMETERS)
_switched_dispatch = Path(under_align_switch(_load_dispatch), _dispatch)

PATHS = {
    "moe_align/freetoken.dispatch": Path(_load_dispatch, _dispatch),
    "moe_align/freetoken.torch": _switched_dispatch,
    "moe_align/freetoken.dispatch_triton": _switched_dispatch,
    "moe_align/freetoken.triton": Path(_load_triton_align, _align),
    "moe_align/freetoken.staged": Path(
        loader("freetoken.kernel", "moe_align_block_size_triton", ALIGN_PARAMETERS), _align
    ),
    "router/freetoken.topk": Path(
        loader(FUSED, "fused_topk", ("hidden_states", "gating_output", "topk", "renormalize")), _topk
    ),
    "router/freetoken.gpt_oss": Path(
        loader("freetoken.kernel", "gpt_oss_fused_routing", ("logits", "top_k")), _gpt_oss
    ),
    "router/freetoken.gemma4": Path(
        loader(
            "freetoken.kernel.triton.gemma4_fused",
            "gemma4_fused_routing",
            ("logits", "per_expert_scale", "topk"),
        ),
        _gemma4,
    ),
    "router/freetoken.sigmoid": Path(_load_sigmoid_router, _sigmoid),
    **experts.PATHS,
    **executor.PATHS,
}
