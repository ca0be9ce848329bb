"""--plugin FILE.py on the cpu back end, with plain torch. tests/stack has Triton."""

import sys

import pytest

PLUGIN = """
import os, torch
from fmoe_worker.runtime.session import Session
from neighbour import layer

def faulted(session):
    raise RuntimeError("an illegal memory access")

def experts_bf16(x, w1, w2, weights, ids, seen=set()):
    if len(x) == 8:
        # A wrong answer, and then a fault that every later wait reports, as on a GPU.
        if seen:
            Session._synchronize = faulted
        seen.add(8)
        return torch.zeros_like(x)
    if len(x) == 2:
        raise NotImplementedError("not two")
    y = torch.zeros_like(x)
    y += layer(x, w1, w2, weights, ids)
    if len(x) == 3:
        y.as_strided((y.numel() + 1,), (1,))[-1] = 0
    if len(x) == 4:
        y[-1] = 0
    if len(x) == 5:
        raise RuntimeError("Ninja is required to load C++ extensions")
    if len(x) == 6:
        os.kill(os.getpid(), 9)
    if len(x) == 7:
        os.abort()
    return y

def moe_align(ids, block, experts):
    flat, bins = ids.flatten(), experts + 1
    size = len(flat) * block if len(flat) < bins else len(flat) + bins * (block - 1)
    routes, owners, end = ids.new_full((size,), len(flat)), ids.new_zeros(-(-size // block)), 0
    for expert in sorted(set(flat.tolist()) & set(range(bins))):
        mine = (flat == expert).nonzero().flatten()
        routes[end : end + len(mine)] = mine
        start, end = end, end - len(mine) // -block * block
        owners[start // block : end // block] = expert
    return routes, owners, ids.new_tensor([end])
"""
NEIGHBOUR = """
import torch

def layer(x, w1, w2, weights, ids):
    gate, up = (w1[ids.long()].float() * x.float()[:, None, None]).sum(-1).chunk(2, -1)
    routes = (w2[ids.long()].float() * (torch.nn.functional.silu(gate) * up)[:, :, None]).sum(-1)
    return (routes * weights[..., None]).sum(1).bfloat16()
"""
CPU = ("--backend", "cpu", "--python", sys.executable)


def check(doctor, tokens, expect, *more):
    folder = doctor.home / "my kernels"
    folder.mkdir()
    # As an editor on Windows saves it.
    (folder / "mine.py").write_bytes(b"\xef\xbb\xbf" + PLUGIN.replace("\n", "\r\n").encode())
    (folder / "neighbour.py").write_text(NEIGHBOUR)
    cases = [
        f"--case=experts_bf16/plugin.mine/replay/E=4,T={one},k=2,H=32,I=16,act=silu,ids=uniform"
        for one in tokens
    ]
    report = doctor.report(*CPU, "--plugin", folder / "mine.py", *cases, *more, expect=expect)
    return report, [f"{case['status']}: {case['detail']}" for case in report["cases"]]


def test_right_functions_pass_with_their_liberty_shown(doctor):
    align = "--case=moe_align/plugin.mine/replay/E=8,T=9,k=2,B=4,ids=invalid"
    report, results = check(doctor, [1], 0, align)
    assert results == ["pass: "] * 2
    assert report["liberties"]["experts_bf16/plugin.mine"] == ["route_factors"]


def test_faults_are_failures(doctor):
    report, (declined, overrun, wrong, crash) = check(doctor, [2, 3, 4, 7], 1)
    assert declined == "skip: the plug-in declined this call: not two"
    assert overrun.startswith("fail: call 1: wrote past the end")
    assert wrong.startswith("fail: call 1: y[3]")
    assert crash.startswith("crash: the worker died of signal 6")
    assert f"--python {sys.executable} --plugin" in report["failures"][0]["reproduce"]


def test_a_fault_in_a_retry_is_not_charged_to_the_next_case(doctor):
    _, (wrong, right) = check(doctor, [8, 9], 1)
    assert wrong.startswith("fail: call 1: y[0]")
    assert right == "pass: "


def test_a_failed_build_and_the_oom_killer_are_unverified(doctor):
    _, (right, unbuilt, killed) = check(doctor, [1, 5, 6], 3)
    assert right == "pass: "
    assert unbuilt.startswith("skip: it could not be built or loaded here: RuntimeError: Ninja is required")
    assert killed.startswith("skip: killed from outside")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import torch\n1 / 0", "ZeroDivisionError: division by zero (mine.py:2)"),
        ("def experts(): pass", "defines neither moe_align(ids, block, experts) nor experts_bf16(x, w1,"),
    ],
)
def test_a_file_that_will_not_do_is_a_usage_error(doctor, source, cause):
    (doctor.home / "mine.py").write_text(source)
    assert cause in doctor(*CPU, "--plugin", "mine.py", expect=2).stderr


def test_a_plugin_needs_python_and_torch(doctor):
    (doctor.home / "mine.py").write_text(PLUGIN)
    (doctor.home / "torch.py").write_text("raise ImportError('gone')")
    run = ("--plugin", "mine.py")
    assert "cannot import torch (gone)" in doctor(*CPU, *run, expect=2, PYTHONPATH=doctor.home).stderr
    assert "name one with --python" in doctor("--backend=cpu", "--python=none", *run, expect=2).stderr
