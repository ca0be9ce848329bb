"""FreeToken reads a GGUF model's configuration from the user's file. Its tensors' bytes come from us."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import pathlib
from typing import Any, Iterator
from unittest import mock

import torch

from ...layer.block import Undrivable
from ...runtime.protocol import Header

# By ggml's numbers. Our checkpoint has the gate and the biases in the hidden state's type.
GGML_FLOATS = {0: torch.float32, 1: torch.float16, 30: torch.bfloat16}


def _drawn_bytes(folder: pathlib.Path, arrays: dict[str, str], tensor: Any) -> Any:
    if tensor.name not in arrays:
        return torch.empty(tensor.nbytes, dtype=torch.uint8).numpy()
    shards = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    array = arrays[tensor.name]
    with importlib.import_module("safetensors").safe_open(folder / shards[array], "pt") as shard:
        drawn = shard.get_tensor(array)
    return drawn.to(GGML_FLOATS.get(tensor.ggml_type, drawn.dtype)).reshape(-1).view(torch.uint8).numpy()


@contextlib.contextmanager
def model_path_of(request: Header) -> Iterator[str]:
    folder = pathlib.Path(request["folder"])
    block = json.loads((folder / "config.json").read_text())
    if "gguf_file" not in block:
        yield request["folder"]
        return
    reader = importlib.import_module("freetoken.models.gguf.reader")
    if not hasattr(reader, "GgufTensorInfo"):
        raise Undrivable("its GGUF experts are driven from release 0.2")
    arrays = {f"blk.{request['layer']}.{name}": one["array"] for name, one in block["weights"].items()}
    read = functools.partial(_drawn_bytes, folder, arrays)
    with mock.patch.object(reader.GgufTensorInfo, "data", lambda tensor: read(tensor)):
        yield block["gguf_file"]
