"""Cuts a checkpoint whose matrices repeat their first bytes down to those. script/seeds.py grows it again."""

from __future__ import annotations

import json
import pathlib

import torch
from safetensors.torch import load_file, save_file


def _seed_of(tensor: torch.Tensor, seed_bytes: int) -> torch.Tensor:
    """A row of bytes for the tensor, or for each expert of a stack. One that does not repeat stays whole."""
    content = tensor.reshape(-1).view(torch.uint8)
    for parts in (1, *tensor.shape[:1]):
        rows = content.view(parts, -1)
        if rows.shape[1] > seed_bytes and torch.equal(rows[:, seed_bytes:], rows[:, :-seed_bytes]):
            return rows[:, :seed_bytes].clone()
    return content.view(1, -1).clone()


def save_seeds(checkpoint: str, seed_bytes: int, file: str) -> None:
    seeds, shards = {}, {}
    for shard in pathlib.Path(checkpoint).glob("*.safetensors"):
        tensors = load_file(shard)
        seeds.update({name: _seed_of(tensor, seed_bytes) for name, tensor in tensors.items()})
        layout = {name: (str(one.dtype).partition(".")[2], one.shape) for name, one in tensors.items()}
        shards[shard.name] = json.dumps(layout)
    save_file(seeds, file, shards)
