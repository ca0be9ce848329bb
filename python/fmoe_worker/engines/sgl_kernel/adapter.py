"""SGLang's kernel library as implementations. Its functions fill tensors that the caller allocates."""

from __future__ import annotations

import importlib
from typing import Sequence

import torch

from ...runtime.adapter import Absent, Call, Function, Path, Tensors, by_keywords, entry_point, release_of
from ...runtime.protocol import Header
from ..serving import MOST_SGL_KERNEL_EXPERTS, require_experts, scaled

PACKAGE = "sgl_kernel"
ALIGN_PARAMETERS = (
    "topk_ids",
    "num_experts",
    "block_size",
    "sorted_token_ids",
    "experts_ids",
    "num_tokens_post_pad",
    "cumsum_buffer",
    "pad_sorted_token_ids",
)
TOPK_KEYWORDS = ("topk_weights", "topk_ids", "gating_output", "renormalize")

# An engine that cannot be imported is one finding, not one for each path.
importlib.import_module(PACKAGE)


def _load_align() -> Function:
    # Some earlier ones have this signature too, and write out of bounds for id -1.
    if release_of(PACKAGE) < (0, 3):
        raise TypeError("before 0.3 its alignment may have no bin for id -1")
    return entry_point(PACKAGE, "moe_align_block_size", ALIGN_PARAMETERS)


def _align(function: Function, shape: Header, tensors: Tensors) -> Call:
    require_experts(shape, MOST_SGL_KERNEL_EXPERTS)
    ids, block, bins = tensors["ids"], shape["block"], shape["experts"] + 1
    capacity = ids.numel() + min(ids.numel(), bins) * (block - 1)

    def call() -> Sequence[torch.Tensor]:
        *outputs, cumsum = (ids.new_empty(size) for size in (capacity, -(-capacity // block), 1, bins + 1))
        function(ids, bins, block, *outputs, cumsum, True)
        return outputs

    return call


def _topk(function: Function, shape: Header, tensors: Tensors) -> Call:
    logits, size = tensors["logits"], (shape["tokens"], shape["top_k"])
    bias = {"correction_bias": tensors["bias"]} if "bias" in tensors else {}

    def call() -> Sequence[torch.Tensor]:
        weights, ids = logits.new_empty(size), logits.new_empty(size, dtype=torch.int32)
        function(**dict(zip(TOPK_KEYWORDS, (weights, ids, logits, shape["renormalize"]))), **bias)
        return scaled(weights, shape), ids

    return call


def _load_sigmoid() -> Function:
    if not hasattr(importlib.import_module(PACKAGE), "topk_sigmoid"):
        raise Absent
    return by_keywords([PACKAGE], "topk_sigmoid", (*TOPK_KEYWORDS, "correction_bias"))


PATHS = {
    "moe_align/sgl_kernel.align": Path(_load_align, _align),
    "router/sgl_kernel.softmax": Path(lambda: by_keywords([PACKAGE], "topk_softmax", TOPK_KEYWORDS), _topk),
    "router/sgl_kernel.sigmoid": Path(_load_sigmoid, _topk),
}
