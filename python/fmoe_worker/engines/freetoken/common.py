"""What FreeToken's paths share: its alignment switch, its activations' names and its banks of weights."""

from __future__ import annotations

import importlib
from typing import Callable

import torch

from ...runtime.adapter import Absent, Function, Tensors, installed, require
from ...runtime.protocol import Header
from ..serving import MOST_SGL_KERNEL_EXPERTS, require_experts

FUSED = "freetoken.moe.fused"
TRITON_ALIGN = "freetoken.kernel.triton.moe_align"
PLAIN_ACTIVATIONS = ("silu", "gelu", "gelu_tanh")

# For each format: FreeToken's name for it, and the endings of its banks' names in the order of our tensors.
FORMATS = {
    "bf16": ("bf16", [""]),
    "mxfp4": ("mxfp4_triton", ["_blocks", "_scales", "_bias"]),
    "ds_fp4": ("ds_fp4", ["_packed", "_scale"]),
    "q4_0": ("q4_0", [""]),
    "nvfp4": ("nvfp4", ["_packed", "_scale", "_global"]),
    "fp8_block": ("fp8_block", ["", "_scale"]),
}


def under_align_switch(load: Callable[[], Function]) -> Callable[[], Function]:
    """The path exists only where FREETOKEN_MOE_ALIGN_IMPL has an effect. sgl_kernel is tried before it."""

    def load_if_honoured() -> Function:
        if installed("sgl_kernel") or not hasattr(importlib.import_module(TRITON_ALIGN), "_moe_align_torch"):
            raise Absent
        return load()

    return load_if_honoured


def require_sgl_kernel_limits(shape: Header) -> None:
    if installed("sgl_kernel"):
        require(shape.get("valid_ids", True), "sgl_kernel takes only valid ids")
        require(shape["tokens"] > 0, "sgl_kernel needs tokens")
        require_experts(shape, MOST_SGL_KERNEL_EXPERTS)


def banks(shape: Header, tensors: Tensors) -> Tensors:
    """The weights under FreeToken's names and types, in the order that its kernels take them."""
    holds_e4m3 = {"nvfp4": "_scales", "fp8_block": ""}.get(shape["format"])
    result = {}
    for matrix in ("gate_up", "down"):
        for ours, theirs in zip(("", "_scales", "_terms"), FORMATS[shape["format"]][1]):
            tensor = tensors[matrix + ours]
            result[matrix + theirs] = tensor.view(torch.float8_e4m3fn) if ours == holds_e4m3 else tensor
    return result


def activation_of(shape: Header) -> tuple[str, float, float]:
    """FreeToken's name for the activation, its alpha and its limit. Skips what the format cannot do."""
    name, weight_format = shape["activation"], shape["format"]
    require(shape["tokens"] > 0, "the engine never runs an empty batch")
    require(name != "silu_then_clamp", "the engine has no silu_then_clamp")
    require(name != "gpt_oss_swiglu" or weight_format == "mxfp4", "the engine interleaves only MXFP4")
    require(weight_format != "ds_fp4" or name in ("silu", "silu_clamp"), "its DS-FP4 kernels have only SiLU")
    if name == "silu_clamp":
        return "silu" if weight_format == "ds_fp4" else "swiglu_clamp", 1.0, shape["limit"]
    return name, shape["alpha"], float("inf") if name in PLAIN_ACTIVATIONS else shape["limit"]


def require_ds_fp4_decode_sizes(shape: Header) -> None:
    if shape["format"] == "ds_fp4":
        require(
            shape["hidden"] % 256 == 0 and shape["intermediate"] % 256 == 0,
            "its DS-FP4 decode kernel needs H and I to be multiples of 256",
        )
