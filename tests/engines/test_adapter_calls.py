"""Each adapter loads and makes its calls against the names and signatures of real releases."""

import collections
import importlib
import sys
from unittest import mock

import pytest
from releases import Release
from signatures import Signatures

VLLM = {"moe_align_block_size", "fused_topk", "fused_grouped_topk", "fused_experts"}
SGLANG = {"moe_align_block_size", "fused_topk", "fused_experts", "MoeRunnerConfig", "StandardTopKOutput"}
SGL_KERNEL = {"moe_align_block_size", "topk_softmax", "topk_sigmoid"}
# The adapter, the release, what must be called, and the paths that this release does not have.
RELEASES = [
    ("vllm", "vllm", "0.11.0", VLLM, []),
    ("vllm", "vllm", "0.26.0", VLLM, []),
    ("vllm", "vllm", "0.35.0", VLLM, []),
    ("sglang", "sglang", "0.5.3", SGLANG, ["router/sglang.sigmoid"]),
    ("sglang", "sglang", "0.5.12", SGLANG, []),
    ("sglang", "sglang", "1.0.1", SGLANG, []),
    ("sgl_kernel", "sgl-kernel", "0.3.13", SGL_KERNEL - {"topk_sigmoid"}, ["router/sgl_kernel.sigmoid"]),
    ("sgl_kernel", "sgl-kernel", "0.3.21", SGL_KERNEL, []),
    ("sgl_kernel", "sglang-kernel", "0.4.10", SGL_KERNEL, []),
    *(
        ("transformer_engine", "transformer-engine-cu12", version, {"__init__", "forward"}, [])
        for version in ("1.9.0", "2.14.0", "2.21.0")
    ),
]
SHAPE = {
    **dict.fromkeys(("experts", "tokens", "block", "hidden", "intermediate"), 16),
    **dict.fromkeys(("top_k", "groups", "top_groups"), 2),
    **dict.fromkeys(("valid_ids", "renormalize", "weight_on_input", "host_splits"), True),
    "scale": 1.0,
    "alpha": 1.702,
    "limit": 7,
    "padded": "none",
}


def tensor():
    return mock.MagicMock(shape=(16, 16, 16), **{"numel.return_value": 32})


@pytest.fixture
def torch():
    """Only the calls are of interest. Every module imported meanwhile is forgotten afterwards."""
    stand_in = mock.MagicMock(**{"version.hip": None, "autograd.grad.return_value": [tensor()]})
    with mock.patch.dict(sys.modules, torch=stand_in):
        yield stand_in


def call(path, function, has_bias, activation):
    tensors = collections.defaultdict(tensor, {"splits": tensor(), **({"bias": tensor()} if has_bias else {})})
    bound = path.bind(function, {**SHAPE, "activation": activation}, tensors)
    for part in getattr(bound, "parts", [bound]):
        part()


@pytest.mark.parametrize(
    ("package", "project", "version", "called", "absent"), RELEASES, ids=[f"{one[1]}-{one[2]}" for one in RELEASES]
)
def test_an_adapter_fits_a_release(torch, monkeypatch, package, project, version, called, absent):
    engine = Signatures(Release(project, version), package)
    monkeypatch.setattr(sys, "meta_path", [engine, *sys.meta_path])
    adapter = importlib.import_module(f"fmoe_worker.{package}")
    found_absent = []
    for name, path in adapter.PATHS.items():
        try:
            function = path.load()
        except sys.modules["fmoe_worker.adapter"].Absent:
            found_absent.append(name)
            continue
        for activation in ("silu", "gelu", "gpt_oss_swiglu"):
            call(path, function, name.endswith(("sigmoid", "grouped")), activation)
    assert found_absent == absent
    assert called <= engine.called
