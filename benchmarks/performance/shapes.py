"""The shapes and routings of `fmoe-doctor bench`, for the peers that it does not time itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator

CALLS_PER_GRAPH = 16


@dataclass(frozen=True)
class Layer:
    format: str
    experts: int
    top_k: int
    hidden: int
    intermediate: int
    activation: str = "silu"
    sizes: tuple[int, ...] = (1, 4, 16, 128, 1024, 4096)
    calls: int = CALLS_PER_GRAPH

    def shape(self, tokens: int) -> dict[str, int]:
        """By the names in a benchmark's parameters."""
        return {"E": self.experts, "T": tokens, "k": self.top_k, "H": self.hidden, "I": self.intermediate}


LAYERS = {
    layer.format: layer
    for layer in (
        Layer("bf16", 128, 8, 2048, 768),
        Layer("mxfp4", 32, 4, 2880, 2880, "gpt_oss_swiglu"),
        Layer("ds_fp4", 256, 6, 4096, 2048),
        Layer("q4_0", 128, 8, 2816, 704, "gelu_tanh"),
        Layer("nvfp4", 256, 8, 2048, 512),
        Layer("fp8_block", 256, 8, 2048, 512),
    )
}
ALIGN_SIZES = (1, 16, 128, 1024, 4096, 16384)
ROUTER_SIZES = (1, 128, 4096)


def _split_mix(state: int) -> Iterator[int]:
    """The upper halves of what core/random.hpp draws."""
    mask = 2**64 - 1
    while True:
        state = (state + 0x9E3779B97F4A7C15) & mask
        z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & mask
        z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
        yield (z ^ z >> 31) >> 32


def _draw_routes(experts: int, top_k: int, tokens: int, seed: int) -> list[list[int]]:
    draws = _split_mix(seed)

    def below(limit: int) -> int:
        return next(draws) * limit >> 32

    order = list(reversed(range(experts)))
    for count in range(experts, 1, -1):
        other = below(count)
        order[count - 1], order[other] = order[other], order[count - 1]
    unchosen = (order.copy() for _ in range(tokens))
    return [[left.pop(below(len(left))) for _ in range(top_k)] for left in unchosen]


def routings(layer: Layer) -> list[list[list[int]]]:
    """By call, token and route, as `draw_routings` of suites/benchmark.cpp gives them.

    They are for the longest batch. A shorter one has the first tokens of each call.
    """
    return [_draw_routes(layer.experts, layer.top_k, max(layer.sizes), call) for call in range(layer.calls)]
