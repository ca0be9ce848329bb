"""The shared libraries in this process."""

from __future__ import annotations

import ctypes
import os
from typing import Iterator


class _LinkMap(ctypes.Structure):
    """The public start of <link.h>'s link_map, which is what a handle from dlopen points to."""

    _fields_ = (
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


def loaded_libraries() -> Iterator[str]:
    """By the loader's names. /proc/self/maps would miss a link that is later pointed elsewhere."""
    address = ctypes.pythonapi._handle
    while address:
        entry = _LinkMap.from_address(address)
        if b"/" in (entry.name or b""):
            yield os.fsdecode(entry.name)
        address = entry.next
