"""Each adapter loads and makes its calls against the names and signatures of real releases."""

import collections
import importlib
import sys
from unittest import mock

import pytest
from releases import EVERY_RELEASE, Release, every, numbers
from signatures import Signatures

# What each adapter must call.
CALLED = {
    "vllm": {"moe_align_block_size", "fused_topk", "fused_grouped_topk", "fused_experts"},
    "sglang": {
        "moe_align_block_size",
        "fused_topk",
        "fused_experts",
        "MoeRunnerConfig",
        "StandardTopKOutput",
    },
    "sgl_kernel": {"moe_align_block_size", "topk_softmax"},
    "transformer_engine": {"__init__", "forward"},
}
# The first release that has the path.
ARRIVALS = {"router/sglang.sigmoid": (0, 5, 6), "router/sgl_kernel.sigmoid": (0, 3, 18)}
# The adapter and the releases of each project, from the oldest that it is meant for.
PROJECTS = {
    "vllm": ("vllm", ["0.11.0", "0.26.0", "0.35.0", "0.36.0"]),
    "sglang": ("sglang", ["0.5.3", "0.5.12", "1.0.1"]),
    "sgl-kernel": ("sgl_kernel", ["0.3.13", "0.3.21"]),
    "sglang-kernel": ("sgl_kernel", ["0.4.0", "0.4.10"]),
    "transformer-engine-cu12": ("transformer_engine", ["1.9.0", "2.14.0", "2.21.0"]),
}
RELEASES = [
    (project, version)
    for project, (_, versions) in PROJECTS.items()
    for version in (every(project, numbers(versions[0])) if EVERY_RELEASE else versions)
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
    tensors = collections.defaultdict(
        tensor, {"splits": tensor(), **({"bias": tensor()} if has_bias else {})}
    )
    bound = path.bind(function, {**SHAPE, "activation": activation}, tensors)
    for part in getattr(bound, "parts", [bound]):
        part()


@pytest.mark.parametrize(("project", "version"), RELEASES)
def test_an_adapter_fits_a_release(torch, monkeypatch, project, version):
    package, _ = PROJECTS[project]
    engine = Signatures(Release(project, version), package)
    monkeypatch.setattr(sys, "meta_path", [engine, *sys.meta_path])
    adapter = importlib.import_module(f"fmoe_worker.engines.{package}.adapter")
    absent = []
    for name, path in adapter.PATHS.items():
        try:
            function = path.load()
        except sys.modules["fmoe_worker.runtime.adapter"].Absent:
            absent.append(name)
            continue
        for activation in ("silu", "gelu", "gpt_oss_swiglu"):
            call(path, function, name.endswith(("sigmoid", "grouped")), activation)
    assert absent == [name for name in adapter.PATHS if numbers(version) < ARRIVALS.get(name, ())]
    assert CALLED[package] <= engine.called
    assert ("topk_sigmoid" in engine.called) == (package == "sgl_kernel" and not absent)
