"""Training steps of the MoELayer that layer.py has built."""

from __future__ import annotations

from typing import Any
from unittest import mock

import torch

from ...layer.block import Block
from ...runtime.protocol import Header
from ...train.trainee import Results, Step, Trainee, forward_and_backward, gradient_of, watched
from ...train.weights import Checkpoint
from .places import place_of


def prepare(request: Header, block: Block, checkpoint: Checkpoint) -> Trainee:
    layer: Any = block.module
    layer.train()

    def run(step: Step) -> Results:
        """Megatron's dispatcher keeps only a rank's own routes, so its experts never see another's.

        Each rank is therefore the whole layer with the others' routes taken out, which leaves tokens with no
        route, experts with no token, and at times no token at all.
        """
        owners = torch.arange(request["experts"], device=step.x.device) // (request["experts"] // step.ranks)
        route_weights = []

        def on_rank(rank: int, x: torch.Tensor) -> torch.Tensor:
            def own_routes(_router: object, _inputs: object, routes: Any) -> Any:
                weights, chosen = routes
                route_weights.append(watched(weights * (owners == rank)))
                return route_weights[-1], chosen & (owners == rank)

            has_shared = layer.use_shared_expert and rank == 0
            with layer.router.register_forward_hook(own_routes), mock.patch.object(
                layer, "use_shared_expert", has_shared
            ):
                return block.forward(x)

        def on_ranks(x: torch.Tensor) -> torch.Tensor:
            # A cast would hand the layer a copy of dy, and hide its strides and what becomes of it.
            if step.ranks == 1:
                return on_rank(0, x)
            return sum(on_rank(rank, x).float() for rank in range(step.ranks))

        results = forward_and_backward(layer, on_ranks, step)
        results.routes = sum(one.detach().float() * gradient_of(one).float() for one in route_weights)
        return results

    return Trainee([place_of(layer, linear) for linear in checkpoint.linears], run)
