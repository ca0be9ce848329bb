"""The layer check on real releases of the engines, whose Triton kernels run under its interpreter."""

import json
import os
import pathlib
import subprocess
import sys
import zipfile

import pytest
from reproducers import Reproducer

HERE = pathlib.Path(__file__).resolve().parent
INSTALLED = HERE.parents[1] / "build-serving"
RELEASES = ("sglang-0.5.17", "sglang-1.0.1", "vllm-0.26.0", "vllm-0.36.0")
PINNED_BY = {"freetoken-0.1.2": ["flashlib-0.3.0"], "freetoken-0.2.1": ["flashlib-0.4.0"]}
outside_ci = pytest.mark.skipif(not os.environ.get("FMOE_EVERY_LAYER"), reason="FMOE_EVERY_LAYER=1 runs it")

SMALL = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "hidden_act": "silu",
    "norm_topk_prob": True,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "vocab_size": 256,
    "max_position_embeddings": 256,
    "torch_dtype": "bfloat16",
}
QWEN = {
    **SMALL,
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "head_dim": 64,
    "num_experts": 4,
    "num_experts_per_tok": 2,
}
DEEPSEEK = {
    **SMALL,
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "q_lora_rank": 128,
    "first_k_dense_replace": 1,
    "moe_layer_freq": 1,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "n_group": 2,
    "topk_group": 1,
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
    "routed_scaling_factor": 2.5,
}
FP8 = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
    "modules_to_not_convert": ["model.layers.0.mlp.gate", "model.layers.1.mlp.gate"],
}
NVFP4 = {
    "quant_method": "modelopt",
    "quant_algo": "NVFP4",
    "group_size": 16,
    "ignore": ["*self_attn*", "*shared_experts*", "model.layers.0.*", "lm_head"],
}
QUICK = ("--level", "quick", "--max-tokens", 3)
SERVE = {
    "freetoken": ("ft", "serve", "--model", "model"),
    "sglang": ("sglang", "serve", "model"),
    "vllm": ("vllm", "serve", "model"),
}
TWO_RANKS = {"sglang": ("--tp", 2), "vllm": ("-tp", 2)}
EXPERT_RANKS = {"sglang": ("--tp", 2, "--ep", 2), "vllm": ("-tp", 2, "-ep")}


def unpacked(release):
    """The release's wheel from pip's index, without its compiled code."""
    folder = INSTALLED / release
    if not folder.exists():
        partial = INSTALLED / f"{release}.partial"
        download = ("download", "-q", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:")
        subprocess.run(
            [sys.executable, "-m", "pip", *download, "-d", partial, release.replace("-", "==")], check=True
        )
        (wheel,) = partial.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(partial, [name for name in archive.namelist() if not name.endswith(".so")])
        wheel.unlink()
        partial.rename(folder)
    return folder


class Server:
    """The doctor's subcommands for one release's server of one model."""

    def __init__(self, doctor, release, config, arguments=None):
        self.doctor = doctor
        self.engine = release.partition("-")[0]
        self.command = (*SERVE[self.engine], *(arguments or {}).get(self.engine, ()))
        (doctor.home / "model").mkdir()
        (doctor.home / "model/config.json").write_text(json.dumps(config))
        packages = map(unpacked, [release, *PINNED_BY.get(release, ())])
        folders = (HERE / "make_believe", *packages, INSTALLED / "python")
        doctor.variables.update(
            PYTHONPATH=os.pathsep.join(map(str, folders)), TRITON_INTERPRET="1", OMP_NUM_THREADS="1"
        )

    def words(self, subcommand, options, more):
        return (
            subcommand,
            "--backend",
            "cpu",
            "--python",
            sys.executable,
            *options,
            "--",
            *self.command,
            *more,
        )

    def __call__(self, subcommand, *options, more=(), **variables):
        return self.doctor(*self.words(subcommand, options, more), **variables)

    def check(self, *options, more=(), **variables):
        report = json.loads(self("check", "--json", "-", *options, more=more, **variables).stdout)
        self.doctor.validate(report)
        return report


def statuses(report):
    return {result["backend"]: result["status"] for result in report["served"] if not result["eager"]}


def failures(report, backend):
    return [
        case["id"].partition(",")[2]
        for case in report["cases"]
        if case["status"] not in ("pass", "skip") and case["impl"].endswith(f".{backend}")
    ]


@pytest.mark.parametrize("release", RELEASES)
def test_a_healthy_block_passes_as_two_ranks_and_is_recorded(doctor, release):
    server = Server(doctor, release, DEEPSEEK, TWO_RANKS)
    report = server.check(*QUICK)
    assert (report["verdict"], report["scope"]) == ("safe", "cpu-only")
    (served,) = report["served"]
    assert (served["backend"], served["passed"], served["tp"]) == ("triton", 4, 2)
    assert served["version"] == release.partition("-")[2]

    program = doctor.home / server.engine
    program.write_text(f"#!{sys.executable}\nprint('started')\n")
    program.chmod(0o755)
    server.command = (program, *server.command[1:])
    assert server("run", "--max-tokens", 3, more=("--port", 80)).stdout == "started\n"
    server("env", "--max-tokens", 3)
    server("run", "--max-tokens", 3, more=EXPERT_RANKS[server.engine], expect=3)
    assert "only up to 3 tokens" in server("status", expect=3).stdout


@pytest.mark.parametrize("release", RELEASES)
def test_one_wrong_row_of_a_tuned_table_is_caught_on_ranks_of_whole_experts(doctor, release):
    server = Server(doctor, release, QWEN, EXPERT_RANKS)
    tile = {"BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1}
    table = {size: {**tile, "BLOCK_SIZE_M": 32 if size == 77 else 16} for size in (76, 77, 78)}
    tables = doctor.home / "configs/triton_3_6_0"
    tables.mkdir(parents=True)
    (tables / "E=2,N=128,device_name=Make-believe.json").write_text(json.dumps(table))
    folders = {"SGLANG_MOE_CONFIG_DIR": doctor.home, "VLLM_TUNED_CONFIG_FOLDER": tables}
    report = server.check("--max-tokens", 80, "--only", "*T=7[67],*", expect=1, PLANT="tuned row", **folders)
    # One token's routes are wrong, and they need not reach both ranks.
    assert {failure.partition("ep=yes,")[2] for failure in failures(report, "triton")} == {
        "T=77,rows=uniform"
    }
    assert any(case["status"] == "pass" and ",T=76," in case["id"] for case in report["cases"])
    # Both engines take this name and then run bf16 on Triton, or do not list it.
    assert statuses(report).get("marlin", "unavailable") == "unavailable"
    assert len(statuses(report)) > 3
    assert "pass" not in statuses(report).values()


@pytest.mark.parametrize("release", ["sglang-1.0.1", "vllm-0.36.0"])
def test_without_the_interpreter_the_processor_vouches_for_nothing(doctor, release):
    server = Server(doctor, release, QWEN)
    del doctor.variables["TRITON_INTERPRET"]
    assert "its kernels need a GPU" in server("check", expect=3).stdout


@pytest.mark.parametrize(("release", "code"), [("sglang-0.5.16", 1), ("sglang-0.5.17", 0)])
def test_a_routed_scale_that_the_router_and_marlin_both_apply_is_caught(doctor, release, code):
    """sgl-project/sglang#29931. Nothing is planted."""
    report = Server(doctor, release, {**DEEPSEEK, "quantization_config": NVFP4}).check(*QUICK, expect=code)
    assert statuses(report)["marlin"] == ("fail" if code else "pass")


@pytest.mark.parametrize(
    ("option", "words"),
    [
        pytest.param(
            ("--moe-a2a-backend", "deepep"), "--moe-a2a-backend deepep needs real peers", id="peers"
        ),
        pytest.param(("--tensor-par", 2), "--tp-size is abbreviated", id="abbreviated", marks=outside_ci),
        pytest.param(
            ("--quantization", "fp8"), "would quantise the weights", id="quantised", marks=outside_ci
        ),
        pytest.param(
            ("--moe-runner-backend", "marlin"), "on triton all the same", id="ignored", marks=outside_ci
        ),
    ],
)
def test_what_sglang_cannot_be_driven_in_is_unverified(doctor, option, words):
    assert words in Server(doctor, "sglang-1.0.1", QWEN)("check", *QUICK, more=option, expect=3).stdout


@outside_ci
def test_sglang_mixes_ranks_of_both_kinds(doctor):
    server = Server(doctor, "sglang-0.5.17", QWEN, {"sglang": ("--tp", 4, "--ep", 2)})
    assert statuses(server.check(*QUICK)) == {"triton": "pass"}


@outside_ci
@pytest.mark.parametrize("release", RELEASES)
def test_a_wrong_shard_is_caught(doctor, release):
    report = Server(doctor, release, QWEN, TWO_RANKS).check(*QUICK, expect=1, PLANT="shard")
    (failure,) = failures(report, "triton")
    assert failure.endswith("rows=pool")


@outside_ci
@pytest.mark.parametrize("release", RELEASES)
def test_fp8_by_block_passes(doctor, release):
    # With only one or two blocks in a row, SGLang takes compiled short cuts.
    config = {**QWEN, "hidden_size": 384, "moe_intermediate_size": 384, "quantization_config": FP8}
    report = Server(doctor, release, config).check(*QUICK)
    assert [(served["backend"], served["inputs"]) for served in report["served"]] == [("triton", "fp8")]


@outside_ci
@pytest.mark.parametrize("release", RELEASES)
def test_a_wrong_shard_becomes_a_script_that_loads_every_rank(doctor, release):
    server = Server(doctor, release, QWEN, TWO_RANKS)
    found = Reproducer(doctor, server.words("check", QUICK, ()), PLANT="shard")
    assert "WRONG" in found.run(1, PLANT="shard")
    found.run(0)


@pytest.mark.parametrize("release", ["freetoken-0.2.1"])
def test_offloaded_experts_pass_in_prefill_and_in_decoding(doctor, release):
    report = Server(doctor, release, QWEN).check(*QUICK, more=("--cuda-graph-max-bs", 0))
    (served,) = report["served"]
    assert (served["backend"], served["eager"], served["status"]) == ("offload", True, "pass")
    assert {case["id"].endswith("decoding=yes") for case in report["cases"]} == {False, True}


@outside_ci
@pytest.mark.parametrize(
    ("release", "fault", "option"),
    [
        ("freetoken-0.1.2", "", "--moe-backend"),
        ("freetoken-0.2.1", "another layer's expert", "--moe-strategy"),
    ],
)
def test_resident_experts_are_the_way_round_a_fault_in_offloaded_decoding(doctor, release, fault, option):
    """Nothing is planted in 0.1.2, which cannot take more routes in a step than there are experts."""
    report = Server(doctor, release, QWEN).check(*QUICK, PLANT=fault)
    assert (report["verdict"], statuses(report)["offload"]) == ("degraded", "fail")
    assert all(failure.endswith("decoding=yes") for failure in failures(report, "offload"))
    assert [one["arguments"] for one in report["served"] if one["status"] == "pass"] == [[option, "fused"]]
    assert ("freetoken-more-routes-than-experts" in str(report["findings"])) == (not fault)


@pytest.mark.parametrize("release", ["freetoken-0.2.1"])
def test_a_model_that_the_engine_has_no_class_for_is_unavailable(doctor, release):
    (served,) = Server(doctor, release, DEEPSEEK).check(*QUICK, expect=3)["served"]
    assert (served["status"], "not supported" in served["reason"]) == ("unavailable", True)
