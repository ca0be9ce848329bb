"""The facts, rules from a file, and damaged hosts."""

import json
import os
import pathlib

import pytest
from staged_hosts import AMD, NVIDIA, SITE, driver, probe, run_probe, stage, torch
from stub_libraries import fat_binary, shared_object

EXTENSION = f"{SITE}/vllm/_moe_C.abi3.so"


def test_a_rule_can_be_short_of_facts(doctor):
    facts = probe(doctor, "host", {**NVIDIA, "proc/driver/nvidia/version": "garbled"})["facts"]
    assert (facts["rules"]["libcuda-mismatch"], facts["rules"]["libcuda-stub"]) == (
        "short-of-facts",
        "unmatched",
    )
    assert facts["rules_short_of"]["libcuda-mismatch"] == ["/nvidia/kernel_module"]


@pytest.mark.parametrize(
    "damage", ["", "\0\xff{", "9" * 5000, "include /etc/ld.so.conf", "loop"], ids=range(5)
)
def test_garbled_files_give_no_crash(doctor, damage):
    host = {**NVIDIA, **AMD, "etc/ld.so.cache": "", "proc/self/cgroup": "", "proc/mounts": "", EXTENSION: ""}
    damaged = {
        name: pathlib.PurePath("/" + name) if damage == "loop" else damage for name in host if name[0] != "$"
    }
    assert "kernel_module" not in probe(doctor, "host", {**host, **damaged})["facts"]["nvidia"]


def test_a_cgroups_cached_files_count_as_available(doctor):
    host = {
        **NVIDIA,
        "sys/fs/cgroup/memory.max": str(32 << 30),
        "sys/fs/cgroup/memory.current": str(31 << 30),
        "sys/fs/cgroup/memory.stat": f"anon {21 << 30}\ninactive_file {8 << 30}\nactive_file {2 << 30}\n",
    }
    assert probe(doctor, "host", host)["facts"]["system"]["available_mib"] == 11 << 10


def make_huge(path):
    with path.open("w") as file:
        file.truncate(1 << 40)


@pytest.mark.parametrize("path", [f"{SITE}/torch/version.py", "proc/driver/nvidia/version", EXTENSION])
@pytest.mark.parametrize(
    "make",
    [
        os.mkfifo,
        make_huge,
        lambda path: path.symlink_to(path.name),
        lambda path: path.write_bytes(b"\x7fELF".ljust(64, b"\0")),
    ],
    ids=["pipe", "huge", "loop", "garbled"],
)
def test_a_file_that_tells_nothing_is_unknown_with_the_reason(doctor, path, make):
    variables = stage(doctor.home / "host", {**NVIDIA, EXTENSION: shared_object(fat_binary("sm_90"))})
    (doctor.home / "host" / path).unlink()
    make(doctor.home / "host" / path)
    report = run_probe(doctor, "--root", "host", **variables)
    (unknown,) = report["facts"]["unknown"]
    assert (unknown["path"], report["findings"]) == ("/" + path, [])
    assert f"/{path}: {unknown['reason']}" in doctor("probe", "--root", "host", **variables).stdout


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({}, "system"),
        ({"venv/pyvenv.cfg": "home = /usr/bin"}, "venv"),
        ({"venv/pyvenv.cfg": "uv = 0.9.5"}, "uv"),
        ({"venv/conda-meta/history": ""}, "conda"),
    ],
)
def test_the_kind_of_environment_is_named(doctor, files, kind):
    assert probe(doctor, "host", {**NVIDIA, **files})["facts"]["environment"]["kind"] == kind


@pytest.mark.parametrize(
    "pointer",
    [
        {f"{SITE}/vllm.pth": "/src"},
        {f"{SITE}/__editable___vllm_finder.py": "MAPPING: dict[str, str] = {'vllm': '/src/vllm'}"},
    ],
)
def test_an_editable_install_is_read_where_it_lies(doctor, pointer):
    source = {"src/vllm/_moe_C.abi3.so": shared_object(fat_binary("sm_80"))}
    (finding,) = probe(doctor, "host", {**NVIDIA, **pointer, **source})["findings"]
    assert "/src/vllm/_moe_C.abi3.so is built for sm_80" in finding["message"]


@pytest.mark.parametrize(
    ("folder", "stated", "version"),
    [
        ("opt/rocm/lib", {"opt/rocm/.info/version": "6.4.0-123"}, "6.4.0-123"),
        ("opt/rocm/core/lib", {"opt/rocm/core/.info/version": "10.0.0"}, "10.0.0"),
        ("usr/lib64", {"usr/lib64/librocm-core.so.1.0.70101": ""}, "7.1.1"),
        (f"{SITE}/_rocm_sdk_core/lib", {f"{SITE}/_rocm_sdk_core/.info/version": "7.14.0"}, "7.14.0"),
    ],
)
def test_rocm_is_found_wherever_it_lives(doctor, folder, stated, version):
    libraries = {
        f"{folder}/lib{name}": "" for name in ("amdhip64.so.7", "rocblas.so.5.1", "hipblaslt.so.1.2")
    }
    facts = probe(doctor, "host", {**AMD, **libraries, **stated})["facts"]
    assert (facts["hip"]["rocm_version"], facts["hip"]["runtime_library"]) == (
        version,
        f"/{folder}/libamdhip64.so.7",
    )
    assert [facts["toolchain"][name]["version"] for name in ("rocblas", "hipblaslt")] == ["5.1", "1.2"]


def test_the_root_cause_comes_first_with_its_fix_and_consequences(doctor):
    fault = {**driver("570.86.15"), EXTENSION: shared_object(fat_binary("compute_80/9.0"))}
    del doctor.variables["CUDA_VISIBLE_DEVICES"]
    lines = doctor(
        "probe", "--root", "host", expect=1, **stage(doctor.home / "host", {**NVIDIA, **fault})
    ).stdout.splitlines()
    assert lines[0].startswith("1 error, 0 warnings")
    assert [line.split(":")[0].strip() for line in lines[2:6]] == [
        "error driver-too-old-for-cuda-13",
        "fix",
        "see",
        "and so ptx-newer-than-driver",
    ]


def test_packages_can_be_given_apart(doctor):
    stage(doctor.home / "elsewhere", torch(cuda="13.0"))
    report = probe(doctor, "host", AMD, "--site-packages", doctor.home / "elsewhere" / SITE)
    assert [found["id"] for found in report["findings"]] == ["cuda-torch-on-amd"]


RULE = {
    "id": "mine",
    "severity": "error",
    "symptom": "slow",
    "when": [{"fact": "/torch/version", "below": "2.12"}],
    "message": "torch is {/torch/version}.",
}


def test_a_file_adds_rules(doctor):
    (doctor.home / "rules.json").write_text(json.dumps([RULE]))
    (finding,) = probe(doctor, "host", NVIDIA, "--rules", "rules.json")["findings"]
    assert (finding["message"], finding["evidence"]) == ("torch is 2.11.0.", {"/torch/version": "2.11.0"})


def test_a_misspelt_path_is_named_and_the_other_rules_still_hold(doctor):
    misspelt = {**RULE, "id": "slip", "when": [{"fact": "/torch/verison", "below": "2.12"}]}
    (doctor.home / "rules.json").write_text(json.dumps([misspelt, RULE]))
    mine, slip = probe(doctor, "host", NVIDIA, "--rules", "rules.json")["findings"]
    assert (mine["id"], slip["id"], slip["severity"]) == ("mine", "rule-names-no-fact", "warning")
    assert "rules.json: the rule slip reads /torch/verison" in slip["message"]
    assert "/torch/version" in slip["fix"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"when": [{"fact": "/a", "under": 1}]}, "unknown test 'under'"),
        ({"severity": "fatal"}, "'fatal'"),
        ({"when": [{"fact": "/a", "below": 2.2}]}, "a version in quotes"),
        ({"when": [{"fact": "/a", "at_least": "new"}]}, "a version in quotes"),
        ({"id": "libcuda-stub"}, "taken"),
        ({"fix": "x"}, "'fix' is unknown"),
        ({"when": []}, "must list"),
        ({"message": 3}, "should be text"),
    ],
)
def test_a_bad_rule_names_its_cause(doctor, change, cause):
    (doctor.home / "rules.json").write_text(json.dumps({**RULE, **change}))
    assert cause in doctor("probe", "--rules", "rules.json", expect=2).stderr
