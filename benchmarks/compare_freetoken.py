#!/usr/bin/env python3
"""Times our tuned kernels and the installed FreeToken's in one run, and prints a Markdown table.

The method and the shape are those of kernels_benchmark.cpp.
"""

from __future__ import annotations

import argparse
import functools
import importlib.metadata
from typing import Callable

import torch
from freetoken.moe import fused
from timing import CALLS_PER_GRAPH, graph_microseconds, our_microseconds

EXPERTS, TOP_K, HIDDEN, INTERMEDIATE = 128, 8, 2048, 768
# FreeToken's decode path reads the weights once for each route, so it is never the better one beyond this.
MOST_DECODE_TOKENS = 128


def microseconds(call: Callable[[torch.Tensor], object], tokens: int) -> float:
    routings = [
        torch.rand(tokens, EXPERTS, device="cuda").topk(TOP_K).indices.int() for _ in range(CALLS_PER_GRAPH)
    ]
    return graph_microseconds([functools.partial(call, ids) for ids in routings])


@functools.lru_cache(maxsize=None)
def random_tensor(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda") / shape[-1] ** 0.5


def their_microseconds(op: str, tokens: int) -> float:
    if op == "moe_align":
        block = 16 if tokens <= EXPERTS else 64
        return microseconds(lambda ids: fused.moe_align_block_size(ids, block, EXPERTS), tokens)
    if op == "router":
        logits = random_tensor(tokens, EXPERTS).float()
        return microseconds(lambda _: fused.fused_topk(logits, logits, TOP_K, True), tokens)
    inputs = (
        random_tensor(tokens, HIDDEN),
        random_tensor(EXPERTS, 2 * INTERMEDIATE, HIDDEN),
        random_tensor(EXPERTS, HIDDEN, INTERMEDIATE),
        torch.rand(tokens, TOP_K, device="cuda"),
    )
    paths = [fused.fused_experts_decode_impl] if tokens <= MOST_DECODE_TOKENS else []
    return min(
        microseconds(functools.partial(path, *inputs), tokens) for path in [*paths, fused.fused_experts_impl]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", default="build/bin/fmoe-benchmark")
    ours = our_microseconds(parser.parse_args().program, "^(moe_align|router|experts_bf16)/")
    torch.manual_seed(0)
    versions = ", ".join(
        f"{name} {importlib.metadata.version(name)}" for name in ("freetoken", "torch", "triton")
    )
    print(f"{torch.cuda.get_device_name()}; {versions}\n")
    print("| Operation | Tokens | Ours, µs | FreeToken, µs | Speed-up |\n|---|--:|--:|--:|--:|")
    for (op, (tokens,)), our_time in ours.items():
        their_time = their_microseconds(op, tokens)
        print(f"| `{op}` | {tokens} | {our_time:.2f} | {their_time:.2f} | {their_time / our_time:.2f} |")


if __name__ == "__main__":
    main()
