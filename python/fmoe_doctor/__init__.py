"""Check a host's MoE stack, read the saved selection, and run the selected kernels on torch tensors."""

from __future__ import annotations

from ._errors import Error, NoRecordError, NotSelectedError, UnsupportedError, UsageError
from ._files import cmake_prefix_path
from ._kernels import attach, experts, moe_align, router
from ._verdicts import Report, Selection, check, selection

__all__ = [
    "Error",
    "NoRecordError",
    "NotSelectedError",
    "Report",
    "Selection",
    "UnsupportedError",
    "UsageError",
    "attach",
    "check",
    "cmake_prefix_path",
    "experts",
    "moe_align",
    "router",
    "selection",
]
