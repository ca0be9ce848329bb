"""What SGLang's server would make of the user's arguments, for our one-layer checkpoint."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
from typing import Any, Iterator

import torch
from sglang.srt.server_args import ServerArgs

from ...layer.block import Built, Refused, Undrivable
from ...runtime.protocol import Header
from .arguments import parser

NEEDS_PEERS = "needs real peers"
NOT_CHECKED = "is not checked"
# Each option that one device cannot show, the values that leave it off, and why.
UNDRIVEN: dict[str, tuple[tuple[object, ...], str]] = {
    "enable_dp_attention": ((), NEEDS_PEERS),
    "attn_dp_size": ((1,), NEEDS_PEERS),
    "attn_cp_size": ((1,), NEEDS_PEERS),
    "moe_dp_size": ((1,), NEEDS_PEERS),
    "dwdp_size": ((1,), NEEDS_PEERS),
    "moe_a2a_backend": (("none",), NEEDS_PEERS),
    "elastic_ep_backend": (("none",), NEEDS_PEERS),
    "enable_eplb": ((), NEEDS_PEERS),
    "enable_symm_mem": ((), NEEDS_PEERS),
    "ep_num_redundant_experts": ((), NOT_CHECKED),
    "init_expert_location": (("trivial",), NOT_CHECKED),
    "enable_two_batch_overlap": ((), NOT_CHECKED),
    "enable_waterfill": ((), NOT_CHECKED),
    "enable_nvidia_megakernel": ((), NOT_CHECKED),
    "enable_amd_monokernel": ((), NOT_CHECKED),
    "enable_torch_compile": ((), NOT_CHECKED),
    "cuda_graph_tc_compiler": (("eager",), NOT_CHECKED),
    "enable_lora": ((), NOT_CHECKED),
    "lora_paths": ((), NOT_CHECKED),
    "cpu_offload_gb": ((), NOT_CHECKED),
    "offload_group_size": ((-1,), NOT_CHECKED),
    "kt_weight_path": ((), NOT_CHECKED),
    "enable_paged_experts": ((), NOT_CHECKED),
    "torchao_config": ((), NOT_CHECKED),
    "modelopt_quant": ((), NOT_CHECKED),
    "forward_hooks": ((), NOT_CHECKED),
    "model_impl": (("auto", "sglang"), NOT_CHECKED),
    "load_format": (("auto", "safetensors", "pt", "fastsafetensors", "runai_streamer"), NOT_CHECKED),
    "device": (("cuda",), NOT_CHECKED),
    "json_model_override_args": (("{}",), "may change the layer; edit a copy of config.json instead"),
}
# The command's reader takes these out when they are spelt in full, and SGLang's parser takes any prefix.
READ_BEFORE = ("tp_size", "config", "revision", "decrypted_config_file")
# SGLang's own cap, unless --max-running-requests sets another.
MOST_RUNNING_REQUESTS = 4096
# kMostLayerTokens of spec/served.hpp.
MOST_TOKENS = 1 << 18


def _own_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith("SGLANG_")}


_VARIABLES_AT_START = _own_variables()


@contextlib.contextmanager
def refusing_backend(request: Header) -> Iterator[None]:
    """SGLang turns a back end down with any of these, as it resolves its options or constructs the layer."""
    try:
        yield
    except (ValueError, AssertionError, NotImplementedError) as error:
        if not request["backend"]:
            raise
        raise Refused(str(error) or "it asserts that this format has another back end") from error


def _require_driven(options: Any) -> None:
    for name, (off, why) in UNDRIVEN.items():
        value = getattr(options, name, None)
        if value and value not in off:
            shown = f" {value}" if isinstance(value, str) and value.isidentifier() else ""
            raise Undrivable(f"--{name.replace('_', '-')}{shown} {why}")


def _parse(request: Header, built: Built) -> Any:
    reader = parser()
    built.backends = [
        name for name in reader._option_string_actions["--moe-runner-backend"].choices or () if name != "auto"
    ]
    # Triton needs no other package, so it is the likeliest way round a failure.
    built.backends.sort(key=lambda name: name != "triton")
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            options = reader.parse_args([*request["arguments"], "--model-path", request["folder"]])
        except SystemExit:
            raise Refused(complaint.getvalue().rpartition("error: ")[2]) from None
    for name in READ_BEFORE:
        if getattr(options, name, None) != reader.get_default(name):
            raise Undrivable(f"--{name.replace('_', '-')} is abbreviated; spell it in full")
    _require_driven(options)
    return options


def resolve_options(request: Header, built: Built) -> tuple[Any, Any]:
    """The server's arguments, and their values once it has applied its defaults for this model and GPU."""
    # Resolving sets variables, and those for the last back end must not reach this one.
    for name in _own_variables():
        del os.environ[name]
    os.environ.update(_VARIABLES_AT_START)
    options = _parse(request, built)
    options.tp_size = request["tp"]
    if request["ep"]:
        options.ep_size = request["tp"]
    if request["tp"] % options.ep_size:
        raise Undrivable(f"--ep-size {options.ep_size} does not divide {request['tp']} ranks")
    # The model's own code, if it has any, is not in our checkpoint, and neither is a tokenizer.
    options.trust_remote_code, options.skip_tokenizer_init = False, True
    with refusing_backend(request):
        arguments = ServerArgs.from_cli_args(options)
        # Before 1.0, construction resolves them.
        if hasattr(arguments, "resolve_once"):
            arguments.resolve_once()
    resolved = importlib.import_module("sglang.srt.arg_groups.overrides").resolved_view(arguments)
    _require_driven(resolved)
    return arguments, resolved


def require_same_arithmetic(model_config: Any, request: Header, device: torch.device) -> None:
    # Its model runner falls back to fp16 before Ampere.
    is_old_gpu = device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)
    dtype = torch.float16 if is_old_gpu else model_config.dtype
    if dtype != getattr(torch, request["dtype"]):
        raise Undrivable(f"it would run in {dtype}, and the checkpoint is in {request['dtype']}")
    if model_config.quantization and not request["quantized"]:
        raise Undrivable(f"it would quantise the weights to {model_config.quantization} as it loads them")


def graph_sizes(resolved: Any, phase: str) -> list[int]:
    """In tokens. A speculating server verifies several for each request."""
    graphs = getattr(resolved.cuda_graph_config, phase)
    width = (resolved.speculative_num_draft_tokens or 1) if phase == "decode" else 1
    return [] if graphs.backend == "disabled" else [size * width for size in graphs.bs]


def read_sizes(resolved: Any, model_config: Any, request: Header, built: Built) -> None:
    built.capture_sizes = sorted({*graph_sizes(resolved, "decode"), *graph_sizes(resolved, "prefill")})
    prefill = resolved.chunked_prefill_size
    if prefill <= 0:
        prefill = max(resolved.max_prefill_tokens, model_config.context_len)
    # The chunk does not limit a batch of decoding requests.
    requests = resolved.max_running_requests or MOST_RUNNING_REQUESTS
    built.max_tokens = max(prefill, requests * (resolved.speculative_num_draft_tokens or 1))
    if built.max_tokens > MOST_TOKENS and not request["max_tokens"]:
        raise Undrivable(f"its batches can have {built.max_tokens} tokens; give --max-tokens")
