"""Calls an implementation as a check does. A step is (case, judge, file, input sets, replayed)."""

from __future__ import annotations

import importlib
import math
import sys
from typing import Any

import torch

from .data import read_data
from .settings import ADAPTER, STEPS, WORKER


def contents(specs: list[dict[str, Any]], tensors: dict[str, torch.Tensor]) -> list[bytearray]:
    blobs = [
        bytearray(tensors[spec["name"]].numel() * tensors[spec["name"]].element_size()) for spec in specs
    ]
    for spec, blob in zip(specs, blobs):
        if blob:
            torch.frombuffer(blob, dtype=torch.uint8).copy_(tensors[spec["name"]].flatten().view(torch.uint8))
    return blobs


def as_tensor(spec: dict[str, Any], blob: bytearray) -> torch.Tensor:
    dtype = getattr(torch, spec["dtype"])
    flat = torch.frombuffer(blob, dtype=dtype) if blob else torch.empty(0, dtype=dtype)
    return flat.view(spec["shape"]) if flat.numel() == math.prod(spec["shape"]) else flat


def is_right() -> bool:
    """`support` holds the call itself, and puts guard bands and poison around every tensor."""
    if ADAPTER:
        sys.modules["fmoe_worker"] = importlib.import_module("support")
        sys.modules["fmoe_worker.api"] = importlib.import_module("support.api")
    message = importlib.import_module("support.runtime.protocol").Message
    session = importlib.import_module("support.runtime.session").Session(WORKER)
    for case, judge, file, input_sets, replayed in STEPS:
        specs = case["signature"]
        session.answer(message({"do": "begin", **case}, contents(specs["fixed"], read_data(file, "fixed"))))
        for number, index in enumerate(input_sets):
            if replayed and number == 1:
                session.answer(message({"do": "capture"}))
            inputs = contents(specs["inputs"], read_data(file, f"inputs{index}"))
            outputs = session.answer(message({"do": "call"}, inputs)).blobs
            if not judge(list(map(as_tensor, specs["outputs"], outputs)), read_data(file, f"right{index}")):
                return False
        session.answer(message({"do": "end"}))
    return True
