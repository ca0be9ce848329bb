"""A grouped-expert adapter around a library's grouped GEMM, as a training framework builds it."""

from __future__ import annotations

from typing import Callable, Sequence

import torch

from ..runtime.adapter import Bound, Tensors
from ..runtime.memory import poison_free_memory
from ..runtime.protocol import Header

# Takes the rows, the name of the weights, and the splits on the device. Returns the product, and the leaves
# that stand for the weights: one for all the experts, or one each.
Project = Callable[[torch.Tensor, str, torch.Tensor], "tuple[torch.Tensor, Sequence[torch.Tensor]]"]


def _places_of_real_rows(splits: torch.Tensor, real_splits: torch.Tensor, tokens: int) -> torch.Tensor:
    rows = torch.arange(tokens, device=splits.device)
    padding = splits - real_splits
    experts = torch.searchsorted(real_splits.cumsum(0), rows, right=True)
    return rows + (padding.cumsum(0) - padding)[experts]


def _joined(gradients: Sequence[torch.Tensor]) -> torch.Tensor:
    return gradients[0] if len(gradients) == 1 else torch.stack(list(gradients))


def bind_lora(project: Project, shape: Header, tensors: Tensors, why_not_captured: str) -> Bound:
    """The library sees the padded splits. The side that has no padding gets zeros, and loses them again."""
    names = [name for name in ("splits", "real_splits") if name in tensors]
    splits = {name: torch.zeros_like(tensors[name], device=tensors["x"].device) for name in names}

    def prepare() -> None:
        # The host's splits are not part of a graph. The device's are read in place.
        for name in names:
            splits[name] = splits[name].copy_(tensors[name]) if shape["host_splits"] else tensors[name]
        poison_free_memory([tensors[name] for name in ("x", "a", "b", "dy")])

    def call() -> Sequence[torch.Tensor]:
        rows = x = tensors["x"].detach().requires_grad_()
        if shape["padded"] != "none":
            places = _places_of_real_rows(splits["splits"], splits["real_splits"], shape["tokens"])
        if shape["padded"] == "output":
            rows = x.new_zeros(shape["padded_rows"], shape["inputs"]).index_copy(0, places, x)
        h, a = project(rows, "a", splits["splits"])
        y, b = project(h, "b", splits["splits"])
        if shape["padded"] == "input":
            y = y.index_select(0, places)
        if shape["scale"] != 1:
            # Some builds would round the scale to bf16 first.
            y = (y.float() * shape["scale"]).to(y.dtype)
        dx, *weights = torch.autograd.grad(y, [x, *a, *b], tensors["dy"])
        return y.detach(), dx, _joined(weights[: len(a)]), _joined(weights[len(a) :])

    return Bound([call], prepare=prepare, why_not_captured=why_not_captured)
