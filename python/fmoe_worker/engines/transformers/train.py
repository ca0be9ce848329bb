"""Training steps of the block that layer.py has loaded."""

from __future__ import annotations

import contextlib
import copy
import functools
from typing import Any, Callable, Iterator
from unittest import mock

import torch

from ...layer.block import Block, Refused, Undrivable
from ...runtime.protocol import Header, describe
from ...train.trainee import Results, Step, Trainee, forward_and_backward, gradient_of, watched
from ...train.weights import Checkpoint, find_places
from .balancing import balanced_logits
from .expert_parallel import ExpertParallel

ExpertsCall = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def _random_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def _shard(experts: Any, parameters: dict[str, torch.Tensor], count: int) -> Any:
    """The experts' module as one rank has it."""
    shard = copy.copy(experts)
    vars(shard).pop("forward", None)
    shard._parameters = {**experts._parameters, **parameters}
    shard.num_experts = count
    shard._is_expert_parallel = True
    return shard


def _on_ranks(experts: Any, count: int, ranks: int) -> ExpertsCall:
    """Each rank in turn, called as transformers' expert parallelism calls it.

    A route of another rank has the id just past the rank's own, and no weight. The ranks' gradients of the
    weights are added up as they are, so a rank must give none for such a route.
    """
    own = count // ranks

    def call(x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        parts = {name: one.split(own) for name, one in experts.named_parameters(recurse=False)}
        total = torch.zeros_like(x, dtype=torch.float32)
        for rank in range(ranks):
            shard = _shard(experts, {name: one[rank] for name, one in parts.items()}, own)
            is_remote = ids // own != rank
            own_weights = weights - (weights * is_remote).detach()
            total = total + shard.forward(x, torch.where(is_remote, own, ids % own), own_weights)
        return total.to(x.dtype)

    return call


def _require_remote_routes(experts: Any, x: torch.Tensor) -> None:
    """Tried on the processor, since on a GPU an id that is out of range ends the process's use of it."""
    first = {name: one.detach()[:1].cpu() for name, one in experts.named_parameters(recurse=False)}

    def error_for(expert: int) -> Exception | None:
        try:
            _shard(experts, first, 1).forward(x[:1].cpu(), torch.tensor([[expert]]), x[:1, :1].cpu())
        except Exception as error:
            return error
        return None

    error = error_for(1)
    if error is not None and error_for(0) is None:
        raise Refused(f"a route of another rank makes it raise {describe(error)}")


class Training:
    def __init__(self, request: Header, block: Block, checkpoint: Checkpoint) -> None:
        if block.module is None:
            raise Undrivable("its block is no module")
        self._request = request
        self._block = block.module
        self._forward = block.forward
        self._experts = self._block.experts
        self._count = request["experts"]
        self._has_identity_experts = checkpoint.layer["identity_experts"] > 0
        self._width = checkpoint.layer["latent"] or request["hidden"]
        self._parallel: ExpertParallel | None = None
        self._is_random: bool | None = None
        self._routes: tuple[torch.Tensor, torch.Tensor] | None = None

    def _choose_mode(self, x: torch.Tensor) -> None:
        """Jitter and dropout have no reference, so a block that draws while it trains stays in eval mode."""
        if self._is_random is None:
            self._block.train()
            before = _random_state(x.device)
            with torch.no_grad(), self._watching_routes(self._experts.forward):
                self._forward(x[:1].clone())
            self._is_random = not torch.equal(before, _random_state(x.device))
            self._block.train(not self._is_random)

    @contextlib.contextmanager
    def _watching_routes(self, call: Callable[..., torch.Tensor]) -> Iterator[None]:
        def forward(*arguments: Any, **options: Any) -> torch.Tensor:
            # Llama 4 weighs the inputs beforehand, and its experts are handed no routes.
            if len(arguments) + len(options) != 3:
                return call(*arguments, **options)
            x, *routes = *arguments, *options.values()
            ids, weights = sorted(routes, key=torch.is_floating_point)
            weights = watched(weights)
            # A step's second batch has no backward pass.
            self._routes = self._routes or (ids, weights)
            return call(x, ids, weights)

        self._routes = None
        with mock.patch.object(self._experts, "forward", forward):
            yield

    def _route_gradients(self) -> torch.Tensor | None:
        if self._routes is None:
            return None
        ids, weights = self._routes
        products = weights.detach().float() * gradient_of(weights).float()
        # The last column takes the routes to identity experts.
        dense = products.new_zeros(len(ids), self._count + 1)
        return dense.scatter_(1, ids.long().clamp(max=self._count), products)[:, :-1]

    def run(self, step: Step) -> Results:
        self._choose_mode(step.x)
        call = self._experts.forward
        if step.ranks > 1:
            if self._routes is None or self._has_identity_experts:
                raise Refused("this model's experts are not shared out by their ids alone")
            _require_remote_routes(self._experts, step.x[:, : self._width])
            if step.is_layout:
                self._parallel = self._parallel or ExpertParallel(self._request, self._block, step.ranks)
                return self._parallel.run(step)
            call = _on_ranks(self._experts, self._count, step.ranks)
        with self._watching_routes(call):
            results = forward_and_backward(self._block, self._forward, step)
        results.routes = self._route_gradients()
        return results


def prepare(request: Header, block: Block, checkpoint: Checkpoint) -> Trainee:
    training = Training(request, block, checkpoint)
    return Trainee(
        find_places(checkpoint, block.module, request["experts"]),
        training.run,
        functools.partial(balanced_logits, block, request["folder"]),
    )
