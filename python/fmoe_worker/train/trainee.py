"""What an engine's `train.prepare(request, block, checkpoint)` returns, and what such functions share."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Callable, Iterator, Sequence

import torch

from .weights import Place


@dataclass
class Step:
    x: torch.Tensor  # [T, H]
    dy: torch.Tensor
    ranks: int  # That share out the experts.
    is_layout: bool  # The user has asked for that many.
    use: str  # One of Use, in suites/train/steps.hpp.
    later_x: torch.Tensor | None  # A batch that runs forward between this one's two passes.


@dataclass
class Results:
    y: torch.Tensor
    dx: torch.Tensor
    # [T, E]: each route's weight times its gradient. None where no module is handed the weights.
    routes: torch.Tensor | None = None
    overwritten: str = ""  # What the backward pass changed that is not its own.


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


@contextlib.contextmanager
def _frozen(block: torch.nn.Module) -> Iterator[None]:
    trained = [one for one in block.parameters() if one.requires_grad]
    block.requires_grad_(False)
    try:
        yield
    finally:
        for one in trained:
            one.requires_grad_()


def _laid_out(dy: torch.Tensor, use: str) -> torch.Tensor:
    """A copy, with the strides that autograd gives after a concatenation or a sum over the tokens."""
    if use == "strided_dy":
        return torch.cat([dy, torch.full_like(dy, float("nan"))], 1)[:, : dy.shape[1]]
    if use == "expanded_dy":
        return dy[:1].clone().expand_as(dy)
    return dy.clone()


def _is_same(now: torch.Tensor, before: torch.Tensor) -> bool:
    return bool(torch.equal(now, before) or torch.allclose(now, before, rtol=0, atol=0, equal_nan=True))


def _backward(y: torch.Tensor, x: torch.Tensor, step: Step) -> str:
    """Returns what the pass has overwritten of the tensors that it shares with the rest of a model."""
    right_dy = step.dy.to(y.dtype)
    dy, right_x = _laid_out(right_dy, step.use), x.detach().clone()
    y.backward(dy)
    if not _is_same(dy, right_dy):
        return "dy, which the residual branch shares"
    return "" if _is_same(x.detach(), right_x) else "its input, which other modules may have saved"


def forward_and_backward(
    block: torch.nn.Module, forward: Callable[[torch.Tensor], torch.Tensor], step: Step
) -> Results:
    leaf = step.x.detach().requires_grad_()
    # In a model the input is another module's result, which a block's forward pass may change in place.
    x = leaf.clone()
    with _frozen(block) if step.use == "frozen" else contextlib.nullcontext():
        # The later batch's graph lives through the backward pass, as it does in a pipeline.
        outputs = [forward(x)]
        if step.later_x is not None:
            outputs.append(forward(step.later_x.detach().requires_grad_().clone()))
        y = outputs[0]
        overwritten = _backward(y, x, step) if y.requires_grad else ""
    return Results(y.detach(), gradient_of(leaf), overwritten=overwritten)
