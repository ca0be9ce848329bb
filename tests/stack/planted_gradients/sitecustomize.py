"""Gives the installed transformers more back ends inside a worker. Each has the right output."""

import copy
import sys


def variants(right):
    import torch

    def with_gradient(tensor, change):
        same = tensor.clone()
        if same.requires_grad:
            same.register_hook(change)
        return same

    def with_gradient_of_down(experts, change):
        changed = copy.copy(experts)
        changed._parameters = {**experts._parameters, "down_proj": with_gradient(experts.down_proj, change)}
        return changed

    def is_empty(experts, ids):
        return (torch.bincount(ids.flatten(), minlength=experts.num_experts) == 0)[: experts.num_experts]

    def recomputed(experts, x, ids, weights):
        return torch.utils.checkpoint.checkpoint(right, experts, x, ids, weights, use_reentrant=False)

    def weights_scaled(experts, x, ids, weights):
        return right(with_gradient_of_down(experts, lambda dw: dw * 1.025), x, ids, weights)

    def input_scaled(experts, x, ids, weights):
        return right(experts, with_gradient(x, lambda dx: dx * 1.025), ids, weights)

    def routes_scaled(experts, x, ids, weights):
        return right(experts, x, ids, with_gradient(weights, lambda dp: dp * 1.025))

    def routes_detached(experts, x, ids, weights):
        return right(experts, x, ids, weights.detach())

    def expert_missed(experts, x, ids, weights):
        is_lost = (torch.arange(experts.num_experts) == 13)[:, None, None]
        return right(with_gradient_of_down(experts, lambda dw: dw.masked_fill(is_lost, 0)), x, ids, weights)

    def empty_expert_stale(experts, x, ids, weights):
        def into_the_old_buffer(dw):
            old = vars(experts).get("old", torch.zeros_like(dw))
            experts.old = torch.where(is_empty(experts, ids)[:, None, None], old, dw)
            return experts.old.clone()

        return right(with_gradient_of_down(experts, into_the_old_buffer), x, ids, weights)

    def empty_expert_unwritten(experts, x, ids, weights):
        def into_new_memory(dw):
            return torch.where(is_empty(experts, ids)[:, None, None], torch.empty_like(dw), dw)

        return right(with_gradient_of_down(experts, into_new_memory), x, ids, weights)

    def last_row_unsummed(experts, x, ids, weights):
        if len(x) < 30:
            return right(experts, x, ids, weights)
        frozen = with_gradient_of_down(experts, torch.zeros_like)
        last = right(frozen, x[-1:], ids[-1:], weights[-1:])
        return torch.cat([right(experts, x[:-1], ids[:-1], weights[:-1]), last])

    helpers = ("helpers", "right", "torch", "with_gradient", "with_gradient_of_down", "is_empty")
    return {name: value for name, value in locals().items() if name not in helpers}


if any("fmoe_worker" in word for word in sys.orig_argv):
    from transformers.integrations import moe

    for name, function in variants(moe.grouped_mm_experts_forward).items():
        moe.ALL_EXPERTS_FUNCTIONS.register(name, function)
