"""The speed targets, each judged on the output of measure_performance.py."""

from __future__ import annotations

import shlex
import statistics
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

LAYER_TOKENS = (1, 4, 16, 128, 1024, 4096)
ALIGN_TOKENS = (1, 16, 128, 1024, 4096, 16384)
FOUR_BITS = ("mxfp4", "ds_fp4", "q4_0", "nvfp4")


@dataclass
class Target:
    """`value` is None unless every figure that it needs was measured."""

    subject: str
    unit: str
    goal: float
    value: float | None
    at_most: bool = False

    @property
    def state(self) -> str:
        if self.value is None:
            return "Not measured"
        return "Met" if (self.value <= self.goal if self.at_most else self.value >= self.goal) else "Short"


class Run:
    def __init__(self, results: dict[str, Any]) -> None:
        self.results = results
        self.bench = results.get("bench", {"devices": [], "selection": [], "benchmarks": [], "not_timed": []})
        self.device: dict[str, Any] = next(iter(self.bench["devices"]), {"id": None})
        self.selected = {
            choice["op"]: choice["impl"]
            for choice in self.bench["selection"]
            if choice["device"] == self.device["id"] and not choice.get("engine")
        }

    def rows(self, op: str, impl: str = "") -> list[dict[str, Any]]:
        """The first device's benchmarks of an implementation, by default the selected one, timed or not."""
        wanted = self.device["id"], op, impl or self.selected.get(op)
        rows = self.bench["benchmarks"] + self.bench["not_timed"]
        return [row for row in rows if (row["device"], row["op"], row["impl"]) == wanted]

    def figures(self, field: str, op: str, tokens: Sequence[int] = (), impl: str = "") -> list[float]:
        """Empty if one is missing, since the rest could flatter."""
        rows = [row for row in self.rows(op, impl) if not tokens or row["tokens"] in tokens]
        whole = all(field in row for row in rows) and set(tokens) <= {row["tokens"] for row in rows}
        return [row[field] for row in rows] if whole else []

    def least(self, field: str, op: str, tokens: Sequence[int] = (), impl: str = "") -> float | None:
        return min(self.figures(field, op, tokens, impl), default=None)

    def mean_speed_up(self, op: str, tokens: Sequence[int] = ()) -> float | None:
        figures = self.figures("speed_up", op, tokens)
        return statistics.geometric_mean(figures) if figures else None

    def of_command(self, name: str, field: str) -> float | None:
        """A run that did not reach a usable verdict may have skipped its work."""
        result = self.results.get(name, {})
        return result.get(field) if result.get("exit_code") == 0 else None

    def command(self, name: str) -> str:
        words = list(self.results[name]["command"])
        if "--python" in words and words[words.index("--python") + 1] != "none":
            words[words.index("--python") + 1] = "python3"
        return shlex.join(["fmoe-doctor", *words])


def verdict_targets(run: Run) -> Iterator[Target]:
    for subject, name, seconds in [
        ("`status`", "status", 0.02),
        ("`env`", "env", 0.02),
        ("quick, warm", "quick_warm", 2),
        ("quick, empty cache", "quick_cold", 10),
        ("standard, warm", "standard_warm", 15),
        ("standard, empty cache", "standard_cold", 30),
    ]:
        yield Target(subject, "s", seconds, run.of_command(name, "seconds"), at_most=True)
    has_freetoken = "freetoken" in run.results.get("standard_engines", {}).get("engines", [])
    with_freetoken = run.of_command("standard_engines", "seconds") if has_freetoken else None
    yield Target("standard with FreeToken, empty Triton cache", "s", 194 / 3, with_freetoken, at_most=True)
    yield Target("standard, results", "", 5000, run.of_command("standard_warm", "results"))
    for memory, field in [("host", "host_mib"), ("GPU", "gpu_mib")]:
        yield Target(
            f"standard, {memory} memory", "MiB", 4096, run.of_command("standard_cold", field), at_most=True
        )
    busy, context = run.of_command("quick_busy", "gpu_mib"), run.of_command("context", "gpu_mib")
    # A sampler that missed the context would understate the rest too.
    beyond = busy - context if busy and context else None
    yield Target("quick beside a server, GPU memory beyond the context", "MiB", 512, beyond, at_most=True)


def kernel_targets(run: Run) -> Iterator[Target]:
    def least(op: str, where: str, goal: float, tokens: Sequence[int] = (), impl: str = "") -> Target:
        return Target(f"`{op}`, {where}", "x", goal, run.least("speed_up", op, tokens, impl))

    def share(op: str, where: str, goal: float, tokens: Sequence[int] = ()) -> Target:
        return Target(
            f"`{op}`, of read bandwidth {where}", "%", goal, run.least("share_of_limit", op, tokens)
        )

    def mean(op: str, goal: float, tokens: Sequence[int]) -> Target:
        return Target(f"`{op}`, geometric mean", "x", goal, run.mean_speed_up(op, tokens))

    yield mean("moe_align", 2, ALIGN_TOKENS)
    yield least("moe_align", "every T", 1.2, ALIGN_TOKENS)
    yield least("experts_bf16", "T = 1", 1.25, [1])
    yield least("experts_bf16", "up to T = 128", 1, [1, 4, 16, 128])
    yield share("experts_bf16", "at T = 16 and 128", 0.92, [16, 128])
    yield least("experts_bf16", "T = 1024 and 4096", 1.4, [1024, 4096])
    yield least("experts_mxfp4", "every T", 3, LAYER_TOKENS)
    yield share("experts_mxfp4", "up to T = 16", 0.6, [1, 4, 16])
    for name in ("ds_fp4", "q4_0", "nvfp4", "fp8_block"):
        yield mean(f"experts_{name}", 1.5, LAYER_TOKENS)
        yield least(f"experts_{name}", "every T", 1, LAYER_TOKENS)
    yield least("grouped_lora", "every shape", 1.5)
    for name in ("bf16", *FOUR_BITS):
        yield share(f"cpu_experts_{name}", "at T = 1", 0.85 if name == "bf16" else 0.6)
        yield least(f"cpu_experts_{name}", "T = 1", 1.2)
    yield least("handshake", "the default", 1.5)
    yield least("handshake", "`spin_kernel`", 2.5, impl="spin_kernel")
