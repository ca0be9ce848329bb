"""As 0.26 and later, or with `old` as 0.11."""

import enum
import functools

import torch
from stand_in import BEHAVIOURS, align, choose, forbid, provide, routes

OLD = "old" in BEHAVIOURS
__version__ = "0.11.0" if OLD else "0.26.1rc1.dev5+g1a2b3c4"

if "broken-import" in BEHAVIOURS:
    import a_missing_dependency  # noqa: F401


class MoEActivation(enum.Enum):
    SILU = "silu"
    GELU = "gelu"
    SWIGLUOAI = "swigluoai"


def moe_align_block_size(topk_ids, block_size, num_experts, expert_map=None, pad_sorted_ids=False):
    forbid(num_experts > 992 or (OLD and (topk_ids.min() < 0 or topk_ids.max() >= num_experts)))
    capacity = topk_ids.numel() + num_experts * (block_size - 1)
    if "small-capacity" in BEHAVIOURS:
        capacity -= block_size
    outputs = [torch.empty(size, dtype=torch.int32) for size in (capacity, -(-capacity // block_size), 1)]
    if "unwritten-tail" not in BEHAVIOURS:
        outputs[1].fill_(0 if OLD or "zero-tail" in BEHAVIOURS else -1)
    align(topk_ids, range(num_experts + ("keeps-id-E" in BEHAVIOURS)), block_size, *outputs)
    return outputs


def fused_topk(hidden_states, gating_output, topk, renormalize, indices_type=None):
    return (*choose(gating_output.softmax(-1), gating_output, topk, renormalize), None)


def fused_grouped_topk(
    hidden_states,
    gating_output,
    topk,
    renormalize,
    e_score_correction_bias,
    num_expert_group=0,
    topk_group=0,
    scoring_func="softmax",
    routed_scaling_factor=1.0,
):
    scores = 0.5 * torch.tanh(0.5 * gating_output) + 0.5
    ranks = (scores + e_score_correction_bias).view(len(scores), num_expert_group, -1)
    if "first-eight-groups" in BEHAVIOURS:
        ranks[:, 8:] = -torch.inf
    worst = ranks.topk(2).values.sum(-1).topk(num_expert_group - topk_group, largest=False).indices
    ranks[torch.arange(len(ranks))[:, None], worst] = -torch.inf
    weights, ids = choose(scores, ranks.flatten(1), topk, False)
    divisor = weights.sum(-1, keepdim=True) + 1e-20 if renormalize else 1
    return weights / divisor * routed_scaling_factor, ids


DEFAULT = "silu" if OLD else MoEActivation.SILU


def fused_experts(
    hidden_states, w1, w2, topk_weights, topk_ids, activation=DEFAULT, apply_router_weight_on_input=False
):
    name = activation if OLD else activation.value
    each = routes(hidden_states, w1, w2, topk_weights, topk_ids, name, apply_router_weight_on_input)
    if "bf16-sum" in BEHAVIOURS or (OLD and each.shape[1] <= 4):
        return functools.reduce(torch.add, each.unbind(1))
    return each.float().sum(1).bfloat16()


if "new-signature" in BEHAVIOURS:
    fused_topk = lambda hidden_states, gating_output, topk, renormalize, config: None  # noqa: E731

PACKAGE = "vllm.model_executor.layers.fused_moe."
provide(PACKAGE + "moe_align_block_size", moe_align_block_size=moe_align_block_size)
provide(PACKAGE + "fused_moe", fused_experts=fused_experts)
provide(PACKAGE + ("fused_moe" if OLD else "router.fused_topk_router"), fused_topk=fused_topk)
provide(
    PACKAGE + ("fused_moe" if OLD else "router.grouped_topk_router"), fused_grouped_topk=fused_grouped_topk
)
