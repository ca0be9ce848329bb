"""Moves the tensors of several calls to a device before the first, and back after the last.

Beside other workers, each wait for a GPU costs a time slice. So does each change between its copy engine and
its kernels, even with no wait.
"""

from __future__ import annotations

import contextlib
import ctypes
from typing import Sequence

import torch

ROOM_BYTES = 16 << 20
ALIGNMENT = 256


class Staging:
    """The pinned memory that those copies pass through."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._memory = torch.empty(0, dtype=torch.uint8)
        self._taken = 0
        # A host that refuses to pin only waits more often.
        with contextlib.suppress(RuntimeError):
            self._memory = torch.empty(ROOM_BYTES, dtype=torch.uint8, pin_memory=device.type != "cpu")

    def take(self, size: int) -> torch.Tensor | None:
        """None once there is no room, until `clear`."""
        start = self._taken
        if start + size > self._memory.numel():
            return None
        self._taken += size + -size % ALIGNMENT
        return self._memory[start : start + size]

    def upload(self, contents: Sequence[bytearray]) -> list[torch.Tensor | None]:
        """Queues one copy of them all. None for each that is empty or finds no room."""
        first = self._taken
        places: list[slice | None] = []
        for content in contents:
            start = self._taken - first
            staged = self.take(len(content)) if content else None
            places.append(None if staged is None else slice(start, start + len(content)))
            if staged is not None:
                staged.copy_(torch.frombuffer(content, dtype=torch.uint8))
        on_device = self._memory[first : self._taken].to(self.device, non_blocking=True)
        return [None if place is None else on_device[place] for place in places]

    def clear(self) -> None:
        self._taken = 0


class Download:
    """Flat tensors of bytes, in one copy from each device.

    Those on the device of `staging` are set aside in the order of its stream, so later calls may overwrite
    them. The others are read only by `contents`, which must wait until the device has finished.
    """

    def __init__(self, parts: Sequence[torch.Tensor], staging: Staging | None) -> None:
        self._parts, self._staging = parts, staging
        self._indices: dict[torch.device, list[int]] = {}
        for index, part in enumerate(parts):
            if part.numel():
                self._indices.setdefault(part.device, []).append(index)
        self._set_aside: dict[torch.device, torch.Tensor] = {}
        if staging and staging.device in self._indices:
            self._set_aside[staging.device] = self._joined(staging.device)

    def queue(self) -> None:
        """Starts the copy of what was set aside, if there is room for it."""
        for device, whole in self._set_aside.items():
            if self._staging and (staged := self._staging.take(whole.numel())) is not None:
                self._set_aside[device] = staged.copy_(whole, non_blocking=True)

    def _joined(self, device: torch.device) -> torch.Tensor:
        return torch.cat([self._parts[index] for index in self._indices[device]])

    def contents(self) -> list[bytearray]:
        contents = [bytearray() for _ in self._parts]
        for device, indices in self._indices.items():
            on_host = (self._set_aside[device] if device in self._set_aside else self._joined(device)).cpu()
            whole = memoryview((ctypes.c_ubyte * on_host.numel()).from_address(on_host.data_ptr()))
            start = 0
            for index in indices:
                end = start + self._parts[index].numel()
                contents[index], start = bytearray(whole[start:end]), end
        return contents
