"""The performance page's peers, on small layers: real engines under Triton's interpreter, and ggml."""

import os
import sys

import pytest
from test_layers import HERE, INSTALLED, outside_ci, unpacked

sys.path.insert(0, str(HERE.parents[1] / "benchmarks"))

from performance.checkpoints import Checkpoints
from performance.pool import Job, Pool
from performance.processes import Processes, Python
from performance.shapes import Layer

SIZES = (2,)


def measure(folder, engine, jobs, left_out=(), **variables):
    python = Python(
        sys.executable, {**os.environ, "HOME": str(folder), "CUDA_VISIBLE_DEVICES": "", **variables}
    )
    with Processes(folder) as processes:
        pool = Pool(engine, python, jobs, "cpu", left_out, processes, Checkpoints(folder, processes))
        for prepare in list(pool.preparations(1)):
            prepare()
        pool.stop_preparing()
        list(pool.take_turns())
    return {f"{one['op']}/{one['backend']}": one for one in pool.outcomes()}


def timed_sizes(outcome):
    assert "rows" in outcome, outcome
    return tuple(row["shape"]["T"] for row in outcome["rows"] if row.get("microseconds", 0) > 0)


def serving(release):
    folders = (HERE / "make_believe", unpacked(release), INSTALLED / "python")
    return {"PYTHONPATH": os.pathsep.join(map(str, folders)), "TRITON_INTERPRET": "1"}


@outside_ci
@pytest.mark.parametrize("release", ["vllm-0.36.0", "sglang-0.5.17"])
def test_a_servers_own_choice_is_timed_and_the_others_have_reasons(tmp_path, release):
    jobs = [Job("layers", "experts_bf16", Layer("bf16", 4, 2, 128, 128, sizes=SIZES, calls=2))]
    # All but its own choice and AITER, which it must turn down here.
    left_out = ["*.[!ad]*", "*.deep_gemm"]
    outcomes = measure(tmp_path, release.partition("-")[0], jobs, left_out, **serving(release))
    assert timed_sizes(outcomes.pop("experts_bf16/triton")) == SIZES
    assert outcomes.pop("experts_bf16/aiter")["refused"]
    assert {one["reason"] for one in outcomes.values()} == {"it was left out of this run"}


@outside_ci
def test_ggml_is_timed_on_the_cpu(tmp_path):
    library = HERE.parents[1] / "build-llama-cpp/llama.cpp-6441/lib"
    if not library.exists():
        pytest.skip("scripts/llama-cpp installs it")
    layers = [Layer("q4_0", 4, 2, 128, 128, "gelu_tanh"), Layer("nvfp4", 4, 2, 128, 128)]
    jobs = [Job("ggml", f"cpu_experts_{layer.format}", layer, "cpu", str(library)) for layer in layers]
    outcomes = measure(tmp_path, "ggml", jobs)
    assert timed_sizes(outcomes["cpu_experts_q4_0/cpu"]) == (1,)
    assert outcomes["cpu_experts_nvfp4/cpu"]["reason"] == "this ggml has no nvfp4"


def test_a_waiting_peer_frees_repeated_experts_and_gets_the_same_values_back():
    import torch
    from peers.packed_away import LEAST_BYTES, PackedAway

    one = torch.randn(256, LEAST_BYTES // 4 // 256 // 7 + 1)
    repeated, differing = (one.repeat(7, 1, 1) for _ in range(2))
    differing[6, -1, -1] += 1
    transposed = repeated.transpose(1, 2)
    packed_away = PackedAway(7, torch.device("cpu"))
    assert [tensor.untyped_storage().nbytes() for tensor in (repeated, differing)] == [0, 7 * one.nbytes]
    packed_away.unpack()
    assert torch.equal(transposed, one.T.expand(7, -1, -1))


def test_a_peer_that_loses_one_route_of_eight_is_refused():
    import torch
    from peers.expert import WrongOutput, draw_expert

    expert = draw_expert(Layer("bf16", 8, 8, 128, 128))
    gate, up, down = (matrix.stored["weight"] for matrix in expert[:3])
    x = torch.randn(3, 128).bfloat16()
    y = (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T
    expert.verify(x, y)
    for wrong in (y * 7 / 8, y * torch.nan):
        with pytest.raises(WrongOutput):
            expert.verify(x, wrong)
