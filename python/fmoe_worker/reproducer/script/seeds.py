"""Grows a large checkpoint from the seeds that reproducer/seeds.py kept."""

from __future__ import annotations

import json
import math
import os

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from .start import HERE


def grow_checkpoint(folder: str) -> None:
    """Each row of a seed repeats until it fills its part of the tensor."""
    with safe_open(os.path.join(HERE, "seeds.safetensors"), "pt") as seeds:
        for shard, layout in seeds.metadata().items():
            tensors = {}
            for name, (dtype, shape) in json.loads(layout).items():
                seed, kind = seeds.get_tensor(name), getattr(torch, dtype)
                size = math.prod(shape) * kind.itemsize // len(seed)
                rows = seed.repeat(1, math.ceil(size / seed.shape[1]))[:, :size]
                tensors[name] = rows.flatten().view(kind).view(shape)
            save_file(tensors, os.path.join(folder, shard), {"format": "pt"})
