"""Calls an engine's MoE block. A step is (how, batch), and the last one is judged."""

from __future__ import annotations

import importlib
import os
import shutil
import tempfile
from typing import Any

import torch

from .data import read_data
from .seeds import grow_checkpoint
from .settings import DEVICE, GRAPHS, LAYER, REPEATS, SEEDED, STEPS
from .start import HERE


def capture(block: Any, graph_input: torch.Tensor, sizes: set[int]) -> dict[int, Any]:
    """As a server does: largest first, from one memory pool, over slices of one input."""
    graphs, memory, forward = {}, torch.cuda.graph_pool_handle(), block.decode or block.forward
    for size in sorted(sizes, reverse=True):
        with block.capturing(size), block.context(size):
            forward(graph_input[:size].clone())
        graph = torch.cuda.CUDAGraph()
        with block.capturing(size), block.context(size), torch.cuda.graph(graph, memory):
            graphs[size] = graph, forward(graph_input[:size].clone())
    return graphs


def run_steps(block: Any, tokens: torch.Tensor, batches: dict[str, torch.Tensor]) -> torch.Tensor:
    if GRAPHS:
        sizes = {len(batches[batch]) for how, batch in STEPS if how in ("capture", "replay")}
        graph_input = tokens[:1].repeat(max(sizes), 1)
        graphs = capture(block, graph_input, sizes)
    outputs = []
    for how, batch in STEPS[:-1] + STEPS[-1:] * REPEATS:
        x = tokens[batches[batch].long()]
        # In a server, other layers leave garbage there.
        for workspace in block.workspaces():
            workspace.view(torch.uint8).fill_(0xFF)
        if GRAPHS and how == "replay":
            graph, y = graphs[len(x)]
            graph_input[: len(x)].copy_(x)
            y.fill_(float("nan"))
            graph.replay()
        if how in ("eager", "decoding", "compiled"):
            forward = block.decode if how == "decoding" else block.forward
            with block.context(len(x)):
                y = (torch.compile(forward, dynamic=True) if how == "compiled" else forward)(x)
        if (how, batch) == STEPS[-1]:
            outputs.append(y.float().cpu())
    return torch.stack(outputs)


def judge(actual: torch.Tensor, batch: torch.Tensor, right: dict[str, torch.Tensor]) -> bool:
    """The bounds allow for rounding. `parts` holds the whole output, and then what each expert adds to it."""
    for row, token in enumerate(batch.tolist()):
        if token >= len(right["output"]):
            continue  # A padding row, of NaN or infinity.
        expected, parts = right["output"][token], right["parts"][token]
        error = actual[row] - expected
        shares = parts @ error / parts.square().sum(1)
        basis = torch.linalg.qr(parts[1:].T).Q
        if (
            not (error.abs() <= right["value_bound"][token]).all()
            or (shares.abs() > right["share_bound"][token]).any()
            or (error - basis @ (basis.T @ error)).norm() > right["remainder_bound"][token]
        ):
            worst = error.abs().topk(4).indices
            print(f"token {row} of {len(batch)} is off by {error.norm() / expected.norm():.1%} of its size")
            print(f"  at {worst.tolist()}\n  expected {expected[worst]}\n  actual   {actual[row, worst]}")
            return False
    return True


def is_right() -> bool:
    engine = importlib.import_module("load_block")
    tokens = read_data("data.safetensors", "inputs")["tokens"].to(DEVICE)
    batches = read_data("data.safetensors", "batches")
    with tempfile.TemporaryDirectory() as folder:
        # Engines write beside a checkpoint.
        shutil.copytree(
            os.path.join(HERE, "checkpoint"), folder, copy_function=os.symlink, dirs_exist_ok=True
        )
        if SEEDED:
            grow_checkpoint(folder)
        ranks = [{**LAYER, "folder": folder, "rank": rank} for rank in range(LAYER["tp"])]
        blocks = (engine.load(rank, torch.device(DEVICE), engine.Built()) for rank in ranks)
        outputs = sum(torch.inference_mode()(run_steps)(block, tokens, batches) for block in blocks)
    right = read_data("data.safetensors", "right")
    return all(judge(output, batches[STEPS[-1][1]], right) for output in torch.as_tensor(outputs))
