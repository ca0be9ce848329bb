# mypy: ignore-errors
"""An expert layer in Triton, as a plug-in. It is written to be short, and is slow.

fmoe-doctor --plugin examples/triton_plugin.py --only '*/plugin.*'
"""

import torch
import triton
import triton.language as tl

ROWS = 128
DEPTH = 128


@triton.jit
def project(
    vectors, matrices, ids, results, rows, depth, routes_per_vector, ROWS: tl.constexpr, DEPTH: tl.constexpr
):
    """results[route] = matrices[ids[route]] @ vectors[route // routes_per_vector], in fp32."""
    # A large model's offsets do not fit 32 bits.
    route = tl.program_id(0).to(tl.int64)
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    first = (tl.load(ids + route).to(tl.int64) * rows + row) * depth
    sums = tl.zeros((ROWS,), tl.float32)
    for start in range(0, depth, DEPTH):
        column = start + tl.arange(0, DEPTH)
        vector = tl.load(vectors + route // routes_per_vector * depth + column, column < depth, 0)
        inside = (row[:, None] < rows) & (column[None, :] < depth)
        tile = tl.load(matrices + first[:, None] + column[None, :], inside, 0)
        sums += tl.sum(tile.to(tl.float32) * vector.to(tl.float32)[None, :], 1)
    tl.store(results + route * rows + row, sums, row < rows)


def routed(
    vectors: torch.Tensor, matrices: torch.Tensor, ids: torch.Tensor, routes_per_vector: int
) -> torch.Tensor:
    _, rows, depth = matrices.shape
    results = torch.empty(*ids.shape, rows, dtype=torch.float32, device=ids.device)
    if ids.numel():
        grid = (ids.numel(), triton.cdiv(rows, ROWS))
        project[grid](
            vectors, matrices, ids, results, rows, depth, routes_per_vector, ROWS, DEPTH, num_warps=8
        )
    return results


def experts_bf16(
    x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    gate, up = routed(x, w1, ids, ids.shape[1]).chunk(2, -1)
    routes = routed(torch.nn.functional.silu(gate) * up, w2, ids, 1)
    return (routes * weights[..., None]).sum(1).to(x.dtype)
