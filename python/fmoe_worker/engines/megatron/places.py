"""Where a MoELayer keeps each of the block's matrices."""

from __future__ import annotations

from typing import Any

from ...layer.block import Undrivable
from ...train.weights import SHARED, Linear, Place, View


def _place(layer: Any, linear: Linear) -> Place:
    kind = "bias" if linear.is_bias else "weight"
    if linear.role == "router":
        return Place(getattr(layer.router, kind), View())
    if linear.role == "shared_gate":
        return Place(layer.shared_experts.gate_weight, View())
    number = 2 if linear.role == "down" else 1
    first_row = linear.rows if linear.role == "up" and layer.config.gated_linear_unit else 0
    experts = layer.experts
    if linear.expert == SHARED:
        owner = layer.shared_experts
    elif hasattr(experts, "local_experts"):
        owner = experts.local_experts[linear.expert]
    elif hasattr(experts, "linear_fc1"):
        owner, kind = experts, f"{kind}{linear.expert}"
    else:
        view = View(linear.expert, experts.num_local_experts, transposed=True, first_row=first_row)
        return Place(getattr(experts, f"weight{number}"), view)
    return Place(getattr(getattr(owner, f"linear_fc{number}"), kind), View(first_row=first_row))


def place_of(layer: Any, linear: Linear) -> Place:
    try:
        place = _place(layer, linear)
    except AttributeError as error:
        raise Undrivable(f"this release keeps {linear.description} elsewhere: {error}") from error
    if place.parameter is None:
        raise Undrivable(f"this release has no parameter for {linear.description}")
    return place
