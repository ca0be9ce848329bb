"""Plain arithmetic for the packages in this folder, which have engines' names and signatures on CPU tensors.

$STAND_IN is a comma-separated list of the behaviours to turn on.
"""

import os
import sys
import types

import torch
from torch.nn import functional

BEHAVIOURS = set(os.environ.get("STAND_IN", "").split(","))


def provide(module, **names):
    """Makes a module and its parents importable."""
    parent = module.rpartition(".")[0]
    if module not in sys.modules:
        provide(parent)
        sys.modules[module] = types.ModuleType(module)
        sys.modules[module].__path__ = []
    vars(sys.modules[module]).update(names)


def forbid(condition):
    """A real kernel would write out of bounds."""
    if condition:
        os.abort()


def align(ids, bins, block, sorted_ids, expert_ids, total):
    ids, end = ids.flatten(), 0
    for expert in sorted(set(ids.tolist()) & set(bins)):
        mine = (ids == expert).nonzero().flatten()
        start, end = end, end + -(-len(mine) // block) * block
        sorted_ids[start:end] = len(ids)
        sorted_ids[start : start + len(mine)] = mine
        expert_ids[start // block : end // block] = expert
    total.fill_(end)


def choose(scores, ranks, top_k, renormalize):
    ids = ranks.topk(top_k).indices
    weights = scores.gather(1, ids)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int()


def routes(x, w1, w2, weights, ids, activation, weight_on_input):
    """Each weighted route, rounded wherever these engines' kernels round."""
    before, after = (weights[..., None], 1) if weight_on_input else (1, weights[..., None])
    projected = (torch.einsum("tkrh,th->tkr", w1[ids.long()].float(), x.float()) * before).bfloat16()
    if activation == "swigluoai":
        gate, up = projected.float()[..., ::2].clamp(max=7), projected.float()[..., 1::2].clamp(-7, 7)
        activated = (gate * torch.sigmoid(1.702 * gate) * (up + 1)).bfloat16()
    else:
        gate, up = projected.chunk(2, -1)
        activated = getattr(functional, activation)(gate.float()).bfloat16() * up
    return (torch.einsum("tkhi,tki->tkh", w2[ids.long()].float(), activated.float()) * after).bfloat16()


class GroupedProduct(torch.autograd.Function):
    """Rows times each group's [inputs, outputs] matrix."""

    @staticmethod
    def forward(context, rows, matrices, splits):
        context.save_for_backward(rows, matrices)
        context.splits = splits
        return torch.cat(
            [part.float() @ matrix.float() for part, matrix in zip(rows.split(splits), matrices)]
        ).bfloat16()

    @staticmethod
    def backward(context, gradient):
        rows, matrices = context.saved_tensors
        parts = zip(rows.split(context.splits), gradient.split(context.splits))
        of_matrices = torch.stack([mine.float().T @ theirs.float() for mine, theirs in parts]).bfloat16()
        if "empty-group-unwritten" in BEHAVIOURS:
            of_matrices[torch.tensor(context.splits) == 0] = 1e-30
        return GroupedProduct.apply(gradient, matrices.transpose(1, 2), context.splits), of_matrices, None
