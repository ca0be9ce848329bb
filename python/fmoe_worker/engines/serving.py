"""What vLLM's and SGLang's adapters share, with sgl_kernel's: their entry points' names and their limits."""

from __future__ import annotations

import torch

from ..runtime.adapter import Call, Function, Tensors, require
from ..runtime.protocol import Header

ALIGN_KEYWORDS = ("topk_ids", "block_size", "num_experts")
TOPK_KEYWORDS = ("hidden_states", "gating_output", "topk", "renormalize")
# Its scan has a thread for each bin and one for their total, in one block of 1024.
MOST_SGL_KERNEL_EXPERTS = 1022


def require_experts(shape: Header, most: int) -> None:
    require(shape["experts"] <= most, f"it is correct up to {most} experts")


def align_call(function: Function, shape: Header, tensors: Tensors) -> Call:
    return lambda: function(topk_ids=tensors["ids"], block_size=shape["block"], num_experts=shape["experts"])


def topk_arguments(shape: Header, tensors: Tensors) -> Header:
    # The hidden states are only counted.
    return dict(
        zip(TOPK_KEYWORDS, (tensors["logits"], tensors["logits"], shape["top_k"], shape["renormalize"]))
    )


def scaled(weights: torch.Tensor, shape: Header) -> torch.Tensor:
    """A product with one would be a kernel of ours in the engine's time."""
    return weights if shape["scale"] == 1 else weights * shape["scale"]
