"""Runs the module that the first argument names, with the bytecode that the doctor's workers keep.

Where Python keeps none, a floor would otherwise compile all that it imports, which flatters the check.
"""

from __future__ import annotations

import gc
import os
import runpy
import sys

from fmoe_worker.runtime import bytecode

caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
cache = os.environ.get("FMOE_CACHE_DIR") or os.path.join(caches, "fmoe-doctor")
bytecode.keep_in(os.path.join(cache, "bytecode"))
# Workers import without collecting garbage too. And a collection that freed GPU memory would end a capture.
gc.disable()
runpy.run_module(f"{__package__}.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
