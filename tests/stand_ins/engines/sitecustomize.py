"""Gives torch a _grouped_mm, or takes it away."""

import torch
from stand_in import BEHAVIOURS, GroupedProduct, forbid


def grouped_mm(rows, matrices, offs):
    if "declines" in BEHAVIOURS:
        raise RuntimeError(
            "torch._grouped_mm is only supported on CUDA devices with compute capability = 9.0"
        )
    if "no-kernel-image" in BEHAVIOURS:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    forbid(offs.dtype != torch.int32 or any(size % 8 for size in matrices.shape[1:]))
    ends = offs.tolist()
    return GroupedProduct.apply(rows, matrices, [end - start for start, end in zip([0, *ends], ends)])


torch._grouped_mm = grouped_mm
if "old" in BEHAVIOURS:
    del torch._grouped_mm
if "cpu-only" in BEHAVIOURS:
    torch.backends.cuda.is_built = lambda: False
