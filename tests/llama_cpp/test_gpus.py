"""ggml's GPU path, on llama.cpp's real Vulkan back end and Mesa's lavapipe, which runs on the processor."""

import json
import os
import subprocess

import pytest
from conftest import BUILD, ROOT
from gguf_models import block, write

BUILDS = ROOT / "build-llama-cpp"
SERVER = BUILDS / "llama.cpp-9222/bin/llama-server"
(LAVAPIPE,) = BUILDS.glob("mesa-lavapipe-*/share/vulkan/icd.d/*.json")


@pytest.fixture(scope="module")
def shaders(tmp_path_factory):
    return tmp_path_factory.mktemp("shaders")


@pytest.fixture
def server(doctor, shaders):
    """The command, on a host with one Vulkan device."""
    doctor.variables |= {
        "VK_DRIVER_FILES": str(LAVAPIPE),
        # ggml takes a device that is no GPU only when it is named.
        "GGML_VK_VISIBLE_DEVICES": "0",
        "MESA_SHADER_CACHE_DIR": str(shaders),
        "LD_PRELOAD": str(BUILD / "test_libraries/ggml_faults.so"),
    }
    # Compiling shaders takes most of the time, and far longer with these features.
    doctor.variables["GGML_VK_DISABLE_COOPMAT"] = "1"
    if os.environ.get("FMOE_EVERY_LAYER") != "1":
        doctor.variables["GGML_VK_DISABLE_INTEGER_DOT_PRODUCT"] = "1"
    return ("--", SERVER, "-m", write(doctor.home / "m.gguf", [block("Q8_0")], expert_used_count=3))


def check(doctor, *arguments, **options):
    report = json.loads(doctor("check", "--level", "quick", "--json", "-", *arguments, **options).stdout)
    doctor.validate(report)
    return report | {"failures": [case for case in report["cases"] if case["status"] != "pass"]}


def results(report):
    return {one["backend"]: one["status"] for one in report["served"]}


def places_and_sizes(cases):
    found = [dict(part.split("=") for part in case["id"].split("/")[-1].split(",")) for case in cases]
    return {(one.get("on_cpu", "nothing"), int(one["T"])) for one in found}


def test_a_fault_of_the_cpu_counts_wherever_the_command_leaves_it_work(doctor, server):
    report = check(doctor, *server, "-ub", 2, "-ngl", 99, GGML_FAULT="lost-block")
    assert (report["backend"], report["devices"][0]["evidence"]) == ("vulkan", "simulation")
    assert results(report) == {"vulkan": "pass"}
    assert report["served"][0]["kernel"].startswith("libggml-vulkan")
    report = check(doctor, *server, "-ub", 2, "-ngl", 99, "--cpu-moe")
    assert report["served"][0]["reason"].endswith(", with the experts on the CPU")

    # One attempt with each switch that is not yet set would only repeat this.
    switches = {"GGML_VK_DISABLE_FUSION": 1, "GGML_VK_DISABLE_GRAPH_OPTIMIZE": 1}
    report = check(doctor, *server, "-ub", 40, expect=1, GGML_FAULT="lost-block", **switches)
    assert results(report) == {"vulkan_no_fusion_no_reordering": "fail"}
    ran, failed = places_and_sizes(report["cases"]), places_and_sizes(report["failures"])
    assert {place for place, _ in ran} == {"nothing", "experts", "block"}
    # From 32 tokens the GPU borrows the CPU's weights.
    assert failed == {(place, tokens) for place, tokens in ran if place != "nothing" and tokens < 32}
    variables = doctor.variables | {"GGML_FAULT": "lost-block"}
    again = subprocess.run(report["failures"][-1]["reproduce"], shell=True, env=variables)
    assert again.returncode == 1


def test_a_fault_in_a_fused_shader_is_avoided_by_the_variable_that_turns_fusion_off(doctor, server):
    doctor.variables |= {"GGML_FAULT": "fused-sum", "LLAMA_ARG_N_GPU_LAYERS": "all"}
    command = (*server, "-ub", 2)
    doctor("env", *command, expect=3)
    report = check(doctor, *command)
    assert (report["verdict"], results(report)) == (
        "degraded",
        {"vulkan": "fail", "vulkan_no_fusion": "pass"},
    )
    assert "Start it with:  GGML_VK_DISABLE_FUSION=1" in doctor("status", *command).stdout
    assert "export GGML_VK_DISABLE_FUSION=1\n" in doctor("env", *command).stdout
    assert doctor("status", *command, GGML_VK_DISABLE_FUSION="").stdout.startswith("safe")
    asked = ("--engine", "llama_cpp", "--engine-path", SERVER, "--model", server[-1], "--max-tokens", 2)
    assert doctor("run", *asked, "--", "printenv", "GGML_VK_DISABLE_FUSION").stdout == "1\n"
    # Another family's variable turns nothing off here, and no check has run without reordering.
    assert doctor("status", *command, GGML_CUDA_DISABLE_FUSION=1).stdout.startswith("degraded")
    doctor("status", *command, expect=3, GGML_VK_DISABLE_GRAPH_OPTIMIZE=1)
    assert "stale" in doctor("status", *command, expect=3, GGML_VK_DISABLE_F16=1).stdout
    doctor("forget")
    doctor("status", *command, expect=3)


def test_a_fault_in_replays_is_avoided_by_the_variable_that_turns_graphs_off(doctor, server):
    doctor.variables |= {"GGML_FAULT": "stale-replay", "GGML_FAMILY": "ROCm"}
    command = (*server, "-ub", 1, "-ngl", 99)
    report = check(doctor, *command)
    assert results(report) == {"hip": "fail", "hip_no_graphs": "pass"}
    assert {(case["device"], case["mode"]) for case in report["failures"]} == {("hip:0", "replay")}
    assert doctor("env", *command).stdout.endswith("\nexport GGML_CUDA_DISABLE_GRAPHS=1\n")


def test_no_variable_is_given_unless_the_layer_passed_under_it(doctor, server):
    doctor.variables["GGML_FAULT"] = "lost-device"
    report = check(doctor, *server, "-ngl", 99, expect=1)
    assert list(results(report).values()) == ["fail"] * 4
    assert "ErrorDeviceLost" in report["failures"][0]["detail"]
    assert doctor("env", *server, "-ngl", 99, expect=1).stdout == ""


def test_the_command_chooses_the_device(doctor, server):
    def reason(*arguments, **variables):
        return doctor("check", *arguments, expect=3, **variables).stdout

    assert results(check(doctor, *server, "-ub", 2, "--device", "none")) == {"cpu": "pass"}
    assert "it would use Vulkan0" in reason("--backend", "cpu", *server)
    assert "names CUDA0" in reason(*server, "-dev", "CUDA0")
    assert "--split-mode row" in reason(*server, "-sm", "row")
    assert "--moe-cache-mib" in reason(*server, LLAMA_ARG_MOE_CACHE_MIB=512)
    assert "only CUDA, ROCm and Vulkan" in reason(*server, GGML_FAMILY="SYCL")
    doctor("status", *server, expect=3)
    assert "llama_cpp alone" in doctor("check", "--backend", "vulkan", expect=2).stderr
