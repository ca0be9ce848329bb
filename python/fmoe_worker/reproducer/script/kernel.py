"""Calls an entry point or a plug-in directly. A step is (function, judge, file, input sets, replayed)."""

from __future__ import annotations

from typing import Any, Callable

import torch

from .data import read_data
from .settings import DEVICE, GRAPHS, STEPS


def captured(call: Callable[..., Any], tensors: dict[str, torch.Tensor]) -> Callable[..., Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = call(**tensors)

    def replay(**_: torch.Tensor) -> Any:
        graph.replay()
        return outputs

    return replay


def is_right() -> bool:
    for call, judge, file, input_sets, replayed in STEPS:
        given = {**read_data(file, "fixed"), **read_data(file, f"inputs{input_sets[0]}")}
        tensors = {name: value.to(DEVICE, copy=True) for name, value in given.items()}
        for number, index in enumerate(input_sets):
            if GRAPHS:
                call = captured(call, tensors) if replayed and number == 1 else call
            for name, value in read_data(file, f"inputs{index}").items():
                tensors[name].copy_(value)
            outputs = call(**tensors)
            outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
            if not judge([output.cpu() for output in outputs], read_data(file, f"right{index}")):
                return False
    return True
