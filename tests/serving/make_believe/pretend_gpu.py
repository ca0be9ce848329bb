"""An H100 that only the engines believe in. What they put on it stays on the processor."""

import contextlib
import sys
import types

import torch

MEMORY = 80 << 30
PROPERTIES = types.SimpleNamespace(
    name="Make-believe",
    major=9,
    minor=0,
    total_memory=MEMORY,
    multi_processor_count=132,
    is_integrated=False,
    shared_memory_per_block_optin=232448,
)


class Stream:
    def __init__(self, *_, **__):
        pass

    wait_stream = wait_event = record_event = record = wait = synchronize = __init__


class OnTheProcessor(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, _, arguments=(), options=None):
        options = dict(options or {})
        if str(options.get("device")).startswith("cuda"):
            options["device"] = "cpu"
        if function is torch.Tensor.to and arguments[1:] and str(arguments[1])[:4] == "cuda":
            arguments = (arguments[0], "cpu", *arguments[2:])
        # The processor has no product of bf16 into fp32.
        if function is torch.mm and options.pop("out_dtype", None):
            arguments = [matrix.float() for matrix in arguments]
        return function(*arguments, **options)


def _asked_by_an_engine():
    return sys._getframe(1).f_globals["__name__"].startswith(("vllm.", "sglang.", "freetoken."))


def _register_for_the_processor():
    register = torch.library.Library.impl

    def impl(self, name, function, dispatch_key="", **options):
        return register(self, name, function, "CPU" if dispatch_key == "CUDA" else dispatch_key, **options)

    torch.library.Library.impl = impl


def install():
    # It looks at torch.cuda as it is imported.
    import torch._dynamo

    torch._dynamo.config.disable = True
    answers = {
        "get_device_capability": (PROPERTIES.major, PROPERTIES.minor),
        "get_device_name": PROPERTIES.name,
        "get_device_properties": PROPERTIES,
        "mem_get_info": (MEMORY, MEMORY),
        "device_count": 1,
        "is_current_stream_capturing": False,
        "current_stream": Stream(),
        "stream": contextlib.nullcontext(),
        **dict.fromkeys(
            ("current_device", "current_device_index", "set_device", "empty_cache", "synchronize"), 0
        ),
        **dict.fromkeys(("max_memory_allocated", "memory_allocated", "memory_reserved"), 0),
    }
    for module in (torch.cuda, torch.accelerator):
        for name in answers.keys() & vars(module).keys():
            setattr(module, name, lambda *_, answer=answers[name], **__: answer)
    torch.cuda.is_available = _asked_by_an_engine
    torch.cuda.Stream = torch.cuda.Event = Stream
    torch.Tensor.is_cuda, torch.Tensor.cuda = True, torch.Tensor.cpu
    _register_for_the_processor()
    OnTheProcessor().__enter__()
