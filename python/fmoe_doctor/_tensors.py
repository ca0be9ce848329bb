"""One launch's tensors. It imports torch, so it is imported only once a kernel is called."""

from __future__ import annotations

from ctypes import c_size_t, c_void_p
from typing import Any, Sequence

import torch

from ._errors import UnsupportedError, UsageError
from ._native import Arguments, libfmoe
from ._record import attached_device

_ALIGNMENT = 16


def device_handle(where: Any, afresh: bool = False) -> c_void_p:
    device = torch.device(where)
    if device.type == "cpu":
        return attached_device("cpu", 0, afresh)
    if device.type != "cuda":
        raise UnsupportedError(f"there are no kernels for {device}")
    ordinal = torch.cuda.current_device() if device.index is None else device.index
    return attached_device("hip" if torch.version.hip else "cuda", ordinal, afresh)


def matrix_sizes(name: str, tensor: Any) -> tuple[int, int]:
    if not isinstance(tensor, torch.Tensor) or tensor.dim() != 2:
        raise UsageError(f"{name} must be a tensor of two dimensions")
    return tensor.shape[0], tensor.shape[1]


class Launch:
    """Fills in `arguments` with checked tensors, and keeps them until the work is queued."""

    def __init__(self, operation: str, arguments: Arguments, device: torch.device) -> None:
        self._operation = operation
        self._arguments = arguments
        self._device = device
        self._handle = device_handle(device)
        self._kept: list[torch.Tensor] = []
        # This also rejects a bad shape, before anything is allocated for it.
        self._bytes = c_size_t()
        getattr(libfmoe(), f"fmoe_{operation}_workspace")(self._handle, arguments, self._bytes)

    def floats(self, name: str, tensor: torch.Tensor | None, *shape: int) -> None:
        if tensor is not None:
            self._check(name, tensor, shape, ("float32", "bfloat16", "float16"))
            self._take_dense(name, tensor.float())

    def ints(self, name: str, tensor: torch.Tensor | None, *shape: int) -> None:
        if tensor is not None:
            self._check(name, tensor, shape, ("int32", "int64"))
            # Narrowing must not make an invalid id valid.
            self._take_dense(
                name, tensor.clamp(-1, 2**31 - 1).int() if tensor.dtype == torch.int64 else tensor
            )

    def bfloats(self, name: str, tensor: torch.Tensor, *shape: int) -> None:
        self._check(name, tensor, shape, ("bfloat16",))
        self._take_dense(name, tensor)

    def weights(self, name: str, tensor: torch.Tensor, shape: Sequence[int], dtypes: Sequence[str]) -> None:
        """Too large to copy at each call."""
        self._check(name, tensor, shape, dtypes)
        if not tensor.is_contiguous():
            raise UsageError(f"{name} must be contiguous")
        self._take(name, tensor)

    def output(self, name: str, dtype: str, *shape: int) -> torch.Tensor:
        return self._take(name, torch.empty(shape, dtype=getattr(torch, dtype), device=self._device))

    def run(self) -> None:
        workspace = torch.empty(self._bytes.value, dtype=torch.uint8, device=self._device)
        stream = torch.cuda.current_stream(self._device).cuda_stream if self._device.type == "cuda" else None
        launch = getattr(libfmoe(), f"fmoe_{self._operation}")
        launch(self._handle, self._arguments, workspace.data_ptr(), self._bytes, stream)

    def _check(self, name: str, tensor: torch.Tensor, shape: Sequence[int], dtypes: Sequence[str]) -> None:
        if not isinstance(tensor, torch.Tensor):
            raise UsageError(f"{name} must be a tensor")
        if tensor.device != self._device:
            raise UsageError(f"{name} is on {tensor.device}, not on {self._device}")
        if list(tensor.shape) != list(shape):
            raise UsageError(f"{name} must have the shape {list(shape)}, not {list(tensor.shape)}")
        if str(tensor.dtype).rpartition(".")[2] not in dtypes:
            raise UsageError(f"{name} must be {' or '.join(dtypes)}, not {tensor.dtype}")
        if tensor.requires_grad and torch.is_grad_enabled():
            raise UsageError(f"{name} requires a gradient, and these kernels have none; use torch.no_grad()")

    def _take_dense(self, name: str, tensor: torch.Tensor) -> None:
        dense = tensor.contiguous()
        self._take(name, dense.clone() if dense.data_ptr() % _ALIGNMENT else dense)

    def _take(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        self._kept.append(tensor)
        setattr(self._arguments, name, tensor.data_ptr())
        return tensor
