"""Lets a worker run an engine's CUDA build on the processor, with the fault that $PLANT names."""

import gc
import importlib
import os
import sys


class BeforeEngine:
    """Waits for the engine's import, by when a worker or a repro.py has turned Triton's interpreter on."""

    def find_spec(self, name, *_):
        if name in ("vllm", "sglang", "freetoken") and {"fmoe_worker.layer.session", "interpreter"} & set(
            sys.modules
        ):
            sys.meta_path.remove(self)
            # Collections slow the imports down, and these workers are small and short-lived.
            gc.disable()
            importlib.import_module("pretend_gpu").install()
            importlib.import_module(f"pretend_{name}").install()
            importlib.import_module("planted_faults").plant(os.environ.get("PLANT", ""))


sys.meta_path.insert(0, BeforeEngine())
