"""The block's matrices as the harness lists them, and where each lies among an engine's parameters."""

from __future__ import annotations

import dataclasses
import json
import os
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

import torch

from ..layer.block import Undrivable
from ..runtime.protocol import Header

SHARED = -1


@dataclass(frozen=True)
class Linear:
    """A matrix [rows, depth], or a bias with one column. suites/train/stored_linears.hpp has the fields."""

    role: str
    expert: int
    is_bias: bool
    rows: int
    depth: int
    tensor: str
    part: int
    parts: int
    transposed: bool
    first_row: int
    row_step: int
    description: str


@dataclass(frozen=True)
class View:
    """From a tensor that may stack several matrices, one of them, or the gate's or up's rows of one."""

    part: int = 0
    parts: int = 1
    transposed: bool = False
    first_row: int = 0
    row_step: int = 1

    def of(self, tensor: torch.Tensor, linear: Linear) -> torch.Tensor:
        part = tensor.reshape(self.parts, -1)[self.part]
        matrix = part.view(linear.depth, -1).T if self.transposed else part.view(-1, linear.depth)
        return matrix[self.first_row :: self.row_step][: linear.rows]


@dataclass(frozen=True)
class Place:
    parameter: torch.nn.Parameter
    view: View


class Checkpoint:
    """That of the request to load a block. It is read without the safetensors package."""

    def __init__(self, request: Header) -> None:
        self._folder = request["folder"]
        self._dtype = getattr(torch, request["dtype"])
        self._shards = self._json("model.safetensors.index.json")["weight_map"]
        self.layer = self._json("training.json")
        self.linears = [Linear(**fields) for fields in self.layer["linears"]]

    def _json(self, name: str) -> Any:
        with open(os.path.join(self._folder, name)) as file:
            return json.load(file)

    def read(self, linear: Linear) -> torch.Tensor:
        with open(os.path.join(self._folder, self._shards[linear.tensor]), "rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start, end = header[linear.tensor]["data_offsets"]
            content = bytearray((end - start) // linear.parts)
            file.seek(start + linear.part * len(content), os.SEEK_CUR)
            file.readinto(content)
        view = View(0, 1, linear.transposed, linear.first_row, linear.row_step)
        return view.of(torch.frombuffer(content, dtype=self._dtype), linear)


def _views(linear: Linear, parameter: torch.Tensor, parts: int) -> Iterator[View]:
    size = parts * linear.rows * linear.depth
    fused = [(0, 1), (linear.rows, 1), (0, 2), (1, 2)]
    for first_row, row_step in {size: [(0, 1)], 2 * size: fused}.get(parameter.numel(), []):
        for transposed in (False, True):
            yield View(0, parts, transposed, first_row, row_step)


def _find(linear: Linear, values: torch.Tensor, block: torch.nn.Module, parts: int) -> Place:
    for parameter in block.parameters():
        for view in _views(linear, parameter, parts):
            held = view.of(parameter.detach(), linear)
            if torch.equal(held, values.to(held)):
                return Place(parameter, view)
    raise Undrivable(f"no parameter of its {type(block).__name__} holds {linear.description}")


def find_places(checkpoint: Checkpoint, block: torch.nn.Module, experts: int) -> Sequence[Place]:
    """By their values, since a loader renames, fuses and transposes. The routed experts must be stacked."""
    places = []
    of_first_expert: dict[tuple[str, bool], Place] = {}
    for linear in checkpoint.linears:
        if linear.expert == SHARED:
            places.append(_find(linear, checkpoint.read(linear), block, 1))
            continue
        if linear.expert == 0:
            of_first_expert[linear.role, linear.is_bias] = _find(
                linear, checkpoint.read(linear), block, experts
            )
        first = of_first_expert[linear.role, linear.is_bias]
        places.append(Place(first.parameter, dataclasses.replace(first.view, part=linear.expert)))
    return places
