"""Runs Triton kernels on CPU tensors, through Triton's own interpreter.

As released, that interpreter fails right kernels. It keeps bf16 as 16-bit integers, adds and multiplies those
bit patterns, and truncates where a GPU rounds to nearest. So bf16 is widened for each operation here.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from typing import Any, Callable

import torch

ARITHMETIC = ("binary_op", "unary_op", "create_fma", "create_clampf", "create_dot")


@functools.lru_cache(maxsize=None)
def enable() -> None:
    """Call it before anything imports Triton."""
    os.environ["TRITON_INTERPRET"] = "1"
    if importlib.util.find_spec("triton") is None:
        return
    interpreter = importlib.import_module("triton.runtime.interpreter")
    _repair_bf16(interpreter)
    _repair_loop_bounds(interpreter)
    _skip_dependent_launch()
    # There is no GPU to time the configurations on, so the first one runs.
    importlib.import_module("triton.runtime.autotuner").Autotuner._bench = lambda *_, **__: [0.0] * 3


def _repair_bf16(interpreter: Any) -> None:
    numpy, language = interpreter.np, interpreter.tl
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle

    def is_bf16(value: object) -> bool:
        return isinstance(value, handle) and value.dtype.scalar == language.bfloat16

    def widened(value: Any) -> Any:
        if not is_bf16(value):
            return value
        return handle((value.data.astype(numpy.uint32) << 16).view(numpy.float32), language.float32)

    def rounded(data: Any) -> Any:
        bits = torch.from_numpy(numpy.array(data, numpy.float32)).bfloat16().view(torch.int16)
        return handle(bits.numpy().view(numpy.uint16), language.bfloat16)

    def in_fp32(operation: Callable[..., Any]) -> Callable[..., Any]:
        def operate(self: object, *operands: Any) -> Any:
            result = operation(self, *map(widened, operands))
            # A product has the type of its accumulator, and a comparison is no number.
            typed = operands[2] if operation.__name__ == "create_dot" else operands[0]
            return rounded(result.data) if is_bf16(typed) and result.data.dtype.kind == "f" else result

        return operate

    cast = builder.cast_impl

    def cast_impl(self: object, source: Any, target: Any) -> Any:
        source = widened(source)
        return rounded(source.data) if target.scalar == language.bfloat16 else cast(self, source, target)

    def on_fp32(reduction: Callable[..., Any]) -> Callable[..., Any]:
        def reduce(self: object, tensor: Any, *rest: object, **options: object) -> Any:
            if not is_bf16(tensor.handle):
                return reduction(self, tensor, *rest, **options)
            result = reduction(self, tensor.to(language.float32), *rest, **options)
            narrowed = [
                one.to(language.bfloat16) if one.dtype.is_floating() else one
                for one in (result if isinstance(result, tuple) else [result])
            ]
            return tuple(narrowed) if isinstance(result, tuple) else narrowed[0]

        return reduce

    interpreter.ReduceOps.sum = on_fp32(interpreter.ReduceOps.sum)
    interpreter.ReduceOps.min_max = on_fp32(interpreter.ReduceOps.min_max)
    builder.cast_impl = cast_impl
    builder.get_bf16 = lambda self, value: rounded([value])
    for name in ARITHMETIC:
        setattr(builder, name, in_fp32(getattr(builder, name)))


def _repair_loop_bounds(interpreter: Any) -> None:
    """It takes int() of an array of one element, which NumPy refuses from 2.4."""
    patch = interpreter._patch_lang_tensor

    def patch_tensor(tensor: Any, *rest: object) -> None:
        patch(tensor, *rest)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = patch_tensor


def _skip_dependent_launch() -> None:
    """These let one kernel overlap the next. They are inline PTX, and here kernels run in turn."""
    cuda = getattr(importlib.import_module("triton.language.extra"), "cuda", None)
    for name in ("gdc_wait", "gdc_launch_dependents"):
        if hasattr(cuda, name):
            setattr(cuda, name, lambda: None)
