"""The model that FreeToken is given in place of the user's: one real block, among decoy layers of experts.

Offloaded experts share a cache and two prefill buffers with the other layers'. With one layer alone nothing
would be evicted or overwritten, and an expert that came from the wrong layer would still be the right one.
"""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, Iterator

import torch
from freetoken.layers import BaseOP, MoELayer, OffloadMoELayer
from freetoken.moe.host_banks import HostBank

from ...layer.block import Undrivable

# Prefill buffers take turns, so the last decoy's experts are written over the real block's.
OFFLOADED_LAYERS = 4
REAL_LAYER = 1


def _named_operators(operator: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """By the names of their tensors in a state dictionary."""
    yield name, operator
    children = enumerate(operator.op_list) if hasattr(operator, "op_list") else vars(operator).items()
    for step, child in children:
        if isinstance(child, BaseOP) and not str(step).startswith("_"):
            yield from _named_operators(child, f"{name}.{step}".lstrip("."))


def _decoy_bank(bank: torch.Tensor) -> torch.Tensor:
    """The same experts, each moved up by one place."""
    decoy = HostBank(tuple(bank.shape), bank.dtype)
    decoy.tensor[1:].copy_(bank[:-1])
    decoy.tensor[:1].copy_(bank[-1:])
    decoy.pin()
    return decoy.tensor


def _for_each_layer(real: Any, decoy: Any) -> list[Any]:
    return [real if layer == REAL_LAYER else decoy for layer in range(OFFLOADED_LAYERS)]


def _with_decoys(banks: Any) -> Any:
    """`banks` has one layer. Its other fields are lists by layer, such lists by bank, or scales by expert."""
    widened: dict[str, Any] = {}
    for name, value in vars(banks).items():
        if name == "sources":
            widened[name] = {role: _for_each_layer(one, _decoy_bank(one)) for role, (one,) in value.items()}
        elif isinstance(value, torch.Tensor):
            widened[name] = torch.cat(_for_each_layer(value, value.roll(1)))
        elif isinstance(value, list):
            widened[name] = value * OFFLOADED_LAYERS
        elif isinstance(value, dict) and all(isinstance(one, list) for one in value.values()):
            widened[name] = {role: one * OFFLOADED_LAYERS for role, one in value.items()}
    return dataclasses.replace(banks, **widened)


class LayerStack(BaseOP):
    """FreeToken loads the public attributes that are operators, and looks in lists too for experts."""

    def __init__(self, model: Any, model_config: Any, layer: int, device: torch.device) -> None:
        blocks = {
            name: operator
            for name, operator in _named_operators(model)
            if str(layer) in name.split(".") and isinstance(getattr(operator, "experts", None), MoELayer)
        }
        if not blocks:
            raise Undrivable(
                f"layer {layer} of its {type(model).__name__} has no block that holds the experts"
            )
        self._name = min(blocks, key=len)
        setattr(self, self._name, blocks[self._name])
        self._model_config, self._layer = model_config, layer
        self._next_expert = torch.zeros((), dtype=torch.int32, device=device)
        self.decoys = []
        if is_offloaded := isinstance(self.block.experts, OffloadMoELayer):
            self.decoys = [copy.copy(self.block.experts) for _ in range(OFFLOADED_LAYERS - 1)]
        for index, decoy in enumerate(self.decoys):
            decoy.layer_id = index + (index >= REAL_LAYER)
        self.block.experts.layer_id = REAL_LAYER if is_offloaded else 0
        self._count_layers(1 + len(self.decoys))

    @property
    def block(self) -> Any:
        return getattr(self, self._name)

    def _count_layers(self, count: int) -> None:
        vars(self._model_config).update(first_k_dense_replace=self._layer, num_layers=self._layer + count)

    def own_weights(self, weights: Iterator[tuple[str, torch.Tensor]]) -> Iterator[tuple[str, torch.Tensor]]:
        """A GGUF file has every layer's. Those that come after the block's are never read."""
        missing = set(self.state_dict())
        for name, tensor in weights:
            if name.startswith(f"{self._name}."):
                missing.discard(name)
                yield name, tensor
            elif not missing:
                return

    def load_banks(self, load_expert_banks: Any, *arguments: object, **options: Any) -> Any:
        self._count_layers(1)
        of_one_layer = {name: one[:1] if isinstance(one, list) else one for name, one in options.items()}
        banks = load_expert_banks(*arguments, **of_one_layer)
        self._count_layers(1 + len(self.decoys))
        return _with_decoys(banks) if self.decoys else banks

    def prepare_for_runtime(self) -> None:
        if hasattr(self.block, "prepare_for_runtime"):
            self.block.prepare_for_runtime()

    def _run_decoy(self, decoy: Any, x: torch.Tensor) -> None:
        """Its routes go round all the experts, from where the last decoy's ended, also under replay."""
        routes = torch.arange(len(x) * decoy.top_k, dtype=torch.int32, device=x.device).view(len(x), -1)
        ids = (routes + self._next_expert) % decoy.num_experts
        self._next_expert.copy_(ids[-1, -1] + 1)
        decoy.routed_forward(x.clone(), torch.ones_like(ids, dtype=torch.float32), ids)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for decoy in self.decoys[:REAL_LAYER]:
            self._run_decoy(decoy, x)
        # The experts may overwrite their input, and the next layer may write over their output.
        y = self.block.forward(x.clone()).clone()
        for decoy in self.decoys[REAL_LAYER:]:
            self._run_decoy(decoy, x)
        return y
