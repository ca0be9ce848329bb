"""The cuda back end against a stand-in driver with two devices, whose launches do nothing."""

import pytest

QUICK = ("--level", "quick")


@pytest.fixture(autouse=True)
def stand_in_driver(doctor):
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (doctor.home / name).symlink_to(doctor.libraries / "driver.so")
    del doctor.variables["CUDA_VISIBLE_DEVICES"]
    doctor.variables.update(LD_LIBRARY_PATH=str(doctor.home), FMOE_NVRTC="none")


def own_findings(report):
    # Rules may also have something to say about the machine that runs the tests.
    return [found["id"] for found in report["findings"] if found["id"] not in report["facts"]["rules"]]


def verdicts(report):
    return [device["verdict"] for device in report["devices"]]


def test_launches_that_do_nothing_are_unsafe(doctor):
    report = doctor.report(*QUICK, "--python", "none", expect=1)
    assert (report["scope"], verdicts(report)) == ("gpu", ["unsafe", "unsafe"])
    selected = {op: impl for op, impl in report["chosen"].items() if impl and not op.startswith("cpu_")}
    assert selected == {"handshake": "eager"}, "only what launches nothing is left"
    assert report["devices"][1]["pci"] == "0000:01:00.0"
    assert report["devices"][0]["code"]["router"]["compiler"] == "embedded PTX for sm_80"
    doctor("run", "--", "true", expect=1)
    assert "device masks" in doctor("status", expect=3, CUDA_VISIBLE_DEVICES="1").stdout


def test_a_busy_gpu_is_left_alone_and_keeps_its_record(doctor):
    second = (*QUICK, "--device", 1)
    report = doctor.report(*second, STAND_IN="second-busy", expect=3)
    assert (report["cases"], verdicts(report)) == ([], ["unverified"])
    doctor(*second, "--allow-busy", STAND_IN="second-busy", expect=1)
    before = next(doctor.state.glob("*/cuda-*.json")).read_text()
    doctor.start(*second, STAND_IN="second-busy").communicate()
    assert next(doctor.state.glob("*/cuda-*.json")).read_text() == before


@pytest.mark.parametrize("behaviour", ["no-device", "no-context"])
def test_a_gpu_that_cannot_be_reached_is_unverified(doctor, behaviour):
    out = doctor("--backend", "cuda", STAND_IN=behaviour, expect=3).stdout
    assert "CUDA_ERROR_STAND_IN" in out
    assert "\x1b" not in out
    doctor("status", expect=3)


@pytest.mark.parametrize(
    ("behaviour", "finding"),
    [("old-driver", "compiler-passed-over"), ("compiler-aborts", "compiler-crashed")],
)
def test_a_bad_compiler_gives_way_to_the_embedded_code(doctor, behaviour, finding):
    arguments = (*QUICK, "--device", 0, "--only", "router/tuned/*")
    report = doctor.report(
        *arguments, STAND_IN=behaviour, FMOE_NVRTC=doctor.libraries / "driver.so", expect=1
    )
    assert own_findings(report) == [finding]
    assert report["devices"][0]["code"]["router"]["compiler"].startswith("embedded PTX")


def test_an_engine_that_cannot_start_is_unverified(doctor):
    (doctor.home / "site/freetoken").mkdir(parents=True)
    (doctor.home / "site/freetoken/__init__.py").write_text("raise ImportError")
    report = doctor.report(
        *QUICK, "--device", 0, "--only", "*/freetoken.*", PYTHONPATH=doctor.home / "site", expect=3
    )
    assert own_findings(report) == ["engine-unusable"]


def test_rocm_without_a_runtime_is_unverified(doctor):
    assert "no libamdhip64" in doctor("--backend", "hip", FMOE_HIP="none", expect=3).stdout


def test_a_fabric_that_is_not_ready_is_the_root_cause(doctor):
    findings = doctor.report("--backend", "cuda", STAND_IN_INIT=802, expect=3)["findings"]
    assert [(found["id"], found["caused_by"]) for found in findings[:2]] == [
        ("fabric-manager-not-ready", ""),
        ("gpu-unusable", "fabric-manager-not-ready"),
    ]


def test_compiling_needs_a_compiler(doctor):
    assert (
        "no hipRTC"
        in doctor("compile", "--target", "gfx942", FMOE_HIP="none", FMOE_HIPRTC="none", expect=3).stdout
    )
    doctor("compile", FMOE_HIPRTC="none", expect=3)
    doctor("compile", "--target", "gfx942:bad+", expect=2)
    assert "not 'h100'" in doctor("compile", "--target", "sm_90,h100", expect=2).stderr


def test_a_compiler_that_crashes_is_named_with_its_target(doctor):
    crashing = {"STAND_IN": "compiler-aborts", "FMOE_NVRTC": doctor.libraries / "driver.so"}
    assert "crashed or hung for sm_90" in doctor("compile", "--target", "sm_90", expect=1, **crashing).stdout
