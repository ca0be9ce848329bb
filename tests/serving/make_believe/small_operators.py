"""What the engines compile for a GPU around their Triton kernels, written in torch."""

import torch

FP8_MOST = 448


def align(ids, experts, block, sorted_routes, block_experts, padded_total):
    """`experts` are the ids to gather, in their order in the output."""
    ids = ids.flatten()
    sorted_routes.fill_(len(ids))
    block_experts.fill_(-1)
    blocks = 0
    for expert in experts:
        routes = (ids == expert).nonzero().flatten()
        sorted_routes[blocks * block : blocks * block + len(routes)] = routes
        needed = -(-len(routes) // block)
        block_experts[blocks : blocks + needed] = expert
        blocks += needed
    padded_total[0] = blocks * block


def silu_and_mul(gate_up, out=None):
    gate, up = gate_up.float().chunk(2, -1)
    product = (torch.nn.functional.silu(gate) * up).to(gate_up.dtype)
    return product if out is None else out.copy_(product)


def to_fp8(x, codes, scales):
    """With a scale for each run of values along a row, or one for the whole of x."""
    runs = x.float().reshape(*scales.shape, -1)
    scales.copy_(runs.abs().amax(-1).clamp_min(1e-10) / FP8_MOST)
    codes.copy_((runs / scales[..., None]).clamp(-FP8_MOST, FP8_MOST).reshape(codes.shape))
