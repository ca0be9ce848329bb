"""Finds the executable and the library that were installed with this package."""

from __future__ import annotations

import os
from pathlib import Path

from ._errors import Error

# Links are not followed: a build folder links to the source.
_PACKAGE = Path(os.path.abspath(__file__)).parent


def _find(*patterns: str) -> Path:
    # A wheel's own folder, `pip install --target`, and the prefix above lib/python*/*-packages.
    prefixes = [_PACKAGE, _PACKAGE.parent, *list(_PACKAGE.parents)[3:4]]
    for prefix in prefixes:
        for pattern in patterns:
            for path in prefix.glob(pattern):
                return path
    raise Error(f"there is no {patterns[0]} under {', '.join(map(str, prefixes))}; install fmoe-doctor again")


def executable() -> Path:
    return _find("bin/fmoe-doctor")


def library() -> Path:
    return _find("lib/libfmoe.so.1", "lib64/libfmoe.so.1", "lib/*-linux-gnu/libfmoe.so.1")


def cmake_prefix_path() -> str:
    """The value of CMAKE_PREFIX_PATH under which find_package(fmoe) finds this installation."""
    return str(library().parent / "cmake")
