"""The configuration that `vllm serve` would make of the user's arguments, for our one-layer checkpoint."""

from __future__ import annotations

import contextlib
import importlib
import io
from typing import Any

import torch
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

from ...layer.block import Built, Refused, Undrivable
from ...runtime.protocol import Header


def _parse(arguments: list[str]) -> Any:
    """Options of the web server, which vLLM's engine does not know, are left over."""
    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            return AsyncEngineArgs.from_cli_args(parser.parse_known_args(arguments)[0])
        except SystemExit:
            raise Refused(complaint.getvalue().rpartition("error: ")[2].strip()[:300]) from None


def _require_simulable(options: Any) -> None:
    """These change the layer in ways that one device, or the checkpoint's configuration, cannot show."""
    abbreviated = options.tensor_parallel_size > 1 or options.enable_expert_parallel
    unchecked = {
        "an option of the layout is abbreviated; spell it in full": abbreviated,
        "data parallelism needs real peers": options.data_parallel_size > 1,
        "load balancing between experts needs real peers": options.enable_eplb,
        "LoRA adapters on the experts are not checked": options.enable_lora,
        "--hf-overrides may change the layer; edit a copy of config.json instead": options.hf_overrides,
        "offloaded weights are not checked": options.cpu_offload_gb > 0,
    }
    for why, applies in unchecked.items():
        if applies:
            raise Undrivable(why)


def _require_same_arithmetic(config: Any, request: Header) -> None:
    model = config.model_config
    if model.dtype != getattr(torch, request["dtype"]):
        raise Undrivable(f"it would run in {model.dtype}, and the checkpoint is in {request['dtype']}")
    if model.quantization and not request["quantized"]:
        raise Undrivable(f"it would quantise the weights to {model.quantization} as it loads them")
    if model.dtype == torch.float16 and request["routed_scale"] != 1:
        raise Undrivable("in fp16 it moves the routed scale out of the block")


def engine_config(request: Header, device: torch.device, built: Built) -> Any:
    options = _parse([*request["arguments"], "--model", request["folder"]])
    _require_simulable(options)
    options.skip_tokenizer_init = True
    # The model's own code, if it has any, is not in our checkpoint, and its attention is never called.
    options.trust_remote_code, options.max_model_len = False, None
    options.max_num_batched_tokens = request["max_tokens"] or None
    try:
        config = options.create_engine_config(UsageContext.OPENAI_API_SERVER)
    except ValueError as error:
        if request["backend"] and request["backend"] in str(error):
            raise Refused(error) from error
        raise
    _require_same_arithmetic(config, request)
    config.device_config.device = device
    config.parallel_config.tensor_parallel_size = request["tp"]
    config.parallel_config.enable_expert_parallel = request["ep"]

    compilation = config.compilation_config
    # What vLLM's worker does before it loads a model, in the releases that have these.
    if hasattr(config.kernel_config, "ir_op_priority"):
        config.kernel_config.ir_op_priority.set_default()
        importlib.import_module("vllm.ir").set_default_torch_wrap(compilation.ir_enable_torch_wrap)
    built.max_tokens = config.scheduler_config.max_num_batched_tokens
    built.capture_sizes = (
        list(compilation.cudagraph_capture_sizes or ()) if compilation.cudagraph_mode.value else []
    )
    built.compiles = bool(compilation.mode)
    return config
