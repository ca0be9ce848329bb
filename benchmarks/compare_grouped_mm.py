#!/usr/bin/env python3
"""Times our tuned grouped_lora and torch._grouped_mm in one run, and prints a Markdown table.

The method and the shape are those of kernels_benchmark.cpp.
"""

from __future__ import annotations

import argparse
import functools

import torch
from timing import CALLS_PER_GRAPH, graph_microseconds, our_microseconds

EXPERTS, WIDTH = 32, 2880
COPIES = 4


class Adapter:
    def __init__(self, tokens: int, rank: int) -> None:
        self.x, self.dy, self.h, self.a, self.b = (
            torch.randn(shape, dtype=torch.bfloat16, device="cuda")
            for shape in [(tokens, WIDTH)] * 2
            + [(tokens, rank), (EXPERTS, rank, WIDTH), (EXPERTS, WIDTH, rank)]
        )
        splits = torch.randint(EXPERTS, (tokens,), device="cuda").bincount(minlength=EXPERTS)
        self.product = functools.partial(torch._grouped_mm, offs=splits.cumsum(0, dtype=torch.int32))

    def forward(self, scaled: bool) -> object:
        y = self.product(self.product(self.x, self.a.mT), self.b.mT)
        return y * 2 if scaled else y

    def backward(self, scaled: bool) -> object:
        g = self.dy * 2 if scaled else self.dy
        dh = self.product(g, self.b)
        return self.product(dh, self.a), self.product(dh.T, self.x), self.product(g.T, self.h)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", default="build/bin/fmoe-benchmark")
    ours = our_microseconds(parser.parse_args().program, "^grouped_lora")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}; torch {torch.__version__}\n")
    print("| Pass | T | r | Ours, µs | Products alone, µs | Speed-up | With the scale, µs | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for (op, (tokens, rank)), our_time in ours.items():
        name = op.split("_")[-1]
        passes = [getattr(Adapter(tokens, rank), name) for _ in range(COPIES)] * (CALLS_PER_GRAPH // COPIES)
        theirs = [
            graph_microseconds([functools.partial(one, scaled) for one in passes]) for scaled in (False, True)
        ]
        cells = " | ".join(f"{their_time:.1f} | {their_time / our_time:.2f}" for their_time in theirs)
        print(f"| {name} | {tokens} | {rank} | {our_time:.1f} | {cells} |")


if __name__ == "__main__":
    main()
