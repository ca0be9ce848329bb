"""What a verdict leaves out, whose record `run` uses, and what the gate refuses."""

import json
import subprocess
import sys

import pytest
from report_support import TINY, healthy, on_devices, save

OUTPUTS = ("json", "junit", "markdown", "html", "prometheus", "labels")


def test_an_engine_that_was_not_run_shows_in_every_output(doctor):
    (doctor.home / "site/vllm").mkdir(parents=True)
    (doctor.home / "site/vllm/__init__.py").touch()
    options = [word for kind in OUTPUTS for word in (f"--{kind}", f"out.{kind}")]
    screen = doctor(
        *(sys.executable if word == "none" else word for word in TINY), *options, PYTHONPATH="site"
    ).stdout
    (line,) = (line for line in screen.splitlines()[:10] if line.startswith("not checked") and "vllm" in line)
    assert "installed, but engines' kernels need a GPU" in line
    for kind in OUTPUTS:
        assert "vllm" in (doctor.home / f"out.{kind}").read_text(), kind
    doctor.validate(json.loads((doctor.home / "out.json").read_text()))
    for command in (("matrix", "out.json"), ("diff", "out.json", "out.json")):
        assert "need a GPU" in doctor(*command).stdout
        assert '"what": "vllm"' in doctor(*command, "--json", "-").stdout


def test_run_uses_the_record_of_the_commands_own_environment(doctor):
    for name in ("checked", "other"):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", doctor.home / name], check=True)
        script = doctor.home / name / "bin/serve"
        script.write_text(f"#!{script.parent}/python\nprint('started')\n")
        script.chmod(0o755)
    assert doctor("run", "--check", "--level", "quick", "--", "checked/bin/serve").stdout == "started\n"
    assert "other/bin/python" in doctor("run", "--", "nohup", "other/bin/serve", expect=3).stderr
    doctor("run", "--", "true", VIRTUAL_ENV=doctor.home / "other", expect=3)
    stale = doctor("run", "--", "env", "CUDA_LAUNCH_BLOCKING=1", "checked/bin/serve", expect=3)
    assert "CUDA_LAUNCH_BLOCKING" in stale.stderr
    assert "--python" in doctor("run", "--", "uv", "run", "serve", expect=3).stderr


def with_error(message, **evidence):
    finding = {"id": "no-code", "severity": "error", "message": message, "fix": "", "evidence": evidence}
    return {**healthy(), "verdict": "unsafe", "findings": [finding]}


@pytest.mark.parametrize(
    ("message", "evidence", "is_new"),
    [
        ("torch 2.9 in /b/lib.so has no code for sm_90", {"package": "torch"}, False),
        ("It lacks code.", {"package": "torch", "more": "x"}, False),
        ("torch 2.8 in /a/lib.so has no code for sm_90", {"package": "vllm"}, True),
        ("vllm 2.8 in /a/lib.so has no code for sm_90", {}, True),
        ("torch 2.8 in /a/lib.so has no code for sm_120", {"package": "torch"}, True),
    ],
)
def test_an_error_is_known_only_about_the_same_thing(doctor, message, evidence, is_new):
    old = save(doctor, "a", with_error("torch 2.8 in /a/lib.so has no code for sm_90", package="torch"))
    doctor("diff", old, save(doctor, "b", with_error(message, **evidence)), expect=int(is_new))


def test_a_baseline_that_checked_nothing_is_refused(doctor):
    skipped = healthy()
    for case in skipped["cases"]:
        case["status"] = "skip"
    for baseline in (skipped, {**healthy(), "cases": []}):
        path = save(doctor, "a", baseline)
        for command in (("diff", path, path), (*TINY, "--baseline", path), ("fleet", "--baseline", path)):
            assert "no case ran" in doctor(*command, expect=2).stderr


def test_a_device_that_the_baseline_missed_is_held_to_another(doctor):
    before, after = (on_devices(healthy(), "hip:0", "hip:1") for _ in range(2))
    for name in ("cases", "selection"):
        before[name] = [item for item in before[name] if item["device"] == "hip:0"]
    after["cases"].pop()
    assert (
        "now missing" in doctor("diff", save(doctor, "a", before), save(doctor, "b", after), expect=1).stdout
    )


def test_a_plug_in_that_declines_real_batches_is_not_what_was_required(doctor):
    report = healthy()
    for case in report["cases"]:
        if case["impl"] == "tuned":
            case.update(impl="plugin.shy", status="pass" if ",T=0," in case["id"] else "skip")
    path = save(doctor, "a", report)
    result = doctor("diff", path, path, "--require", "moe_align=plugin.shy", expect=1)
    assert "declined every real batch" in result.stdout


def test_probe_writes_four_formats_and_can_be_strict(doctor):
    rule = {
        "id": "mine",
        "severity": "warning",
        "symptom": "s",
        "message": "Mind the gap.",
        "workaround": "w",
    }
    save(doctor, "rules", [{**rule, "when": [{"fact": "/host/os", "exists": True}]}])
    options = [word for kind in OUTPUTS[:4] for word in (f"--{kind}", f"out.{kind}")]
    doctor("probe", "--python", "none", "--rules", "rules.json", *options)
    assert "<testsuites" in (doctor.home / "out.junit").read_text()
    for kind in ("markdown", "html"):
        assert "Mind the gap" in (doctor.home / f"out.{kind}").read_text()
    doctor("probe", "--python", "none", "--rules", "rules.json", "--strict", expect=1)
