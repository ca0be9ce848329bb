"""Triton plug-ins on the cpu back end, under the real Triton's interpreter."""

import sys

CPU = ("--backend", "cpu", "--python", sys.executable)
# What the interpreter gets wrong by itself: products, arithmetic, sums and rounding in bf16, and autotuning.
IN_BF16 = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({}, num_warps=warps) for warps in (2, 4)], key=[])
@triton.jit
def layer(x, w1, w2, weights, ids, routes, N: tl.constexpr):
    route, n = tl.program_id(0), tl.arange(0, N)
    expert, tile = tl.load(ids + route), n[:, None] + n[None, :] * N
    rows = tl.load(x + route // 2 * N + n[None, :] + 0 * n[:, None])
    gate = tl.dot(rows, tl.load(w1 + expert * 2 * N * N + tile))
    up = tl.dot(rows, tl.load(w1 + (expert * 2 + 1) * N * N + tile))
    y = tl.dot((gate * tl.sigmoid(gate) * up).to(tl.bfloat16), tl.load(w2 + expert * N * N + tile))
    y = y.to(tl.bfloat16) * tl.load(weights + route).to(tl.bfloat16)
    tl.store(routes + route * N + n, tl.sum(y * 0.0625, 0))

def experts_bf16(x, w1, w2, weights, ids):
    routes = x.new_empty(*ids.shape, 16)
    layer[(ids.numel(),)](x, w1, w2, weights, ids, routes, N=16)
    return routes.float().sum(1).bfloat16()
"""


def case(name, parameters):
    return f"--case=experts_bf16/plugin.{name}/replay/{parameters},act=silu,ids=uniform"


def test_the_example_passes_and_fails_without_a_mask(doctor):
    example = doctor.root / "examples/triton_plugin.py"
    (doctor.home / "unmasked.py").write_text(example.read_text().replace("sums, row < rows", "sums"))
    shapes = ("E=4,T=3,k=2,H=136,I=24", "E=4,T=0,k=2,H=32,I=16")
    report = doctor.report(
        *CPU,
        *("--plugin", example, "--plugin", "unmasked.py"),
        *(case("triton_plugin", shape) for shape in shapes),
        case("unmasked", shapes[0]),
        expect=1,
    )
    assert [one["status"] for one in report["cases"] if one["impl"] == "plugin.triton_plugin"] == ["pass"] * 2
    assert "wrote past the end" in report["failures"][0]["detail"]


def test_a_right_bf16_kernel_passes_even_from_a_file_called_triton(doctor):
    (doctor.home / "triton.py").write_text(IN_BF16)
    report = doctor.report(*CPU, "--plugin", "triton.py", case("triton", "E=4,T=8,k=2,H=16,I=16"))
    assert [one["status"] for one in report["cases"]] == ["pass"]
