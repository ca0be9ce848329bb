# mypy: ignore-errors
"""Two kernels that differ only in where their mask comes from."""

import triton
import triton.language as tl


@triton.jit
def mark_used_bins(ids, marks):
    bins = tl.arange(0, 32)
    tl.store(marks + bins, bins, mask=tl.histogram(tl.load(ids + tl.arange(0, 256)), 32) > 0)


@triton.jit
def mark_positive(ids, marks):
    bins = tl.arange(0, 32)
    tl.store(marks + bins, bins, mask=tl.load(ids + bins) > 0)
