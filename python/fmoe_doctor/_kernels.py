"""The selected kernels, on torch's current stream. docs/contracts.md defines their results."""

from __future__ import annotations

from ctypes import c_size_t
from typing import TYPE_CHECKING, Sequence

from ._errors import UsageError
from ._layouts import arrays_of
from ._native import AlignArguments, ExpertsArguments, RouterArguments, libfmoe

if TYPE_CHECKING:
    from torch import Tensor, device


def attach(where: device | str | int) -> None:
    """Reads the record and the overrides afresh, and loads a device's kernels ahead of their first call."""
    from ._tensors import device_handle

    device_handle(where, afresh=True)


def moe_align(topk_ids: Tensor, block_size: int, num_experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns sorted_ids, expert_ids and num_post_pad, as FreeToken's moe_align_block_size does."""
    from ._tensors import Launch, matrix_sizes

    tokens, top_k = matrix_sizes("topk_ids", topk_ids)
    arguments = AlignArguments(tokens=tokens, top_k=top_k, experts=num_experts, block=block_size)
    launch = Launch("align", arguments, topk_ids.device)
    capacity = c_size_t()
    libfmoe().fmoe_align_capacity(arguments, capacity)
    launch.ints("ids", topk_ids, tokens, top_k)
    outputs = (
        launch.output("sorted_ids", "int32", capacity.value),
        launch.output("expert_ids", "int32", -(-capacity.value // block_size)),
        launch.output("num_post_pad", "int32", 1),
    )
    launch.run()
    return outputs


def router(
    logits: Tensor,
    top_k: int,
    *,
    kind: str = "softmax",
    renormalize: bool = True,
    groups: int = 1,
    top_groups: int | None = None,
    scale: float | None = None,
    bias: Tensor | None = None,
    expert_scale: Tensor | None = None,
    token_ids: Tensor | None = None,
    table: Tensor | None = None,
    real_tokens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns float32 weights and int32 ids, both [tokens, top_k]."""
    from ._tensors import Launch, matrix_sizes

    tokens, num_experts = matrix_sizes("logits", logits)
    vocabulary = 0 if table is None else matrix_sizes("table", table)[0]
    arguments = RouterArguments(kind=kind, tokens=tokens, top_k=top_k, experts=num_experts)
    arguments.update(vocabulary=vocabulary, unnormalized=not renormalize)
    arguments.update(**_given(groups=groups, top_groups=top_groups, scale=scale))
    launch = Launch("router", arguments, logits.device)
    launch.floats("logits", logits, tokens, num_experts)
    launch.floats("bias", bias, num_experts)
    launch.floats("expert_scale", expert_scale, num_experts)
    launch.ints("token_ids", token_ids, tokens)
    launch.ints("table", table, vocabulary, top_k)
    launch.ints("real_tokens", None if real_tokens is None else real_tokens.flatten(), 1)
    outputs = launch.output("weights", "float32", tokens, top_k), launch.output("ids", "int32", tokens, top_k)
    launch.run()
    return outputs


def experts(
    x: Tensor,
    gate_up: Tensor | Sequence[Tensor],
    down: Tensor | Sequence[Tensor],
    topk_weights: Tensor,
    topk_ids: Tensor,
    *,
    format: str = "bf16",
    activation: str | None = None,
    limit: float | None = None,
    weight_on_input: bool = False,
    drops_routes: bool = False,
    fnuz: bool = False,
) -> Tensor:
    """Returns the layer's output, in bf16 like x. A packed projection is (data, scales, row terms)."""
    from ._tensors import Launch, matrix_sizes

    tokens, hidden = matrix_sizes("x", x)
    top_k = matrix_sizes("topk_ids", topk_ids)[1]
    first, second = (list(m) if isinstance(m, (list, tuple)) else [m] for m in (gate_up, down))
    sizes: Sequence[int] = getattr(first[0], "shape", ()) if first else ()
    if len(sizes) != 3:
        raise UsageError("gate_up must be a tensor of three dimensions, or begin with one")
    num_experts, intermediate = sizes[0], sizes[2 if format == "mxfp4" else 1] // 2
    arguments = ExpertsArguments(format=format, activation=activation, **_given(limit=limit))
    arguments.update(
        tokens=tokens, top_k=top_k, experts=num_experts, hidden=hidden, intermediate=intermediate
    )
    arguments.update(weight_on_input=weight_on_input, drops_routes=drops_routes, fnuz=fnuz)
    launch = Launch("experts", arguments, x.device)
    launch.bfloats("x", x, tokens, hidden)
    launch.floats("weights", topk_weights, tokens, top_k)
    launch.ints("ids", topk_ids, tokens, top_k)
    projections = ("gate_up", first, 2 * intermediate, hidden), ("down", second, hidden, intermediate)
    for name, tensors, rows, depth in projections:
        arrays = arrays_of(format, rows, depth, fnuz)
        if len(tensors) != len(arrays):
            raise UsageError(f"{format} needs ({', '.join(name + array.suffix for array in arrays)})")
        for tensor, array in zip(tensors, arrays):
            launch.weights(name + array.suffix, tensor, (num_experts, *array.shape), array.dtypes)
    y = launch.output("y", "bfloat16", tokens, hidden)
    launch.run()
    return y


def _given(**options: float | None) -> dict[str, float]:
    """libfmoe reads zero as the default, which a Python caller would not mean."""
    for name, value in options.items():
        if value == 0:
            raise UsageError(f"{name} must not be zero")
    return {name: value for name, value in options.items() if value is not None}
