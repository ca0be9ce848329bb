"""Reads a kernel's data. Not every environment with torch has the safetensors package."""

from __future__ import annotations

import json
import os

import torch

from .start import HERE


def read_data(file: str, group: str) -> dict[str, torch.Tensor]:
    """The tensors named GROUP/NAME in a safetensors file."""
    with open(os.path.join(HERE, file), "rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        content = torch.frombuffer(bytearray(stream.read()), dtype=torch.uint8)
    dtypes = header.pop("__metadata__")
    return {
        name.partition("/")[2]: content[slice(*entry["data_offsets"])]
        .view(getattr(torch, dtypes[entry["dtype"]]))
        .reshape(entry["shape"])
        for name, entry in header.items()
        if name.startswith(f"{group}/")
    }
