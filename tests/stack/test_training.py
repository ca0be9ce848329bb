"""`--workload train`, on real releases of transformers and Megatron-Core, and with planted faults."""

import json
import os
import pathlib
import subprocess
import sys

import pytest
from test_layer import DEEPSEEK, GPT_OSS, UNUSUAL_BLOCKS, statuses

HERE = pathlib.Path(__file__).resolve().parent
RELEASES = HERE.parents[1] / "build-stack/releases"
# The stack's own huggingface_hub is too new for these releases of transformers.
OLDER_HUB = ("huggingface_hub==1.33.0", "httpx==0.28.1", "httpcore==1.0.9")
outside_ci = pytest.mark.skipif(not os.environ.get("FMOE_EVERY_LAYER"), reason="FMOE_EVERY_LAYER=1 runs it")

TINY = {"hidden_size": 128, "num_hidden_layers": 2, "num_experts_per_tok": 2, "torch_dtype": "bfloat16"}
QWEN = {
    **TINY,
    "model_type": "qwen3_moe",
    "moe_intermediate_size": 64,
    "num_experts": 8,
    "norm_topk_prob": True,
    "output_router_logits": True,
}
LOCAL = {"num_local_experts": 8, "intermediate_size": 64}
ROUTED = {"n_routed_experts": 8, "moe_intermediate_size": 64, "first_k_dense_replace": 1}
GATED_SHARED = {"num_experts": 8, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 96}
FAMILIES = {
    **{block["model_type"]: {**block, "num_experts_per_tok": 4} for block in UNUSUAL_BLOCKS.values()},
    "deepseek_v2": {**ROUTED, "n_shared_experts": 2},
    "ernie4_5_moe": {"moe_num_experts": 8, "moe_k": 2, "moe_intermediate_size": 64},
    "glm4_moe": {**ROUTED, "routed_scaling_factor": 1.8},
    "gpt_oss": {**LOCAL, "torch_dtype": "float16"},
    "granitemoe": LOCAL,
    "llama4_text": {**LOCAL, "num_experts_per_tok": 1},
    "minimax_m2": LOCAL,
    "mixtral": LOCAL,
    "olmoe": {"num_experts": 8, "intermediate_size": 64},
    "phimoe": LOCAL,
    "qwen2_moe": GATED_SHARED,
    "qwen3_next": GATED_SHARED,
}
SMALL_DEEPSEEK = {**DEEPSEEK, "hidden_size": 128, "moe_intermediate_size": 64}
# What some failure of each planted back end must say.
FAULTS = {
    "weights_scaled": "down projections is 1.02",
    "input_scaled": "the gradient of its input",
    "routes_scaled": "the gradient of the route weights",
    "routes_detached": "the gradient of the route weights",
    "expert_missed": "expert 13's down projection, its norm is 0",
    "empty_expert_stale": "no token has reached it",
    "empty_expert_unwritten": "it holds NaN",
    "last_row_unsummed": "down projection",
    "dy_overwritten": "its backward pass overwrites dy",
    "input_overwritten": "its backward pass overwrites its input",
    "routes_kept_on_module": "with a second forward pass before the backward pass, the gradient",
    "dy_through_fp16": "with a tiny dy, the gradient",
    "dy_clamped": "with a large dy, the gradient",
    "dy_strides_ignored": "with a strided dy, the gradient",
    "dy_read_to_its_storages_end": "with an expanded dy, the gradient",
    "frozen_input_detached": "with its weights frozen, the gradient of its input",
}


def installed(requirement):
    """A folder with that release alone. Megatron-Core's wheels ask for Python 3.12."""
    folder = RELEASES / requirement.replace("==", "-")
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}.partial")
        pip = (sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--upgrade")
        alone = ("--no-deps", "--no-compile", "--only-binary=:all:", "--python-version", "3.12")
        subprocess.run(
            [*pip, *alone, "--ignore-requires-python", "--target", partial, requirement], check=True
        )
        partial.rename(folder)
    return folder


def transformers(release):
    return [installed(one) for one in (f"transformers=={release}", *OLDER_HUB)]


def megatron():
    return [HERE / "grouped_on_cpu", installed("megatron-core==0.21.0")]


def training(doctor, config, folders=(), engine="transformers", tokens=17):
    """The options that `check`, `status`, `env` and `run` share."""
    (doctor.home / "config.json").write_text(json.dumps(config))
    doctor.variables.update(PYTHONPATH=os.pathsep.join(map(str, folders)), OMP_NUM_THREADS="1")
    host = ("--backend", "cpu", "--python", sys.executable, "--model", "config.json")
    return (*host, *(("--engine", engine) if engine else ()), "--max-tokens", tokens, "--workload", "train")


def quick(doctor, *arguments, **options):
    return doctor.report(*arguments, "--level", "quick", **options)


def notes(report):
    return {finding["id"] for finding in report["findings"]}


def test_right_back_ends_pass_and_each_planted_gradient_is_caught(doctor):
    chosen = training(doctor, SMALL_DEEPSEEK, [HERE / "planted_gradients"], tokens=33)
    report = quick(doctor, *chosen, "--moe-backend", "all")
    assert statuses(report) == {
        **dict.fromkeys(("auto", "eager", "grouped_mm", "batched_mm", "recomputed"), "pass"),
        **dict.fromkeys(FAULTS, "fail"),
        **dict.fromkeys(("deepgemm", "sonicmoe"), "unavailable"),
    }
    assert all(",dy=" in case["id"] for case in report["failures"]), "every output is right"
    for fault, words in FAULTS.items():
        assert any(words in case["detail"] for case in report["failures"] if case["impl"].endswith(fault)), (
            fault
        )
    assert not any(name.startswith("transformers") for name in notes(report))
    assert not any("expert parallelism" in result["reason"] for result in report["served"])


def test_5_16_1_lets_unwritten_rows_into_its_gradients(doctor):
    chosen = training(doctor, QWEN, transformers("5.16.1"))
    report = quick(doctor, *chosen)
    assert (report["verdict"], statuses(report)) == ("degraded", {"grouped_mm": "fail", "eager": "pass"})
    assert all(",ranks=" in case["id"] for case in report["failures"])
    assert "transformers-remote-rows-nan" in notes(report)
    assert "transformers.eager with routes of another rank" in [one["what"] for one in report["not_checked"]]

    screen = doctor("status", *chosen).stdout
    assert "grouped_mm failed only under expert parallelism; to train without that, --accept" in screen
    assert "Start it with:  experts_implementation=eager" in screen
    assert "experts_implementation=eager" in doctor("env", *chosen).stdout
    start = ("--", "echo", "started")
    refusal = doctor("run", *chosen, *start, expect=1).stderr
    assert "experts_implementation=eager" in refusal and "--moe-backend eager" in refusal
    assert doctor("run", *chosen, "--moe-backend", "eager", *start).stdout == "started\n"
    doctor("status", *chosen, "--tp", 2, "--ep", expect=3)

    failure = report["failures"][0]
    (doctor.home / "report.json").write_text(json.dumps(report))
    assert failure["reproduce"] in doctor("reproduce", "report.json", "--out", "bug", expect=2).stderr
    assert not (doctor.home / "bug").exists()


def test_5_17_0_has_grouped_mm_right_and_batched_mm_wrong(doctor):
    report = quick(doctor, *training(doctor, QWEN, transformers("5.17.0"), tokens=9), "--moe-backend", "all")
    found = statuses(report)
    assert (report["verdict"], found["grouped_mm"], found["batched_mm"]) == ("safe", "pass", "fail")
    steps = [case for case in report["cases"] if "grouped_mm/" in case["id"] and ",ranks=" in case["id"]]
    assert {case["status"] for case in steps} == {"pass"}
    assert {name for name in notes(report) if "transformers" in name} == {"transformers-remote-routes-learn"}


def test_real_ranks_of_a_model_with_biases_pass(doctor):
    report = quick(doctor, *training(doctor, GPT_OSS), "--tp", 2, "--ep")
    steps = [case for case in report["cases"] if ",dy=" in case["id"]]
    assert {(case["id"].endswith(",ranks=2"), case["status"]) for case in steps} == {(True, "pass")}


def test_megatrons_grouped_experts_fail_only_where_an_empty_one_is_unwritten(doctor):
    report = quick(doctor, *training(doctor, SMALL_DEEPSEEK, megatron(), "megatron"), PLANT=1)
    assert statuses(report) == {"te_grouped": "fail", "legacy_grouped": "unavailable", "sequential": "pass"}
    assert any("it holds NaN" in case["detail"] for case in report["failures"])
    with_no_empty_expert = [case for case in report["cases"] if "rows=pool,dy=" in case["id"]]
    assert [case["status"] for case in with_no_empty_expert] == ["pass", "pass"]


@outside_ci
@pytest.mark.parametrize("config", [SMALL_DEEPSEEK, GPT_OSS, QWEN], ids=lambda config: config["model_type"])
def test_megatrons_grouped_experts_pass(doctor, config):
    report = quick(doctor, *training(doctor, config, megatron(), "megatron"))
    assert statuses(report) == {"te_grouped": "pass"}


@outside_ci
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_passes(doctor, family):
    report = quick(doctor, *training(doctor, {**TINY, "model_type": family, **FAMILIES[family]}, tokens=33))
    assert report["verdict"] == "safe" and "training steps" in report["served"][0]["reason"]


@outside_ci
def test_5_16_1_does_not_sum_the_gates_gradient_over_its_ranks(doctor):
    chosen = training(doctor, QWEN, transformers("5.16.1"))
    report = quick(doctor, *chosen, "--tp", 2, "--ep", "--moe-backend", "batched_mm", expect=1)
    assert "for the gate, its norm is" in report["served"][0]["reason"]


@outside_ci
def test_a_model_alone_is_unverified_until_its_gradients_pass(doctor):
    chosen = training(doctor, QWEN, engine=None)
    quick(doctor, *chosen[:-2])
    assert "no gradients were judged" in doctor("status", *chosen, expect=3).stdout
    assert "training steps" in quick(doctor, *chosen, "--if-stale")["served"][0]["reason"]
    doctor("status", *chosen)
    assert "needs --model" in doctor("run", "--workload", "train", "--", "true", expect=3).stderr


@pytest.mark.parametrize(
    ("config", "more", "words"),
    [
        (None, ("--engine", "transformers", "--model", "gpt-oss-20b"), "have no gradients"),
        (QWEN, ("--tp", 2), "with --ep"),
        (QWEN, ("--tp", 3, "--ep"), "3 ranks cannot share out 8 experts"),
    ],
)
def test_what_cannot_be_judged_is_unverified(doctor, config, more, words):
    chosen = training(doctor, config) if config else ("--backend", "cpu", "--workload", "train")
    assert words in doctor.report(*chosen, *more, expect=3)["reason"]
