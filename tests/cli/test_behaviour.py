"""`probe --behaviour` against a stand-in driver and stand-in packages, healthy and with one fault each."""

import subprocess
import sys

import pytest
from staged_hosts import SITE, package, root_causes, run_probe, stage, torch
from stub_libraries import shared_object

TORCH = {
    **torch(cuda="13.0"),
    f"{SITE}/torch/__init__.py": "import unittest.mock as m\n__getattr__ = lambda name: m.MagicMock()",
}
TRITON = {f"{SITE}/triton/__init__.py": "__version__ = '3.6.0'"}
FAILING_TOOL = "#!/bin/sh\necho 'fatal error: planted' >&2\nexit 1"


@pytest.fixture(autouse=True)
def stand_in_driver(doctor):
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (doctor.home / name).symlink_to(doctor.libraries / "driver.so")
    doctor.variables["LD_LIBRARY_PATH"] = str(doctor.home)


def try_driver(doctor, behaviour, *arguments, **variables):
    return run_probe(doctor, "--behaviour", "--python", "none", *arguments, STAND_IN=behaviour, **variables)


def try_packages(doctor, files, *arguments, **variables):
    stage(doctor.home / "packages", files)
    for tool in (doctor.home / "packages").glob("bin/*"):
        tool.chmod(0o755)
    python = doctor.home / "python"
    # With none of the machine's own packages.
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"')
    python.chmod(0o755)
    site = doctor.home / "packages" / SITE
    return run_probe(doctor, "--behaviour", "--python", python, *arguments, PYTHONPATH=site, **variables)


def alarms(report):
    return {found["id"]: found for found in root_causes(report) if found["severity"] != "note"}


def test_a_healthy_driver_gives_no_alarm(doctor):
    report = try_driver(doctor, "")
    behaviour = report["facts"]["behaviour"]
    assert (alarms(report), behaviour["peers_work"], len(behaviour["peers"])) == ({}, True, 2)
    for device in behaviour["devices"]:
        assert (device["lost_copies"], device["pinned_mib"]) == (0, device["pin_bound_mib"] // 64 * 64)
        assert device["upload_gb_s"] > 0


@pytest.mark.parametrize(
    ("behaviour", "finding", "says"),
    [
        ("pin-cap", "pinned-memory-capped", "Only 64 MiB"),
        ("later-copies-lost", "pinned-copies-lost", "23 of 24 copies"),
        ("copies-fail", "transfers-untried", "(719)"),
        ("peer-writes-lost", "peer-writes-lost", "cuda:0 can write to cuda:1"),
        ("peer-writes-hang", "peer-writes-lost", "NCCL_P2P_DISABLE=1"),
    ],
)
def test_a_driver_that_misbehaves_is_named(doctor, behaviour, finding, says):
    report = try_driver(doctor, behaviour, "--timeout", 5)
    assert list(alarms(report)) == [finding]
    assert says in report["findings"][0]["message"] + report["findings"][0]["fix"]


@pytest.mark.parametrize(
    ("name", "behaviour", "tried"),
    [
        ("nvidia-cuda-mps-server", "second-busy", 2),
        ("nvidia-cuda-mps-server", "second-busy,mps-client", 1),
        ("gnome-remote-desktop-daemon", "second-busy", 2),
        ("rustdesk", "second-busy", 2),
        ("TeamViewer_Desktop", "second-busy", 2),
        ("python3", "second-busy", 1),
    ],
)
def test_a_service_that_only_holds_a_context_does_not_make_a_gpu_busy(doctor, name, behaviour, tried):
    (doctor.home / name).symlink_to("/bin/cat")
    with subprocess.Popen(["cat"], executable=doctor.home / name, stdin=subprocess.PIPE) as process:
        report = try_driver(doctor, behaviour, STAND_IN_PID=process.pid)
    assert len(report["facts"]["behaviour"]["devices"]) == tried


def test_lost_peer_writes_are_no_alarm_once_the_fix_is_applied(doctor):
    assert alarms(try_driver(doctor, "peer-writes-lost", NCCL_P2P_DISABLE=1)) == {}


@pytest.mark.parametrize(
    ("code", "says"),
    [
        (802, "NVSwitch"),
        (803, "different versions"),
        (804, "compat"),
        (877, "does not know that code"),
    ],
)
def test_a_driver_that_does_not_start_is_explained(doctor, code, says):
    (root,) = alarms(run_probe(doctor, "--python", "none", STAND_IN_INIT=code)).values()
    assert root["severity"] == "error"
    assert says in root["message"]


def test_an_unknown_error_is_explained_only_where_a_gpu_is_expected(doctor):
    # A driver with no GPU behind it gives 999 too.
    assert alarms(run_probe(doctor, "--python", "none", STAND_IN_INIT=999)) == {}
    report = doctor.report("--backend", "cuda", "--python", "none", STAND_IN_INIT=999, expect=3)
    assert "nvidia-uvm" in alarms(report)["gpu-unusable"]["message"]


def loading(*libraries):
    lines = "".join(f"ctypes.CDLL(os.path.join(os.path.dirname(__file__), {name!r}))\n" for name in libraries)
    files = {f"{SITE}/mori/{name}": shared_object() for name in libraries}
    return {**TORCH, **files, f"{SITE}/mori/__init__.py": "import ctypes, os\n" + lines}


@pytest.mark.parametrize(
    ("libraries", "expected"),
    [
        (("a/libamdhip64.so.7", "b/libamdhip64.so"), ["runtime-loaded-twice"]),
        (("a/libamdhip64.so.7",), []),
        (("a/libcudart.so.12", "b/libcudart.so.13"), ["two-cuda-majors-loaded"]),
        (("a/libcudart.so.13", "b/libcudart.so.13"), []),
    ],
)
def test_runtimes_that_meet_in_one_process(doctor, libraries, expected):
    report = try_packages(doctor, loading(*libraries))
    assert report["facts"]["behaviour"]["stack"]["imports"] == {"mori": "loaded"}
    assert list(alarms(report)) == expected


@pytest.mark.parametrize(
    ("source", "fails"), [({}, False), ({f"{SITE}/vllm/_custom_ops.py": "import absent"}, True)]
)
def test_a_failed_import_is_named_with_its_cause(doctor, source, fails):
    found = alarms(try_packages(doctor, {**TORCH, f"{SITE}/vllm/__init__.py": "", **source}))
    assert list(found) == ["import-fails"] * fails
    assert all("No module named 'absent'" in one["message"] for one in found.values())


def test_a_torch_that_cannot_start_is_named(doctor):
    report = try_packages(doctor, {**TORCH, f"{SITE}/torch/__init__.py": "raise OSError('planted')"})
    assert "planted" in alarms(report)["stack-unusable"]["message"]


@pytest.mark.parametrize("source", ["", "raise OSError('planted')"])
def test_a_torch_that_cannot_be_imported_is_named_with_no_gpu(doctor, source):
    report = try_packages(doctor, {**TORCH, f"{SITE}/torch/__init__.py": source}, STAND_IN_INIT="100")
    assert ("planted" in alarms(report).get("stack-unusable", {}).get("message", "")) == bool(source)


def test_a_c_compiler_that_fails_explains_triton(doctor):
    report = try_packages(
        doctor, {**TORCH, **TRITON, "bin/cc": FAILING_TOOL}, CC=doctor.home / "packages/bin/cc"
    )
    assert [
        (found["id"], found["caused_by"]) for found in report["findings"] if found["severity"] != "note"
    ] == [("c-compile-fails", ""), ("triton-kernel-fails", "c-compile-fails")]
    assert "fatal error: planted" in report["findings"][0]["message"]


def test_a_c_compiler_that_works_builds_an_extension(doctor):
    assert try_packages(doctor, TRITON)["facts"]["behaviour"]["c_compiler"]["works"]


def test_a_triton_that_cannot_compile_is_never_a_pass(doctor):
    stage(doctor.home / "packages", TRITON)
    report = run_probe(doctor, "--target", "gfx1101", PYTHONPATH=doctor.home / "packages" / SITE)
    assert "triton-probe-failed" in alarms(report)
    assert "histogram_folds" not in report["facts"]["triton"]


@pytest.mark.parametrize(("nvcc", "expected"), [(FAILING_TOOL, ["nvcc-compile-fails"]), ("#!/bin/sh", [])])
def test_nvcc_is_tried_where_an_engine_needs_it(doctor, nvcc, expected):
    files = {**TORCH, **package("flashinfer_python", "0.6.15"), "bin/nvcc": nvcc}
    report = try_packages(doctor, files, CUDA_HOME=doctor.home / "packages")
    assert (list(alarms(report)), report["facts"]["behaviour"]["nvcc"]["works"]) == (expected, not expected)


def test_an_illegal_instruction_explains_its_engine(doctor):
    engine = {f"{SITE}/freetoken/__init__.py": "import os\nos.kill(os.getpid(), 4)"}
    stage(doctor.home / "packages", {**TORCH, **engine})
    del doctor.variables["CUDA_VISIBLE_DEVICES"]
    arguments = ("--level", "quick", "--device", 0, "--only", "moe_align/freetoken.*")
    report = doctor.report(
        *arguments, PYTHONPATH=doctor.home / "packages" / SITE, FMOE_NVRTC="none", expect=3
    )
    assert [(found["id"], found["caused_by"]) for found in report["findings"][:2]] == [
        ("illegal-instruction", ""),
        ("engine-unusable", "illegal-instruction"),
    ]
