"""Loads the record, and keeps each device's kernels."""

from __future__ import annotations

import contextlib
import os
import sys
from ctypes import c_void_p
from typing import Iterator

from ._native import AbsentRecordError, LoadOptions, libfmoe

# Never detached, not even when replaced: a captured graph may still hold the kernels.
_devices: dict[tuple[str, int], c_void_p] = {}
forget_devices = _devices.clear
os.register_at_fork(after_in_child=forget_devices)


@contextlib.contextmanager
def loaded_record(backend: str | None) -> Iterator[c_void_p]:
    """This interpreter's record. If it has none, the last check's: our kernels do not depend on Python."""
    record = c_void_p()
    try:
        libfmoe().fmoe_load(LoadOptions(backend=backend, python=sys.executable), record)
    except AbsentRecordError as absent:
        try:
            libfmoe().fmoe_load(LoadOptions(backend=backend), record)
        except AbsentRecordError:
            raise absent from None
    try:
        yield record
    finally:
        libfmoe().fmoe_unload(record)


def attached_device(backend: str, ordinal: int, afresh: bool = False) -> c_void_p:
    if afresh:
        _devices.pop((backend, ordinal), None)
    device = _devices.get((backend, ordinal))
    if device is None:
        device = c_void_p()
        with loaded_record(backend) as record:
            libfmoe().fmoe_attach(record, ordinal, device)
        _devices[backend, ordinal] = device
    return device
