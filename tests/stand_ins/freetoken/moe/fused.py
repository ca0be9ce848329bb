import itertools

import torch
from torch.nn import functional

from .. import BEHAVIOURS
from ..compiling import compile_once
from ..kernel.triton.moe_align import moe_align_block_size  # noqa: F401

GATES = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda g: functional.gelu(g, approximate="tanh"),
}
_router_calls = itertools.count(1)


def fused_topk(hidden_states, gating_output, topk, renormalize, num_token_non_padded=None):
    compile_once(f"topk-{gating_output.shape[1]}-{topk}")
    weights, ids = gating_output.softmax(-1).topk(topk)
    call = next(_router_calls)
    if call == 3 and "third-is-wrong" in BEHAVIOURS:
        ids = (ids + 1) % gating_output.shape[1]
    if call == 3 and "third-changes-its-input" in BEHAVIOURS:
        gating_output.neg_()
    if call == 4 and "fourth-raises" in BEHAVIOURS:
        raise ValueError("the fourth")
    if call == 4 and "fourth-lacks-memory" in BEHAVIOURS:
        raise torch.cuda.OutOfMemoryError("the fourth")
    if call == 4 and "fourth-finds-the-disk-full" in BEHAVIOURS:
        raise OSError(28, "No space left on device")
    if num_token_non_padded is not None:
        ids[int(num_token_non_padded) :] = -1
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int()


def fused_experts_decode_impl(
    hidden_states, w1, w2, topk_weights, topk_ids, activation="silu", apply_router_weight_on_input=False
):
    ids, weights = topk_ids.long(), topk_weights[..., None]
    before, after = (weights, 1) if apply_router_weight_on_input else (1, weights)
    projected = torch.einsum("tkrh,th->tkr", w1[ids].float(), hidden_states.float()) * before
    gate, up = projected.bfloat16().float().chunk(2, -1)
    routes = torch.einsum("tkhi,tki->tkh", w2[ids].float(), (GATES[activation](gate) * up).bfloat16().float())
    y = torch.empty_like(hidden_states)
    written = len(y) - ("skips-last-token" in BEHAVIOURS)
    y[:written] = (routes * after).bfloat16().float().sum(1)[:written]
    return y


def fused_experts_impl(
    hidden_states, w1, w2, topk_weights, topk_ids, activation="silu", apply_router_weight_on_input=False
):
    arguments = (hidden_states, w1, w2, topk_weights, topk_ids, activation, apply_router_weight_on_input)
    return hidden_states.copy_(fused_experts_decode_impl(*arguments))


if "new-signature" in BEHAVIOURS:
    fused_topk = lambda logits, config: None  # noqa: E731
