"""The least that a check of vLLM's layer must do: import it, load each rank, and call and capture each size.

It draws no weights, computes no reference, reads nothing back, and leaves torch.compile out.
"""

from __future__ import annotations

import gc
import json
import os
import sys

import torch
from fmoe_worker.engines.vllm.layer import load
from fmoe_worker.layer.block import Built

from .load_request import load_request


def run_rank(folder: str, ranks: int, rank: int, sizes: dict[str, list[int]]) -> None:
    request = load_request(folder, tp=ranks, rank=rank)
    built = Built()
    block = load(request, torch.device("cuda:0"), built)
    if built.unloaded:
        sys.exit(f"the checkpoint did not reach {built.unloaded}")
    called = sorted({*sizes["eager"], *sizes["replay"]}, reverse=True)
    x = torch.randn(called[0], request["hidden"], dtype=torch.bfloat16, device="cuda")
    memory, graphs = torch.cuda.graph_pool_handle(), []
    with torch.inference_mode():
        for size in called:
            with block.context(size):
                block.forward(x[:size].clone())
        for size in sizes["replay"]:
            graphs.append(torch.cuda.CUDAGraph())
            with block.context(size):
                graphs[-1].capture_begin(memory)
                block.forward(x[:size].clone())
                graphs[-1].capture_end()
    torch.cuda.synchronize()


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    given = json.loads(sys.argv[1])
    torch.cuda.set_stream(torch.cuda.Stream())
    gc.freeze()
    for index, one in enumerate(given["ranks"]):
        gc.collect()
        run_rank(given["folder"], len(given["ranks"]), index, one)
    # The doctor's worker does not wait for torch to unload either.
    os._exit(0)
