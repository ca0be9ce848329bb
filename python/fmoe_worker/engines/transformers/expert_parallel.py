"""A block on several ranks, shared out by transformers' own plan, hooks and collectives."""

from __future__ import annotations

import dataclasses
import importlib
import os
from typing import Any, Sequence
from unittest import mock

import torch

from ...layer.block import Built, Undrivable, hidden_states_of
from ...runtime.protocol import Header, describe
from ...train.thread_ranks import thread_ranks
from ...train.trainee import Results, Step, forward_and_backward, gradient_of
from .layer_loading import pretrained_block


def _distributed_options(ranks: int) -> dict[str, Any]:
    kind = importlib.import_module("transformers.distributed").DistributedConfig
    fields = {field.name for field in dataclasses.fields(kind)}
    if "ep_size" in fields:
        return {"distributed_config": kind(tp_size=ranks, ep_size=ranks, tp_plan={})}
    size = {"tp_size": ranks} if "tp_size" in fields else {}
    return {"distributed_config": kind(enable_expert_parallel=True, **size)}


def _local(tensor: Any, like: Any) -> torch.Tensor:
    """A DTensor's gradient may still be a partial sum, which an optimiser would reduce."""
    if not hasattr(tensor, "to_local"):
        return tensor.detach()
    local = tensor.detach().redistribute(placements=like.placements).to_local()
    return local.wait() if hasattr(local, "wait") else local


def _whole(shards: Sequence[torch.Tensor], shape: torch.Size, rank: int) -> torch.Tensor:
    """That rank's own, where each has a copy."""
    split = [axis for axis, size in enumerate(shape) if shards[0].shape[axis] != size]
    return torch.cat(list(shards), split[0]) if split else shards[rank]


class ExpertParallel:
    """`whole` is the same block on one rank. It is given the gradients that the ranks find."""

    def __init__(self, request: Header, whole: Any, ranks: int) -> None:
        self._whole = dict(whole.named_parameters())
        self._has_answered = False
        device = next(whole.parameters()).device
        options = {
            **_distributed_options(ranks),
            "experts_implementation": whole.experts.config._experts_implementation,
        }

        def load(_rank: int) -> Any:
            model, name = pretrained_block(request, device, Built(), **options)
            return model.get_submodule(name).train(whole.training)

        # The loader's own threads would belong to no rank.
        os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
        try:
            self._ranks = thread_ranks(ranks, device)
            with mock.patch.object(torch._C, "_get_accelerator", lambda *_: torch.device(device.type)):
                self._blocks = self._ranks.run(load)
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:
            raise Undrivable(f"loading it on {ranks} ranks raised {describe(error)}") from error
        self._require_whole_experts(request["experts"] // ranks)

    def _require_whole_experts(self, own: int) -> None:
        shards = self._ranks.run(
            lambda rank: {name: _local(one, one) for name, one in self._blocks[rank].named_parameters()}
        )
        if any(len(one) != own for name, one in shards[0].items() if name.startswith("experts.")):
            raise Undrivable("this release has no plan that gives this model's ranks whole experts")
        for name, parameter in self._whole.items():
            if not torch.equal(_whole([one[name] for one in shards], parameter.shape, 0), parameter):
                raise Undrivable(f"the ranks' parts of {name} cannot be put together")

    def _run_rank(self, rank: int, step: Step) -> tuple[Results, dict[str, torch.Tensor]]:
        block = self._blocks[rank]
        results = forward_and_backward(
            block, lambda x: hidden_states_of(block(x[None])).reshape(x.shape), step
        )
        gradients = {name: _local(gradient_of(one), one) for name, one in block.named_parameters()}
        block.zero_grad()
        return results, gradients

    def run(self, step: Step) -> Results:
        try:
            ranks = self._ranks.run(lambda rank: self._run_rank(rank, step))
        except Exception as error:
            if self._has_answered or isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            raise Undrivable(f"its first step on {step.ranks} ranks raised {describe(error)}") from error
        self._has_answered = True
        # Every rank must have the whole of what is not shared out, so they take turns to be judged.
        judged = len(step.x) % step.ranks
        for name, parameter in self._whole.items():
            shards = [gradients.pop(name) for _, gradients in ranks]
            parameter.grad = _whole(shards, parameter.shape, judged).to(parameter.dtype)
        overwritten = max(results.overwritten for results, _ in ranks)
        return dataclasses.replace(ranks[judged][0], overwritten=overwritten)
