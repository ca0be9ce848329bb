import json
import re
import sys

import pytest

QUICK = ("--level", "quick")
SMALL = {
    "model_type": "qwen3_moe",
    "hidden_size": 128,
    "moe_intermediate_size": 256,
    "intermediate_size": 999,
    "num_experts": 6,
    "num_experts_per_tok": 3,
}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
DEEPSEEK = {"n_routed_experts": 256, "moe_intermediate_size": 2048}
CONFIGS = {
    "qwen3-30b-a3b": {
        **SMALL,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    },
    "qwen3.5-35b-a3b-fp8": {
        "model_type": "qwen3_5_moe",
        "quantization_config": FP8,
        "text_config": {
            "model_type": "qwen3_5_moe_text",
            "hidden_size": 2048,
            "moe_intermediate_size": 512,
            "num_experts": 256,
            "num_experts_per_tok": 8,
        },
    },
    "gpt-oss-20b": {
        "model_type": "gpt_oss",
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "hidden_act": "silu",
        "swiglu_limit": 7.0,
        "quantization_config": {"quant_method": "mxfp4"},
    },
    "mixtral-8x7b": {
        "model_type": "mixtral",
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    },
    "deepseek-v3": {
        **DEEPSEEK,
        "model_type": "deepseek_v3",
        "hidden_size": 7168,
        "num_experts_per_tok": 8,
        "n_group": 8,
        "topk_group": 4,
        "routed_scaling_factor": 2.5,
        "scoring_func": "sigmoid",
        "quantization_config": FP8,
    },
    "deepseek-v4-flash": {
        "dim": 4096,
        "moe_inter_dim": 2048,
        "n_routed_experts": 256,
        "n_activated_experts": 6,
        "score_func": "sqrtsoftplus",
        "route_scale": 1.5,
        "swiglu_limit": 10.0,
    },
    "gemma-4-26b-a4b-nvfp4": {
        "model_type": "gemma4",
        "quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        "text_config": {
            "hidden_size": 2816,
            "moe_intermediate_size": 704,
            "num_experts": 128,
            "top_k_experts": 8,
            "hidden_activation": "gelu_pytorch_tanh",
        },
    },
}


def folder_with(doctor, config):
    folder = doctor.home / "model"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    return folder


@pytest.mark.parametrize("preset", CONFIGS)
def test_a_configuration_is_read_as_its_preset(doctor, preset):
    assert (
        doctor("list", "models", "--model", folder_with(doctor, CONFIGS[preset])).stdout.split()[0] == preset
    )


def test_a_new_model_is_checked_at_its_own_shape_and_recorded(doctor):
    folder = folder_with(doctor, {**SMALL, "quantization_config": FP8})
    report = doctor.report(*QUICK, "--model", folder)
    passed = {
        case["op"]
        for case in report["cases"]
        if "/E=6,T=1,k=3,H=128,I=256," in case["id"] and case["status"] == "pass"
    }
    assert passed == {"experts_fp8_block", "cpu_experts_fp8_block"}
    doctor("status", "--model", folder / "config.json")
    doctor("status", "--model", folder_with(doctor, SMALL), expect=3)


def test_a_format_that_we_lack_is_unverified(doctor):
    config = {**SMALL, "quantization_config": {"quant_method": "awq"}}
    assert (
        "stored as awq"
        in doctor(*QUICK, "--only", "router/*", "--model", folder_with(doctor, config), expect=3).stdout
    )


@pytest.mark.parametrize(
    ("preset", "change", "stored"),
    [
        ("deepseek-v4-flash", {"quantization_config": {"quant_method": "awq"}}, "awq"),
        ("deepseek-v4-flash", {"quantization_config": {"quant_algo": "NVFP4"}}, "nvfp4"),
        ("deepseek-v4-flash", {"quantization_config": FP8}, "ds_fp4"),
        ("deepseek-v3", {"quantization_config": {**FP8, "fmt": "e5m2"}}, "fp8 e5m2"),
        ("qwen3-30b-a3b", {"quantization": {"bits": 4}}, "an unnamed quantisation"),
        ("qwen3-30b-a3b", {"compression_config": {"format": "pack-quantized"}}, "int4"),
        ("qwen3-30b-a3b", {"torch_dtype": "float16"}, "float16"),
    ],
)
def test_the_stored_format_is_never_taken_for_another(doctor, preset, change, stored):
    listing = doctor("list", "models", "--model", folder_with(doctor, {**CONFIGS[preset], **change})).stdout
    assert listing.endswith(f", {stored}\n")


def test_a_model_too_large_for_the_memory_is_unverified(doctor):
    config = {**SMALL, "num_experts": 4096, "hidden_size": 131072, "moe_intermediate_size": 131072}
    report = doctor.report(*QUICK, "--model", folder_with(doctor, config), expect=3)
    assert "too large for the host's memory" in report["reason"]
    assert report["devices"][0]["coverage"]["models"] == []


@pytest.mark.parametrize(
    ("settings", "has_descriptor"),
    [
        ({"quant_method": "gptq"}, True),
        ({"quant_method": "gptq", "format": "gptq_v2"}, False),
        ({"quant_method": "gptq", "is_marlin_format": True}, False),
        ({"quant_method": "gptq", "pack_dtype": "int16"}, False),
        ({"quant_method": "awq", "format": "gemm"}, True),
        ({"quant_method": "awq", "backend": "llm-awq"}, False),
    ],
)
def test_a_variant_of_a_layout_is_not_read_as_the_usual_one(doctor, settings, has_descriptor):
    folder = folder_with(doctor, {**SMALL, "quantization_config": {"bits": 4, "group_size": 32, **settings}})
    check = ("check", "--backend", "cpu", "--python", sys.executable, "--engine", "transformers")
    said = doctor(*check, "--model", folder, expect=3).stdout
    assert ("does not yet take experts stored as" not in said) == has_descriptor


def gptq_skipping(expression):
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "dynamic": {f"-:{expression}": {}}}
    return {**SMALL, "quantization_config": settings}


def packed(targets=("Linear",), **more):
    group = {"targets": targets, "weights": {"num_bits": 4, "type": "int", "group_size": 32}}
    settings = {"quant_method": "compressed-tensors", "format": "pack-quantized", **more}
    return {**SMALL, "quantization_config": {**settings, "config_groups": {"group_0": group}}}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "llama", "hidden_size": 4096, "intermediate_size": 11008}, "dense"),
        ({**SMALL, "model_type": "novel"}, "'novel' is unknown"),
        ({**SMALL, "hidden_size": "wide"}, "hidden_size must be"),
        ({**SMALL, "hidden_size": None}, "no hidden_size"),
        ({**SMALL, "num_experts_per_tok": 7}, "from 1 to 6"),
        ({**SMALL, "hidden_act": "relu"}, "'relu' is unknown"),
        ({**SMALL, "hidden_size": 100, "quantization_config": FP8}, "multiples of 128"),
        ({**CONFIGS["deepseek-v3"], "n_group": 7}, "n_group must divide"),
        ({**SMALL, "shared_expert_intermediate_size": 64}, "shared_expert_intermediate_size"),
        ({**SMALL, "scoring_func": "sigmoid"}, "scoring_func"),
        (packed(targets=["Qwen3MoeMLP"]), "class Qwen3MoeMLP"),
        (packed(ignore=["Qwen3MoeSparseMoeBlock"]), "class Qwen3MoeSparseMoeBlock"),
        (packed(transform_config={"config_groups": {}}), "transform_config"),
        (gptq_skipping(r".*experts\.2\..*"), "experts.2"),
        (gptq_skipping(r".*experts\.[2-4]\..*"), "experts.2"),
        (gptq_skipping(r".*mlp.experts.(?:3|4).up_proj"), "experts.3"),
        ("[]", "not a JSON object"),
        ("{", "config.json"),
    ],
)
def test_a_bad_configuration_names_its_cause(doctor, config, cause):
    error = doctor("--model", folder_with(doctor, config), expect=2).stderr
    assert cause in error
    assert error.count("\n") == 1


def test_a_folder_needs_a_configuration(doctor):
    assert "no config.json" in doctor("--model", doctor.home, expect=2).stderr


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HUB_CACHE", "."), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_a_hub_id_is_taken_from_the_local_cache(doctor, variable, below):
    doctor.variables[variable] = str(doctor.home / "cache")
    repository = doctor.home / "cache" / below / "models--an-owner--a-model"
    assert "nothing is downloaded" in doctor("--model", "an-owner/a-model", expect=2).stderr
    for commit, experts in (("aa11", 4), ("bb22", 6)):
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / commit).write_text(json.dumps({**SMALL, "num_experts": experts}))
        (repository / "snapshots" / commit / "config.json").symlink_to(f"../../{commit}")
    assert "2 snapshots" in doctor("--model", "an-owner/a-model", expect=2).stderr
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("bb22\n")
    assert "E=6 " in doctor("list", "models", "--model", "an-owner/a-model").stdout
    assert "E=4 " in doctor("list", "models", "--model", "an-owner/a-model@aa11").stdout


def test_the_documented_family_reads_a_new_type_with_no_rebuild(doctor):
    page = (doctor.root / "docs/models.md").read_text()
    family = doctor.home / "family.json"
    family.write_text(page.split("```json")[1].split("```")[0])
    folder = folder_with(doctor, {**SMALL, "model_type": "my_moe", "active_experts": 2, "shared_width": 64})
    doctor("list", "models", "--model", folder, expect=2)
    doctor.variables["FMOE_FAMILIES"] = str(family)
    assert "E=6 k=2 H=128 I=256, silu, grouped_sigmoid" in doctor("list", "models", "--model", folder).stdout
    tensors = doctor("list", "tensors", "--model", folder).stdout
    assert re.search(r"model.layers.0.mlp.shared_experts.down_proj.weight +\[128, 64\]", tensors)


def test_an_activation_that_our_kernels_lack_is_never_covered(doctor):
    folder = folder_with(doctor, {**SMALL, "hidden_act": "relu2"})
    report = doctor.report(*QUICK, "--only", "router/*", "--model", folder, expect=3)
    assert "its activation is relu2" in report["reason"]
