"""What an engine's `train.prepare(request, block, checkpoint)` returns, and what such functions share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Sequence

import torch

from .weights import Place


@dataclass
class Step:
    x: torch.Tensor  # [T, H]
    dy: torch.Tensor
    ranks: int  # That share out the experts.
    is_layout: bool  # The user has asked for that many.


@dataclass
class Results:
    y: torch.Tensor
    dx: torch.Tensor
    # [T, E]: each route's weight times its gradient. None where no module is handed the weights.
    routes: torch.Tensor | None = None


@dataclass
class Trainee:
    places: Sequence[Place]  # One for each of the checkpoint's linears.
    # It leaves the weights' gradients in those parameters.
    run: Callable[[Step], Results]
    # What a loss that balances the experts would be given for those tokens, if the model has one turned on.
    balanced_logits: Callable[[torch.Tensor], torch.Tensor | None] = lambda x: None


def gradient_of(tensor: torch.Tensor) -> torch.Tensor:
    """Autograd leaves none where nothing flowed."""
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


def watched(weights: torch.Tensor) -> torch.Tensor:
    """The same values, in a tensor that will keep its gradient."""
    if not weights.requires_grad:
        return weights.detach().requires_grad_()
    weights = weights.clone()
    weights.retain_grad()
    return weights


def forward_and_backward(forward: Callable[[torch.Tensor], torch.Tensor], step: Step) -> Results:
    x = step.x.detach().requires_grad_()
    # In a model the input is another module's result, which a block may change in place.
    y = forward(x.clone())
    if y.requires_grad:
        y.backward(step.dy.to(y.dtype, copy=True))
    return Results(y.detach(), gradient_of(x))
