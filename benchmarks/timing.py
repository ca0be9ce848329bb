"""Our times from fmoe-benchmark, and a peer's by the same method."""

from __future__ import annotations

import json
import statistics
import subprocess
import time
from typing import Callable, Sequence

import torch

CALLS_PER_GRAPH = 16
REPLAYS_PER_SAMPLE = 10
SAMPLES = 9


def our_microseconds(program: str, names: str) -> dict[tuple[str, tuple[int, ...]], float]:
    """By the name and the arguments of each benchmark that the expression `names` matches."""
    command = [program, "--benchmark_format=json", f"--benchmark_filter={names}"]
    times = {}
    for row in json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["benchmarks"]:
        if row.get("error_occurred"):
            raise SystemExit(f"{row['name']}: {row['error_message']}")
        if row.get("aggregate_name") == "median":
            op, *arguments = row["run_name"].split("/iterations")[0].split("/")
            times[op, tuple(int(argument.split(":")[1]) for argument in arguments)] = row["real_time"]
    return times


def graph_microseconds(calls: Sequence[Callable[[], object]]) -> float:
    """For one of the calls, when one graph holds them all."""
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    samples = []
    for _ in range(SAMPLES + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(REPLAYS_PER_SAMPLE):
            graph.replay()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:]) * 1e6 / (REPLAYS_PER_SAMPLE * len(calls))
