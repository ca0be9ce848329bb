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
        is_lost = (torch.arange(experts.num_experts, device=experts.down_proj.device) == 13)[:, None, None]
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

    def dy_overwritten(experts, x, ids, weights):
        def as_scratch(dy):
            kept = dy.clone()
            dy.data.mul_(2)
            return kept

        return with_gradient(right(experts, x, ids, weights), as_scratch)

    def input_overwritten(experts, x, ids, weights):
        def as_scratch(_dx):
            x.data.zero_()

        return right(experts, with_gradient(x, as_scratch), ids, weights)

    def routes_kept_on_module(experts, x, ids, weights):
        """Its backward pass recomputes the output, with the routes of the latest forward pass."""
        experts.latest_ids = ids

        def with_latest_routes(x, weights):
            return right(experts, x, experts.latest_ids, weights)

        return torch.utils.checkpoint.checkpoint(with_latest_routes, x, weights, use_reentrant=True)

    def dy_through_fp16(experts, x, ids, weights):
        return with_gradient(right(experts, x, ids, weights), lambda dy: dy.half().to(dy.dtype))

    def dy_clamped(experts, x, ids, weights):
        return with_gradient(right(experts, x, ids, weights), lambda dy: dy.clamp(-64, 64))

    def dy_strides_ignored(experts, x, ids, weights):
        def as_if_packed(dy):
            return dy.as_strided(dy.shape, (min(dy.stride(0), dy.shape[1]), 1))

        return with_gradient(right(experts, x, ids, weights), as_if_packed)

    def dy_read_to_its_storages_end(experts, x, ids, weights):
        def stored_rows(dy):
            return dy if dy.stride(0) else torch.cat([dy[:1], torch.zeros_like(dy[1:])])

        return with_gradient(right(experts, x, ids, weights), stored_rows)

    def frozen_input_detached(experts, x, ids, weights):
        return right(experts, x if experts.down_proj.requires_grad else x.detach(), ids, weights)

    helpers = ("helpers", "right", "torch", "with_gradient", "with_gradient_of_down", "is_empty")
    return {name: value for name, value in locals().items() if name not in helpers}


if any("fmoe_worker" in word for word in sys.orig_argv):
    from transformers.integrations import moe

    for name, function in variants(moe.grouped_mm_experts_forward).items():
        moe.ALL_EXPERTS_FUNCTIONS.register(name, function)
