"""Tells an error that kept a kernel from running from one that the kernel made.

harness/obstacles.cpp knows the words of host limits, which native workers meet too.
"""

from __future__ import annotations

import re
import subprocess
from typing import Iterator

from .protocol import describe

# How Triton, torch's extensions, FlashInfer and TVM's FFI say that they could not build.
FAILED_BUILD = re.compile(
    r"ninja (is required|build failed|exited)|error (building|compiling objects for) extension"
    r"|(find|found|no working|no) (a )?(C(\+\+)? compiler|nvcc|hipcc|ninja|ptxas|CUDA installation)"
    r"|(nvcc|hipcc|ninja|gcc|g\+\+|c\+\+|cc)'?:? (command )?not found|(CUDA|ROCM)_HOME|nvcc fatal"
    r"|libcuda\.so cannot|could not create or locate cache dir",
    re.IGNORECASE,
)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_obstacle(error: BaseException) -> bool:
    # A kernel makes no system call, starts no program and imports nothing.
    if isinstance(error, (subprocess.CalledProcessError, ImportError)):
        return True
    if isinstance(error, OSError) and error.errno is not None:
        return True
    # Triton and torch report a compiler's failure in a new error, while they handle the old.
    return isinstance(error.__context__, subprocess.CalledProcessError) or bool(
        FAILED_BUILD.search(str(error))
    )


def failed_build(error: BaseException) -> str:
    """The cause, when a build or an import at first use is what failed. Otherwise empty."""
    cause = next(filter(_is_obstacle, _chain(error)), None)
    return "" if cause is None else f"it could not be built or loaded here: {describe(cause)}"
