"""fmoe.h, for ctypes."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_float, c_int, c_int32, c_size_t, c_uint8, c_void_p
from typing import Any

from ._errors import Error, NoRecordError, NotSelectedError, UnsupportedError, UsageError
from ._files import library


class AbsentRecordError(NoRecordError):
    """There is no record at all, as against one that no longer holds."""


_ERRORS = {
    1: AbsentRecordError,
    2: NoRecordError,
    3: NoRecordError,
    4: NotSelectedError,
    5: UnsupportedError,
    6: UsageError,
}


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [("size", c_size_t)] + [(name, kind) for kind, names in groups for name in names.split()]


class Arguments(ctypes.Structure):
    def __init__(self, **values: Any) -> None:
        super().__init__(ctypes.sizeof(self))
        self.update(**values)

    def update(self, **values: Any) -> None:
        for name, value in values.items():
            setattr(self, name, os.fsencode(value) if isinstance(value, str) else value)
            # ctypes wraps around in silence.
            if isinstance(value, int) and (getattr(self, name) or 0) != value:
                raise UsageError(f"{name} is out of range: {value}")


class LoadOptions(Arguments):
    _fields_ = _fields((c_char_p, "backend python"))


class AlignArguments(Arguments):
    _fields_ = _fields(
        (c_int32, "tokens top_k experts block"), (c_void_p, "ids sorted_ids expert_ids num_post_pad")
    )


class RouterArguments(Arguments):
    _fields_ = _fields(
        (c_char_p, "kind"),
        (c_int32, "tokens top_k experts groups top_groups vocabulary unnormalized"),
        (c_float, "scale"),
        (c_void_p, "logits bias expert_scale token_ids table real_tokens weights ids"),
    )


class ExpertsArguments(Arguments):
    _fields_ = _fields(
        (c_char_p, "format activation"),
        (c_int32, "tokens top_k experts hidden intermediate"),
        (c_float, "limit"),
        (c_uint8, "weight_on_input drops_routes fnuz"),
        (c_uint8 * 5, "reserved"),
        (c_void_p, "x weights ids gate_up gate_up_scales gate_up_row_terms"),
        (c_void_p, "down down_scales down_row_terms y"),
    )


@functools.lru_cache(maxsize=None)
def libfmoe() -> ctypes.CDLL:
    """The library. Its functions that return a status raise on failure."""
    lib = ctypes.CDLL(str(library()))

    def raise_on_failure(status: Any, *_: Any) -> Any:
        if status != 0:
            raise _ERRORS.get(status, Error)(lib.fmoe_last_error().decode(errors="replace"))

    def declare(name: str, result: Any, *arguments: Any) -> None:
        function = getattr(lib, f"fmoe_{name}")
        function.restype, function.argtypes = result, arguments
        if result is c_int:
            function.errcheck = raise_on_failure

    declare("last_error", c_char_p)
    declare("load", c_int, POINTER(LoadOptions), POINTER(c_void_p))
    declare("unload", None, c_void_p)
    declare("report", c_char_p, c_void_p)
    declare("attach", c_int, c_void_p, c_int, POINTER(c_void_p))
    declare("align_capacity", c_int, POINTER(AlignArguments), POINTER(c_size_t))
    for name, kind in (("align", AlignArguments), ("router", RouterArguments), ("experts", ExpertsArguments)):
        declare(f"{name}_workspace", c_int, c_void_p, POINTER(kind), POINTER(c_size_t))
        declare(name, c_int, c_void_p, POINTER(kind), c_void_p, c_size_t, c_void_p)
    return lib
