"""Says which stage of a block first differs, from what passes in and out of its torch modules."""

from __future__ import annotations

import functools
from typing import Any, Iterator, NamedTuple

import torch

from ..runtime.protocol import Header

# Several roundings to bf16 stay well under this.
WEIGHT_TOLERANCE = 0.03


class Seen(NamedTuple):
    module: str
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]


def _rows_in(value: Any, tokens: int) -> Iterator[torch.Tensor]:
    """Copies of the tensors that have a row for each token. Later stages may overwrite them."""
    if isinstance(value, torch.Tensor) and value.dim() > 1 and value.numel() == tokens * value.shape[-1]:
        yield value.detach().reshape(tokens, -1).to("cpu", copy=True)
    elif isinstance(value, (tuple, list, dict)):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _rows_in(one, tokens)


class Stages:
    """Watches a block's modules while it is called once."""

    def __init__(self, block: torch.nn.Module, tokens: int) -> None:
        self._seen: list[Seen] = []
        self._tokens = tokens
        self._hooks = [
            module.register_forward_hook(functools.partial(self._note, name), with_kwargs=True)
            for name, module in block.named_modules()
            if name
        ]

    def _note(self, name: str, module: torch.nn.Module, arguments: Any, options: Any, result: Any) -> None:
        inputs, outputs = (list(_rows_in(one, self._tokens)) for one in ([arguments, options], result))
        self._seen.append(Seen(name, inputs, outputs))

    def stop(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _routes(self, row: int, top_k: int) -> tuple[str, dict[int, float]] | None:
        """The first ids that are seen beside as many weights."""
        for one in self._seen:
            for tensors in (one.outputs, one.inputs):
                routes = [tensor[row] for tensor in tensors if tensor.shape[1] == top_k]
                ids = [tensor for tensor in routes if not tensor.is_floating_point()]
                weights = [tensor for tensor in routes if tensor.is_floating_point()]
                if ids and weights:
                    return one.module, dict(zip(ids[0].tolist(), weights[-1].tolist()))
        return None

    def _error(self, names: list[str], row: int, targets: list[torch.Tensor], scales: list[float]) -> float:
        """Of the first such module's output, from the nearest target. Engines apply the scales anywhere."""
        for one in self._seen:
            if one.module in names and one.outputs and one.outputs[-1].shape[1] == len(targets[0]):
                output = one.outputs[-1][row].float()
                errors = [(output * scale - target).norm() for target in targets for scale in scales]
                return float(torch.stack(errors).nan_to_num(torch.inf).min())
        return -1

    def first_wrong(self, output: torch.Tensor, rows: list[int], right: Header) -> str:
        """`right` has each pool token's routes, and the routed and shared parts of its output."""
        whole = right["routed"] + right["shared"]
        errors = {
            row: float((output[row] - whole[token]).norm().nan_to_num(torch.inf))
            for row, token in enumerate(rows)
            if token < len(whole)
        }
        row = max(errors, key=lambda one: errors[one] / float(whole[rows[one]].norm()))
        token = rows[row]
        expected = dict(zip(right["ids"][token], right["weights"][token]))
        scales = [1, *right["scales"], right["scales"][0] * right["scales"][1]]
        cleared = "The engine does not show its routes."
        if routes := self._routes(row, len(expected)):
            module, actual = routes
            if set(actual) != set(expected):
                experts = f"{sorted(actual)}, not {sorted(expected)}"
                return f"The router: at `{module}`, token {row} goes to experts {experts}."
            ratios = [actual[expert] / weight for expert, weight in expected.items()]
            if not any(all(abs(one * scale - 1) < WEIGHT_TOLERANCE for one in ratios) for scale in scales):
                return f"The router: at `{module}`, token {row} has the right experts with wrong weights."
            cleared = "The routes and their weights are right."
        if not right["is_whole"]:
            return f"{cleared} What one rank's experts should give is not known."
        shared = [one.module for one in self._seen if "shared" in one.module and "." not in one.module]
        shared_scales = [*scales, *(scale * right["shared_weights"][token] for scale in scales)]
        stages = {
            "the routed experts": self._error(
                ["experts"], row, [right["routed"][token], whole[token]], scales
            ),
            "the shared expert": self._error(shared, row, [right["shared"][token]], shared_scales),
        }
        for stage, error in stages.items():
            if error >= errors[row] / 2:
                return f"{cleared} The first output that differs is that of {stage}."
        if seen := [stage for stage, error in stages.items() if error >= 0]:
            return f"{cleared} The output of {' and of '.join(seen)} is right: the fault comes after."
        return f"{cleared} Nothing later can be seen."
