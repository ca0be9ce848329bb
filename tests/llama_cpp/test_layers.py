"""--engine llama_cpp on real builds of llama.cpp and ollama, with the processor that runs the tests."""

import json
import os
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT
from gguf_models import SIGMOID, block, write

NEWEST, OLDER, OLLAMA = (
    ROOT / "build-llama-cpp" / name for name in ["llama.cpp-9222", "llama.cpp-6441", "ollama-0.24.0"]
)
EVERY_LAYER = os.environ.get("FMOE_EVERY_LAYER") == "1"
BUILDS = [NEWEST, OLDER, OLLAMA]
SERVER = NEWEST / "bin/llama-server"
SHIM = BUILD / "test_libraries/ggml_faults.so"
BRIEF = ("--level", "quick", "--max-tokens", "17")
TYPES = [
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q8_0",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
    "F16",
    "BF16",
]
GROUPED = {
    "expert_gating_func": SIGMOID,
    "expert_weights_norm": True,
    "expert_weights_scale": 2.5,
    "expert_group_count": 4,
    "expert_group_used_count": 2,
    "expert_used_count": 3,
}
BLOCKS = {
    "qwen3moe": (block("Q4_K Q4_K Q6_K"), {}),
    "qwen2moe": (block("Q4_0", shared="Q8_0", ffn_gate_inp_shexp_weight=("F32", [256])), {}),
    "qwen35moe": (block("Q5_K", fused=True, ffn_gate_inp_weight=("F16", [8, 256])), {}),
    "dots1": (block("Q3_K Q3_K Q5_0", shared="Q6_K", exp_probs_b_bias=("F32", [8])), GROUPED),
    "gpt-oss": (block("MXFP4", biased=True), {}),
    "gptoss": (block("MXFP4", biased=True, fused=True, ffn_gate_inp_weight=("BF16", [8, 256])), {}),
    "llama4": (block("Q8_0", shared="BF16"), {"expert_used_count": 1}),
    "nemotron_h_moe": (block("- IQ4_NL Q8_0", shared="- Q8_0 Q8_0", exp_probs_b_bias=("F32", [8])), {}),
}

# Their blocks are no new work for ggml, so only the graphs are compared.
ALIKE = {
    "arctic": (
        block(
            "Q8_0",
            ffn_norm_exps_weight=("F32", [256]),
            **{f"ffn_{name}_weight": ("F16", [256, 256]) for name in ["gate", "up", "down"]},
        ),
        {},
    ),
    "bailingmoe": (block("Q8_0", shared="Q8_0"), {"expert_weights_norm": True, "expert_weights_scale": 2.5}),
    "deepseek2-ocr": (block("Q8_0", shared="Q8_0"), {"expert_weights_scale": 2.5}),
}


@pytest.fixture
def model(doctor):
    return write(doctor.home / "m.gguf", [block("Q4_K"), block("Q4_K"), block("Q4_K Q4_K Q6_K", inner=512)])


def layer_on(doctor, build, model, *more, **options):
    engine = ("--engine", "llama_cpp", "--engine-path", build)
    return doctor.report("--backend", "cpu", *engine, "--model", model, *more, **options)


@pytest.mark.parametrize("build", BUILDS, ids=lambda build: build.name)
def test_every_type_passes(doctor, build):
    model = write(doctor.home / "m.gguf", [block(name, experts=4) for name in TYPES])
    repacking = {} if build == OLLAMA else {"LD_PRELOAD": SHIM}
    report = layer_on(doctor, build, model, *BRIEF, "--moe-backend", "all", **repacking)
    expected = ["cpu"] if build == OLLAMA else ["cpu", "cpu_no_repack"]
    assert {one["backend"]: one["status"] for one in report["served"]} == dict.fromkeys(expected, "pass")
    assert sum("rows=pool" in case["id"] for case in report["cases"]) == len(TYPES) * len(expected)
    assert report["served"][0]["reason"].endswith(" tokens, eager, with int8 inputs, in 15 kinds of layer")
    repacked = [one["backend"] for one in report["served"] if "CPU_REPACK for ffn_down_exps" in one["kernel"]]
    assert repacked == (["cpu"] if repacking else [])


@pytest.mark.parametrize("architecture", BLOCKS)
@pytest.mark.parametrize("build", BUILDS, ids=lambda build: build.name)
def test_every_kind_of_block_passes(doctor, build, architecture):
    layer, keys = BLOCKS[architecture]
    model = write(doctor.home / "m.gguf", [layer], architecture, **keys)
    if build == OLDER and keys is GROUPED:
        assert "routing by groups" in layer_on(doctor, build, model, *BRIEF, expect=3)["reason"]
    else:
        assert layer_on(doctor, build, model, "--level", "quick", "--max-tokens", "40")["verdict"] == "safe"


@pytest.mark.parametrize("architecture", ["qwen3moe", "qwen2moe", "dots1", "gpt-oss", "llama4", *ALIKE])
def test_the_graph_is_the_one_that_llama_cpp_builds(doctor, architecture):
    layer, keys = (BLOCKS | ALIKE)[architecture]
    rest = {f"attn_{name}.weight": ("F16", [256, 256]) for name in ["q", "k", "v", "output"]}
    rest["attn_norm.weight"] = ("F32", [256])
    if architecture in ("qwen3moe", "dots1"):
        rest |= {f"attn_{name}_norm.weight": ("F32", [64]) for name in "qk"}
    if architecture == "gpt-oss":
        layer = {name.replace("ffn_norm", "post_attention_norm"): one for name, one in layer.items()}
        rest |= {f"attn_{name}.bias": ("F32", [256]) for name in ["q", "k", "v", "output"]}
        rest["attn_sinks.weight"] = ("F32", [4])
    ends = {
        "token_embd.weight": ("F16", [32, 256]),
        "output_norm.weight": ("F32", [256]),
        "output.weight": ("F16", [32, 256]),
    }
    keys = {
        "context_length": 64,
        "head_count": 4,
        "head_count_kv": 4,
        "layer_norm_rms_eps": 1e-6,
        "sliding_window": 32,
        "tokenizer_model": "none",
        "vocab_size": 32,
        "feed_forward_length": 256,
        "expert_feed_forward_length": 256,
        "expert_shared_count": 1,
        "leading_dense_block_count": 0,
        "interleave_moe_layer_step": 1,
        **keys,
    }
    # llama.cpp needs Llama 4's fourth layer, whose attention differs, and runs the last on one token alone.
    model = write(doctor.home / "m.gguf", [layer | rest] * 4, architecture, outside_layers=ends, **keys)

    def last_graph(command):
        graphs = doctor.home / "graphs"
        variables = {**doctor.variables, "LD_PRELOAD": SHIM, "GGML_GRAPHS": graphs}
        subprocess.run(list(map(str, command)), env=variables, check=True)
        return graphs.read_text().splitlines()[-1]

    theirs = last_graph([NEWEST / "bin/llama-bench", "-m", model, "-p", 5, "-n", 0, "-r", 1, "-t", 1])
    name = doctor("list", "models", "--model", model).stdout.split()[0]
    case = f"layer/llama_cpp.cpu/eager/model={name},T=5,rows=uniform"
    ours = last_graph(
        [doctor.program, "check", "--backend", "cpu", "--case", case, "--", SERVER, "-m", model]
    )
    assert ours.count("MUL_MAT_ID") == 3
    # Qwen2-MoE's shared gate is silu(l) / l there, which is NaN at a logit of zero.
    assert ours in theirs.replace("SILU:1:5:1:1 DIV", "SIGMOID")


@pytest.mark.parametrize("build", [NEWEST, OLDER], ids=lambda build: build.name)
def test_a_fault_in_a_rarer_kind_of_layer_is_unsafe_and_repeats(doctor, build, model):
    planted = {"LD_PRELOAD": SHIM, "GGML_FAULT": "lost-block"}
    report = layer_on(doctor, build, model, *BRIEF, expect=1, **planted)
    assert [one["status"] for one in report["served"]] == ["fail", "fail"]
    assert all(",layer=2," in case["id"] for case in report["failures"])
    again = subprocess.run(report["failures"][-1]["reproduce"], shell=True, env=doctor.variables | planted)
    assert again.returncode == 1


@pytest.mark.parametrize(("fault", "status"), [("one-size", "fail"), ("abort", "crash")])
@pytest.mark.parametrize("build", [NEWEST, OLDER], ids=lambda build: build.name)
def test_a_fault_at_one_size_is_found_there(doctor, build, model, fault, status):
    report = layer_on(doctor, build, model, *BRIEF, expect=1, LD_PRELOAD=SHIM, GGML_FAULT=fault)
    assert {(case["status"], ",T=17," in case["id"]) for case in report["failures"]} == {(status, True)}
    (doctor.home / "report.json").write_text(json.dumps(report))
    screen = doctor("reproduce", "report.json", "--out", "bug", LD_PRELOAD=SHIM, GGML_FAULT=fault).stdout
    assert "at 17 tokens; right at 16" in screen


def test_a_fault_in_repacking_is_avoided_by_the_option_that_turns_it_off(doctor, model):
    planted = {"LD_PRELOAD": SHIM, "GGML_FAULT": "repacked-row"}
    command = ("--", SERVER, "-m", model, "-ub", "17", "--version")
    assert doctor("check", "--level", "quick", *command, **planted).stdout.startswith("degraded")
    assert "right here only with --no-repack" in doctor("run", *command, expect=1, **planted).stderr
    assert "version: " in doctor("run", *command, "-nr", **planted).stderr


def spoil_iq4_table(folder):
    table = bytes(value % 256 for value in [-127, -104, -83, -65, -49, -35, -22, -10])
    for library in folder.glob("libggml-cpu-*"):
        library.write_bytes(library.read_bytes().replace(table, table[1:2] + table[1:]))


def test_a_changed_library_makes_the_record_stale_and_is_caught(doctor):
    own = doctor.home / "ollama"
    shutil.copytree(OLLAMA / "lib/ollama", own, symlinks=True)
    model = write(doctor.home / "m.gguf", [block("IQ4_XS")])
    asked = ("--engine", "llama_cpp", "--engine-path", own, "--model", model, "--max-tokens", "17")
    doctor("check", "--level", "quick", *asked)
    doctor("status", *asked)
    spoil_iq4_table(own)
    assert "stale" in doctor("status", *asked, expect=3).stdout
    doctor("check", "--level", "quick", *asked, expect=1)


def test_a_record_vouches_for_one_build_one_model_and_one_command(doctor, model):
    path = {"PATH": f"{NEWEST}/bin:{os.environ['PATH']}"}
    command = ("--", "llama-server", "-m", model, "-ub", "17")
    doctor("status", *command, expect=3, **path)
    doctor("check", "--level", "quick", *command, "--port", "8080", "-c", "4096", **path)
    assert ", m.gguf (qwen3moe-gguf-" in doctor("status", *command, **path).stdout
    doctor("status", *command, "-cb", "--kv-unified", "--embeddings", "--mmproj", "eyes.gguf", **path)
    doctor("status", "--engine", "llama_cpp", "--model", model, "--max-tokens", "17", **path)
    doctor(
        "status",
        "--engine",
        "llama_cpp",
        "--model",
        model,
        "--max-tokens",
        "17",
        "--engine-path",
        OLLAMA,
        expect=3,
    )
    for more in [("-ub", "18"), ("-t", "3"), ("--no-repack",)]:
        doctor("status", *command, *more, expect=3, **path)
    # A check of anything else on the processor must not make this one look like a GPU's.
    doctor("check", "--backend", "cpu", "--engine", "vllm", "--python", "none", "--model", model, expect=3)
    assert "scope: cpu-only" in doctor("status", *command, expect=3, LLAMA_ARG_UBATCH="2048", **path).stdout
    write(model, [block("Q4_K"), block("Q4_K"), block("Q4_K Q4_K Q5_K", inner=512)])
    doctor("status", *command, expect=3, **path)


def test_a_type_that_is_not_drawn_hides_no_fault_in_another_kind(doctor):
    model = write(doctor.home / "m.gguf", [block("IQ3_S"), block("IQ3_S"), block("Q6_K")])
    asked = ("--engine", "llama_cpp", "--engine-path", NEWEST, "--model", model, "--max-tokens", "17")
    report = layer_on(doctor, NEWEST, model, *BRIEF, expect=3)
    assert report["served"][0]["status"] == "pass"
    assert "IQ3_S in ffn_up_exps.weight" in [one["what"] for one in report["not_checked"]]
    assert "IQ3_S" in doctor("status", *asked, expect=3).stdout
    layer_on(doctor, NEWEST, model, *BRIEF, expect=1, LD_PRELOAD=SHIM, GGML_FAULT="lost-block")


def test_a_draft_model_is_named_and_its_experts_leave_the_layer_unverified(doctor, model):
    dense = {"ffn_up.weight": ("Q4_K", [256, 256])}
    draft = write(doctor.home / "d.gguf", [dense], "llama", expert_count=None)
    command = ("--", SERVER, "-m", model, "-ub", "2", "-md", draft)
    assert "the draft model d.gguf" in doctor("check", "--level", "quick", *command).stdout
    write(draft, [block("Q8_0")])
    doctor("status", *command, expect=3)
    assert "MoE layers of its own" in doctor("check", "--level", "quick", *command, expect=3).stdout


def test_ollama_run_is_held_to_the_record_of_its_model(doctor):
    store = doctor.home / ".ollama/models"
    (store / "blobs").mkdir(parents=True)
    write(store / "blobs/sha256-abc", [block("IQ4_XS")])
    manifests = store / "manifests/registry.ollama.ai/library/moe"
    manifests.mkdir(parents=True)
    for tag, kinds in [("latest", ["model"]), ("tuned", ["model", "adapter"])]:
        layers = [
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": "sha256:abc"} for kind in kinds
        ]
        (manifests / tag).write_text(json.dumps({"layers": layers}))
    # The real libraries, beside a program that starts nothing.
    own = doctor.home / "own"
    shutil.copytree(OLLAMA / "lib/ollama", own / "lib/ollama", symlinks=True)
    (own / "bin").mkdir()
    shutil.copy("/bin/echo", own / "bin/ollama")
    path = {"PATH": f"{own}/bin:{os.environ['PATH']}"}
    chat = ("--", "ollama", "run", "--keepalive", "5m", "moe", "llama-server", "--verbose")
    named = ("--engine", "llama_cpp", "--model", "moe")

    doctor("run", *chat, expect=3, **path)
    assert "ollama, moe (qwen3moe-gguf-" in doctor("check", "--level", "quick", *named, **path).stdout
    assert doctor("run", *chat, **path).stdout.startswith("run ")
    assert "weighed" not in doctor("run", *named, "--", "ollama", "serve", **path).stderr
    assert "--lora" in doctor("check", "--", "ollama", "run", "moe:tuned", expect=3, **path).stdout
    assert "pull it" in doctor("check", "--", "ollama", "run", "mixtral-8x7b", expect=2, **path).stderr
    spoil_iq4_table(own / "lib/ollama")
    doctor("check", "--level", "quick", *chat, expect=1, **path)
    assert not doctor("run", *chat, expect=1, **path).stdout
    doctor("run", *named, "--", "ollama", "serve", expect=1, **path)


@pytest.mark.skipif(not EVERY_LAYER, reason="it checks the host's kernels too")
def test_with_the_model_alone_it_is_the_layer_that_covers_it(doctor, model):
    asked = ("--backend", "cpu", "--python", "none", "--model", model, "--max-tokens", "17")
    report = doctor.report(*asked, "--level", "quick", "--engine-path", NEWEST)
    assert report["chosen"]["layer"] == "llama_cpp.cpu"
    doctor("status", *asked, "--engine-path", NEWEST)
    report = doctor.report("status", *asked, "--engine-path", OLLAMA, expect=3)
    assert "the layer of llama_cpp" in [one["what"] for one in report["not_checked"]]


def test_what_cannot_be_driven_is_unverified_with_the_reason(doctor, model):
    def reason(*arguments, **variables):
        return doctor("check", *BRIEF, *arguments, expect=3, **variables).stdout

    static = shutil.copy("/bin/true", doctor.home / "llama-server")
    (doctor.home / "libggml-base.so").symlink_to(NEWEST / "lib/libggml-base.so")
    assert "BUILD_SHARED_LIBS" in reason("--", static, "-m", model)
    assert "--engine-path" in reason("--engine", "llama_cpp", "--model", model, PATH="/nonexistent")
    assert "takes GGUF models" in reason("--model", "mixtral-8x7b", "--", SERVER)
    assert "--lora" in reason("--", SERVER, "-m", model, "--lora", "mine.gguf")
    write(doctor.home / "s.gguf", [block("Q4_K")], options={"split_max_tensors": 3})
    for wrong, complaint in [
        (("--", SERVER, "-m", "s-00002-of-00002.gguf"), "takes only the first"),
        (("--", SERVER, "-m", "qwen3:30b"), "is no file"),
        (("--", "python3", "-m", "llama_cpp.server", "--model", model), "--engine-path"),
        (("--engine-path", "absent", "--engine", "llama_cpp", "--model", model), "no such file"),
        (("--engine-path", OLLAMA, "--", SERVER, "-m", model), "but the command starts"),
        (("--engine-path", NEWEST, "--engine", "vllm", "--model", model), "is for llama_cpp"),
        (("--", SERVER, "-hf", "someone/moe"), "hides what it will run"),
    ]:
        assert complaint in doctor("check", *wrong, expect=2).stderr
