"""The part of ggml's C interface that its experts need."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from fmoe_worker.layer.block import Refused

F32, I32 = 0, 26
TYPES = {"bf16": 30, "q4_0": 2, "mxfp4": 39, "nvfp4": 40}
MOST_NODES = 2048


class InitParameters(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_size_t), ("memory", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


class TensorStart(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("buffer", ctypes.c_void_p))


def _argument(value: Any) -> Any:
    """Pointers, sizes and enumerations all travel in whole registers."""
    if isinstance(value, int):
        return ctypes.c_int64(value)
    return ctypes.c_float(value) if isinstance(value, float) else value


class Ggml:
    def __init__(self, folder: str) -> None:
        self._library = ctypes.CDLL(os.path.join(folder, "libggml.so"), ctypes.RTLD_GLOBAL)
        self("backend_load_all_from_path", os.fsencode(folder))

    def __call__(self, name: str, *arguments: object, returns: Any = ctypes.c_void_p) -> Any:
        function = self._library[f"ggml_{name}"]
        function.restype = returns
        return function(*map(_argument, arguments))

    def dequantize(self, type_name: str, blocks: int, values: int, count: int) -> None:
        self._library[f"dequantize_row_{type_name}"](*map(_argument, (blocks, values, count)))

    def require_type(self, type_name: str) -> int:
        """An older ggml would abort on the number of a type that it lacks."""
        if type_name != "bf16" and not hasattr(self._library, f"dequantize_row_{type_name}"):
            raise Refused(f"this ggml has no {type_name}")
        return TYPES[type_name]

    def extension(self, device: int, name: str, *arguments: int) -> Any:
        """Calls a function of the device's own back end. None if that lacks it."""
        address = self("backend_reg_get_proc_address", self("backend_dev_backend_reg", device), name.encode())
        return ctypes.CFUNCTYPE(ctypes.c_void_p)(address)(*map(_argument, arguments)) if address else None

    def new_context(self) -> int:
        size = MOST_NODES * self("tensor_overhead") + self("graph_overhead")
        return int(self("init", InitParameters(size, None, True)))

    def new_tensor(self, context: int, element_type: int, *shape: int) -> int:
        """The innermost extent comes first."""
        return int(
            self("new_tensor", context, element_type, len(shape), (ctypes.c_int64 * len(shape))(*shape))
        )
