"""How a repro.py starts, and how it ends with 1 for the fault and 2 for a host that cannot show it."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import sys
from typing import Callable

import torch

from .settings import DEVICE, GRAPHS, INTERPRETED, NEVER_RAISES, SECONDS, VARIABLES

HERE = os.path.dirname(os.path.abspath(__file__))


def start(is_right: Callable[[], bool]) -> None:
    if VARIABLES:
        os.environ.update(VARIABLES)
    if DEVICE != "cpu" and not torch.cuda.is_available():
        print("Cannot run: it needs a GPU.")
        sys.exit(2)
    if GRAPHS:
        # The default stream cannot be captured.
        torch.cuda.set_stream(torch.cuda.Stream(DEVICE))
    if INTERPRETED:
        importlib.import_module("interpreter").enable()
    try:
        right = is_right()
    except Exception as error:
        if not NEVER_RAISES and not isinstance(error, (ImportError, SyntaxError, OSError)):
            raise
        print("Cannot run:", repr(error))
        sys.exit(2)
    print("RIGHT: the fault does not show." if right else "WRONG: the fault is there.")
    sys.exit(0 if right else 1)


def start_in_child(is_right: Callable[[], bool]) -> None:
    """The fault kills or hangs the process that meets it."""
    child = multiprocessing.get_context("fork").Process(target=start, args=[is_right])
    child.start()
    child.join(SECONDS)
    if child.exitcode in (0, 1, 2):
        sys.exit(child.exitcode)
    print("CRASHED:", f"exit code {child.exitcode}" if child.exitcode else f"no answer in {SECONDS:g} s")
    child.kill()
    sys.exit(1)
