"""FreeToken's GPU expert kernels, for each weight format."""

from __future__ import annotations

import importlib
from typing import Any, Callable

from ...runtime.adapter import (
    Absent,
    Call,
    Function,
    Path,
    Tensors,
    accepts,
    build,
    installed,
    loader,
    require,
)
from ...runtime.protocol import Header
from .common import (
    FUSED,
    PLAIN_ACTIVATIONS,
    activation_of,
    banks,
    require_ds_fp4_decode_sizes,
    require_sgl_kernel_limits,
    under_align_switch,
)

Bind = Callable[[Function, Header, Tensors], Call]
Q4_0 = "freetoken.moe.fused_q4_0"
ROUTES = ("topk_weights", "topk_ids")
DS_FP4_GROUPED_ROUTES = 768


def _weights_first(function: Function, shape: Header, tensors: Tensors) -> Call:
    activation, alpha, limit = activation_of(shape)
    options: dict[str, Any] = {"activation": activation}
    takes_limit = accepts(function, "act_limit")
    missing = f"this version has no {shape['activation']} for {shape['format']} weights"
    if shape["format"] == "fp8_block":
        require(activation == "silu" or takes_limit, missing)
    if activation not in PLAIN_ACTIVATIONS:
        require(takes_limit, missing)
        options.update(act_alpha=alpha, act_limit=limit)
    if shape["weight_on_input"]:
        require(shape["format"] in ("bf16", "nvfp4"), "it applies router weights only to the output")
        options["apply_router_weight_on_input"] = True
    if accepts(function, "num_experts"):
        options["num_experts"] = shape["experts"]
    arguments = [tensors["x"], *banks(shape, tensors).values(), tensors["weights"], tensors["ids"]]
    return lambda: [function(*arguments, **options)]


def _mxfp4(function: Function, shape: Header, tensors: Tensors) -> Call:
    _, alpha, limit = activation_of(shape)
    arguments = [tensors["x"], tensors["weights"], tensors["ids"], *banks(shape, tensors).values()]
    return lambda: [function(*arguments, top_k=shape["top_k"], hidden_act_alpha=alpha, swiglu_limit=limit)]


def _ds_fp4(function: Function, shape: Header, tensors: Tensors) -> Call:
    _, _, limit = activation_of(shape)
    options = {"num_rows": shape["experts"]} if accepts(function, "num_rows") else {}
    if not options or shape["tokens"] * shape["top_k"] < DS_FP4_GROUPED_ROUTES:
        require_ds_fp4_decode_sizes(shape)
    arguments = [tensors["x"], tensors["ids"], tensors["weights"], *banks(shape, tensors).values(), limit]
    return lambda: [function(*arguments, **options)]


def _load_gguf() -> Function:
    if not installed(Q4_0):
        raise Absent("this FreeToken runs GGUF experts on ggml's kernels, which this release does not call")
    parameters = ("hidden_states", "gate_up_q", "down_q", *ROUTES, "activation")
    function = loader(Q4_0, "fused_experts_gguf_q4_0", parameters)()
    build(importlib.import_module("freetoken.kernel.gguf")._module)
    return function


def _both(
    weight_format: str, module: str, names: tuple[str, str], parameters: tuple[str, ...], bind: Bind
) -> dict[str, Path]:
    def bind_prefill(function: Function, shape: Header, tensors: Tensors) -> Call:
        require_sgl_kernel_limits(shape)
        return bind(function, shape, tensors)

    prefill, decode = (loader(module, name, parameters) for name in names)
    overwrites = ("x",) if weight_format == "bf16" else ()
    switched = Path(under_align_switch(prefill), bind_prefill, overwrites)
    paths = {
        "prefill": Path(prefill, bind_prefill, overwrites),
        "prefill_torch_align": switched,
        "prefill_triton_align": switched,
        "decode": Path(decode, bind),
    }
    return {f"experts_{weight_format}/freetoken.{name}": path for name, path in paths.items()}


def _matrices(*endings: str) -> tuple[str, ...]:
    return tuple(matrix + ending for matrix in ("gate_up", "down") for ending in endings)


PATHS = {
    **_both(
        "bf16",
        FUSED,
        ("fused_experts_impl", "fused_experts_decode_impl"),
        ("hidden_states", "w1", "w2", *ROUTES, "activation"),
        _weights_first,
    ),
    **_both(
        "mxfp4",
        "freetoken.moe.fused_mxfp4",
        ("run_mxfp4_prefill_experts_t", "run_mxfp4_splitk_decode_experts"),
        ("hidden_states", *ROUTES, *_matrices("_blocks_t", "_scales_t", "_bias")),
        _mxfp4,
    ),
    **_both(
        "ds_fp4",
        "freetoken.moe.fused_ds_fp4",
        ("routed_experts_fp4_prefill", "routed_experts_fp4"),
        ("x", "slots", "topk_weights", *_matrices("_packed", "_scale"), "swiglu_limit"),
        _ds_fp4,
    ),
    "experts_q4_0/freetoken.gguf": Path(_load_gguf, _weights_first),
    **_both(
        "nvfp4",
        "freetoken.moe.fused_nvfp4",
        ("fused_experts_nvfp4", "fused_experts_decode_nvfp4_marlin"),
        ("hidden_states", *_matrices("_packed", "_scale", "_global"), *ROUTES),
        _weights_first,
    ),
    **_both(
        "fp8_block",
        "freetoken.moe.fused_fp8_block",
        ("fused_experts_fp8_block", "fused_experts_decode_fp8_block"),
        ("hidden_states", *_matrices("", "_scale"), *ROUTES),
        _weights_first,
    ),
}
