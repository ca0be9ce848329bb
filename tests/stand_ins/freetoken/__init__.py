"""Stands in for FreeToken on CPU tensors: its module names and signatures, over our own plain arithmetic.

$STAND_IN is a comma-separated list of the behaviours to turn on.
"""

import os
import threading

import torch

# Debian's torch has no FP8 types.
torch.float8_e4m3fn = getattr(torch, "float8_e4m3fn", torch.uint8)

BEHAVIOURS = set(os.environ.get("STAND_IN", "").split(","))

if "broken-import" in BEHAVIOURS:
    raise ImportError("libcudart.so.13: cannot open shared object file")

if "STAND_IN_IMPORTS" in os.environ:
    with open(os.environ["STAND_IN_IMPORTS"], "a") as imports:
        imports.write("x")

if "starts-a-thread" in BEHAVIOURS:
    threading.Thread(target=threading.Event().wait, daemon=True).start()

if "breaks-in-a-fork" in BEHAVIOURS:
    os.register_at_fork(after_in_child=lambda: delattr(torch, "set_num_threads"))

if "dies-on-release" in BEHAVIOURS:
    # The first call makes room for a benchmark's weights, and the second lets them go.
    _calls = iter((lambda: None, os.abort))
    torch.cuda.empty_cache = lambda: next(_calls)()
