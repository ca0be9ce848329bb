"""FreeToken without pinned memory or a compiler for its own CUDA sources. Its CPU executor needs a GPU."""

import small_operators
import torch
from import_hooks import after_import, hollow, replace


def copy_rows(target, target_rows, source, source_rows, count=None, **_):
    moved = slice(None if count is None else int(count))
    target[target_rows[moved].long()] = source[source_rows[moved].long()]


def silu_and_mul(gate_up, out=None):
    return small_operators.silu_and_mul(gate_up, out)


def install():
    hollow("tvm_ffi", "zmq", "msgpack", "fastapi", "starlette", "uvicorn", "prompt_toolkit", "openai")
    hollow("partial_json_parser")
    torch.cuda.is_initialized = lambda: True
    torch.cuda.set_stream = lambda _: None
    replace("freetoken.kernel.pinned", host_register=lambda *_: None)
    replace("freetoken.kernel.fast_index_copy", fast_index_copy_jit=copy_rows)
    # Its Triton kernel has inline PTX.
    replace("freetoken.kernel.triton.activation", silu_and_mul=silu_and_mul)

    @after_import("freetoken.moe.offload_cache")
    def _(cache):
        cache._FUSED_COPY = False
