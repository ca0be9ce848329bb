"""The arrays of one projection in each weight format, as docs/formats.md gives them."""

from __future__ import annotations

from typing import NamedTuple


class Array(NamedTuple):
    suffix: str  # Of its field in fmoe_experts_args.
    shape: tuple[int, ...]  # For one expert.
    dtypes: tuple[str, ...]


def arrays_of(format: str, rows: int, depth: int, fnuz: bool) -> list[Array]:
    fp4 = ("uint8", "float4_e2m1fn_x2")
    e8m0 = ("uint8", "float8_e8m0fnu")
    e4m3 = ("uint8", "float8_e4m3fnuz" if fnuz else "float8_e4m3fn")
    bf16 = ("bfloat16",)
    layouts: dict[str, list[tuple[tuple[int, ...], tuple[str, ...]]]] = {
        "bf16": [((rows, depth), bf16)],
        "mxfp4": [((depth // 2, rows), fp4), ((depth // 32, rows), e8m0), ((rows,), bf16)],
        "ds_fp4": [((rows, depth // 2), fp4), ((rows, depth // 32), e8m0)],
        "q4_0": [((rows, depth // 32 * 18), ("uint8",))],
        "nvfp4": [((rows, depth // 2), fp4), ((rows, depth // 16), e4m3), ((rows,), ("float16",))],
        "fp8_block": [((rows, depth), e4m3), ((rows // 128, depth // 128), bf16)],
    }
    return [Array(suffix, *array) for suffix, array in zip(("", "_scales", "_row_terms"), layouts[format])]
