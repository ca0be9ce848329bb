"""The layer check, on the real transformers: its own back ends, right variants, and planted faults."""

import json
import pathlib
import sys

import pytest

PLANTED = pathlib.Path(__file__).with_name("planted")
DEEPSEEK = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "hidden_size": 256,
    "moe_intermediate_size": 128,
    "n_routed_experts": 16,
    "n_shared_experts": 1,
    "num_experts_per_tok": 4,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    "norm_topk_prob": True,
    "first_k_dense_replace": 1,
    "num_hidden_layers": 3,
    "torch_dtype": "bfloat16",
}
GPT_OSS = {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_local_experts": 8,
    "num_experts_per_tok": 4,
    "num_hidden_layers": 2,
    "torch_dtype": "bfloat16",
}
SMALL = {"hidden_size": 256, "num_experts_per_tok": 4, "torch_dtype": "bfloat16"}
UNUSUAL_BLOCKS = {
    "latent experts": {
        "model_type": "nemotron_h",
        "hybrid_override_pattern": "ME",
        "num_hidden_layers": 2,
        "n_routed_experts": 16,
        "moe_intermediate_size": 96,
        "moe_latent_size": 64,
        "moe_shared_expert_intermediate_size": 128,
        "routed_scaling_factor": 5.0,
    },
    "identity experts": {
        "model_type": "longcat_flash",
        "num_layers": 1,
        "num_hidden_layers": 2,
        "n_routed_experts": 16,
        "zero_expert_num": 8,
        "moe_topk": 4,
        "expert_ffn_hidden_size": 96,
    },
    "an averaged output": {
        "model_type": "cohere2_moe",
        "num_hidden_layers": 1,
        "num_experts": 16,
        "num_shared_experts": 2,
        "intermediate_size": 96,
    },
}
FAULTS = {
    "lost_route": "T=37,",
    "wrong_at_17": "T=17,",
    "light_routes_pruned": "rows=pool",
    "expert_mislaid": "rows=pool",
    "scaled_twice": "rows=pool",
    "last_token_scaled": "T=",
    "nan_leaks": "rows=padded",
    "crowded_expert": "rows=skewed",
    "inputs_in_fp8": "rows=pool",
    "kept_by_shape": "T=16,",
}


def options(doctor, config, *more):
    (doctor.home / "config.json").write_text(json.dumps(config))
    engine = ("--engine", "transformers", "--model", "config.json")
    return ("--backend", "cpu", "--python", sys.executable, *engine, *more)


def statuses(report):
    return {result["backend"]: result["status"] for result in report["served"]}


def test_right_back_ends_pass_and_each_planted_fault_is_caught(doctor):
    every = options(doctor, DEEPSEEK, "--max-tokens", 70, "--moe-backend", "all")
    report = doctor.report(*every, PYTHONPATH=PLANTED, PLANT="back ends")
    right = ("auto", "eager", "grouped_mm", "batched_mm", "all_in_fp32")
    assert statuses(report) == {
        **dict.fromkeys(right, "pass"),
        **dict.fromkeys(FAULTS, "fail"),
        **dict.fromkeys(("deepgemm", "sonicmoe"), "unavailable"),
    }
    assert report["verdict"] == "safe"
    for fault, trigger in FAULTS.items():
        failed = [case["id"] for case in report["failures"] if case["impl"] == f"transformers.{fault}"]
        assert any(trigger in one for one in failed), fault
    lost = [case["id"] for case in report["failures"] if case["impl"] == "transformers.lost_route"]
    assert len(lost) == 1


def test_a_failing_default_is_degraded_and_the_record_holds_the_way_round(doctor):
    chosen = options(doctor, GPT_OSS, "--max-tokens", 40)
    planted = {"PYTHONPATH": PLANTED, "PLANT": "default"}
    report = doctor.report(*chosen, **planted)
    assert report["verdict"] == "degraded"
    assert statuses(report) == {"auto": "fail", "grouped_mm": "fail", "eager": "pass"}
    assert report["served"][-1]["arguments"] == ["experts_implementation=eager"]
    assert "Start it with:  experts_implementation=eager" in doctor("status", *chosen, **planted).stdout
    assert "experts_implementation=eager" in doctor("env", *chosen, **planted).stdout
    assert doctor.report(*chosen, "--if-stale", **planted)["from_record"]

    start = ("--", "echo", "started")
    assert "experts_implementation=eager" in doctor("run", *chosen, *start, expect=1, **planted).stderr
    assert doctor("run", *chosen, "--moe-backend", "eager", *start, **planted).stdout == "started\n"
    for beyond in (("--tp", 2), ("--moe-backend", "batched_mm")):
        doctor("run", *chosen, *beyond, *start, expect=3, **planted)
    longer = options(doctor, GPT_OSS, "--max-tokens", 41, "--moe-backend", "eager")
    assert "only up to 40 tokens" in doctor("status", *longer, expect=3, **planted).stdout
    doctor("status", expect=3, **planted)

    doctor("forget", "--backend", "cpu", "--python", sys.executable, **planted)
    doctor("status", *chosen, expect=3, **planted)


def test_a_model_alone_brings_in_the_installed_engines_layer(doctor):
    # Our kernels cannot run fp16 experts, so only the layer can cover this model.
    (doctor.home / "config.json").write_text(json.dumps({**DEEPSEEK, "torch_dtype": "float16"}))
    asked = ("--backend", "cpu", "--python", sys.executable, "--model", "config.json")
    planted = {"PYTHONPATH": PLANTED, "PLANT": "shared twice"}
    quick = (*asked, "--level", "quick", "--if-stale")
    doctor(*quick[:4], "--level", "quick")
    doctor("status", *asked, expect=3)

    report = doctor.report(*quick)
    assert (report["verdict"], statuses(report)) == ("safe", {"auto": "pass"})
    assert {case["op"] for case in report["cases"]} == {"layer"}, "the kernels' record held"
    assert {"router", "layer"} < set(report["chosen"])
    assert "transformers" in doctor("status", *asked).stdout
    server = (*asked, "--engine", "transformers", "--max-tokens", 64)
    assert doctor("run", *server, "--", "printenv", "FMOE_ROUTER_IMPL").stdout.strip(), (
        "from the host's record"
    )

    report = doctor.report(*quick, expect=1, **planted)
    assert report["reason"].startswith("the layer of transformers")
    assert "router" in {case["op"] for case in report["cases"]}
    doctor("status", *asked, expect=1, **planted)
    doctor("run", *asked, "--", "true", expect=1, **planted)
    doctor("status", **planted)


def test_bench_ranks_the_back_ends_that_passed(doctor):
    quick = options(doctor, DEEPSEEK, "--level", "quick", "--max-tokens", 16)
    result = json.loads(doctor("bench", *quick, "--json", "-", PYTHONPATH=PLANTED, PLANT="back ends").stdout)
    ranked = [entry["backend"] for entry in result["ranking"]]
    assert set(ranked) == {name for name, status in statuses(result).items() if status == "pass"}
    assert "eager" in ranked and "scaled_twice" not in ranked
    relative = [entry["relative_time"] for entry in result["ranking"]]
    assert relative == sorted(relative) and relative[0] == 1
    assert [time["tokens"] for time in result["ranking"][0]["times"]] == [1, 4, 16]


@pytest.mark.parametrize("block", UNUSUAL_BLOCKS)
def test_an_unusual_block_passes_and_shows_a_lost_route(doctor, block):
    chosen = options(doctor, {**SMALL, **UNUSUAL_BLOCKS[block]}, "--max-tokens", 37)
    report = doctor.report(*chosen, "--only", "*T=37,*", PYTHONPATH=PLANTED, PLANT="default")
    assert statuses(report) == {"auto": "fail", "grouped_mm": "fail", "eager": "pass"}


def test_each_kind_of_layer_is_checked(doctor):
    spared = {
        "quant_method": "fp8",
        "weight_block_size": [128, 128],
        "modules_to_not_convert": ["model.layers.2.mlp"],
    }
    config = {**DEEPSEEK, "num_hidden_layers": 4, "quantization_config": spared}
    quick = options(doctor, config, "--level", "quick", "--max-tokens", 4)
    report = doctor.report(*quick, expect=1, PYTHONPATH=PLANTED, PLANT="third layer")
    assert report["served"][0]["reason"].startswith("in layer 2")
    assert {(",layer=2," in case["id"], case["status"]) for case in report["cases"]} == {
        (True, "fail"),
        (False, "pass"),
    }
    failed = report["failures"][0]["id"]
    assert failed in [case["id"] for case in doctor.report(*quick, "--case", failed)["cases"]]
    assert "rarer kinds" in doctor(*quick, "--case", failed.replace("layer=2", "layer=3"), expect=2).stderr


def test_a_layer_is_accepted_only_after_all_its_cases_ran(doctor):
    chosen = options(doctor, DEEPSEEK, "--max-tokens", 16)
    planted = {"PYTHONPATH": PLANTED, "PLANT": "shared twice"}
    entry = {"match": "layer/transformers.*", "reason": "r", "until": "2999-01-01"}
    (doctor.home / "accepted.json").write_text(json.dumps([entry]))
    accept = ("--accept", "accepted.json")
    doctor(*chosen, expect=1, **planted)
    assert "did not run all" in doctor("status", *chosen, *accept, expect=3, **planted).stdout
    doctor("run", *chosen, *accept, "--if-stale", "--", "true", **planted)
    doctor("status", *chosen, expect=1, **planted)


def test_a_layer_that_does_not_fit_says_what_it_needs(doctor):
    huge = options(
        doctor, {**DEEPSEEK, "hidden_size": 32768, "moe_intermediate_size": 32768, "n_routed_experts": 512}
    )
    assert "needs 6291456 MiB of memory" in doctor(*huge, expect=3).stdout


@pytest.mark.parametrize(
    ("plant", "code", "words"),
    [
        ("shared twice", 1, "nothing else passed"),
        ("first sequence for all", 1, "nothing else passed"),
        ("renamed", 3, "no tensor of our checkpoint reached"),
    ],
)
def test_a_fault_of_the_block_is_unsafe_unless_our_tensors_missed_it(doctor, plant, code, words):
    quick = options(doctor, DEEPSEEK, "--level", "quick", "--max-tokens", 4)
    assert words in doctor(*quick, expect=code, PYTHONPATH=PLANTED, PLANT=plant).stdout


@pytest.mark.parametrize(("faulty", "ending"), [("grouped_mm", "uniform"), ("batched_mm", "decoding=yes")])
def test_a_short_batch_is_checked_as_a_prompt_and_as_a_decoding_step(doctor, faulty, ending):
    quick = options(doctor, DEEPSEEK, "--level", "quick", "--max-tokens", 20, "--moe-backend", "grouped_mm")
    report = doctor.report(*quick, PYTHONPATH=PLANTED, PLANT=f"{faulty} before auto")
    (failure,) = [case["id"] for case in report["failures"] if case["impl"] == "transformers.grouped_mm"]
    assert ",T=17," in failure and failure.endswith(ending)


@pytest.mark.parametrize(
    ("quantization", "words"),
    [
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}, "no loader for checkpoints"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}, "would serve random ones"),
    ],
)
def test_a_format_that_its_loader_cannot_read_is_named(doctor, quantization, words):
    config = {**DEEPSEEK, "quantization_config": quantization}
    quick = options(doctor, config, "--level", "quick", "--max-tokens", 4)
    report = doctor.report(*quick, expect=3, PYTHONPATH=PLANTED, PLANT="gptq")
    assert words in report["served"][0]["reason"]


def test_nvfp4_experts_that_lose_their_global_scale_are_unsafe_and_known(doctor):
    weights = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    quantization = {
        "quant_method": "compressed-tensors",
        "format": "nvfp4-pack-quantized",
        "quantization_status": "compressed",
        "ignore": ["lm_head", "re:.*mlp.gate$", "re:.*shared_experts.*"],
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
    }
    config = {**DEEPSEEK, "quantization_config": quantization}
    report = doctor.report(*options(doctor, config, "--level", "quick", "--max-tokens", 4), expect=1)
    assert "transformers-nvfp4-global-scale" in [finding["id"] for finding in report["findings"]]


def test_a_pass_vouches_only_at_its_own_level_and_for_its_own_configuration(doctor):
    short = options(doctor, DEEPSEEK, "--max-tokens", 4)
    doctor(*short, "--level", "quick")
    doctor("status", *short)
    options(doctor, {**DEEPSEEK, "experts_implementation": "batched_mm"})
    doctor("status", *short, expect=3)
    options(doctor, DEEPSEEK)
    doctor(*short, "--moe-backend", "eager")
    assert "at the quick level" in doctor("status", *short, expect=3).stdout
