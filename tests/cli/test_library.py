"""libfmoe and the Python package, after a real check, each in a process of its own."""

import json
import os
import shutil
import subprocess
import sys

import pytest


def start(doctor, *command, expect=0, **variables):
    done = subprocess.run(
        command,
        env={**doctor.variables, **variables},
        cwd=doctor.home,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


def python(doctor, *arguments, **options):
    return start(doctor, sys.executable, "-B", *arguments, **options)


def ask(doctor, expression, **variables):
    script = f"import fmoe_doctor as f, json, sys; print(json.dumps({expression}))"
    return json.loads(python(doctor, "-c", script, **variables))


@pytest.fixture(scope="module")
def checked(new_doctor, tmp_path_factory):
    doctor = new_doctor(tmp_path_factory.mktemp("checked"))
    doctor.lib = doctor.libraries.parent / "lib"
    if "san.so" in start(doctor, "readelf", "-d", doctor.lib / "libfmoe.so"):
        pytest.skip("a sanitized library loads only into a sanitized program")
    (doctor.home / "site/triton-3.7.1.dist-info").mkdir(parents=True)
    doctor.variables["PYTHONPATH"] = f"{doctor.lib}/python3/dist-packages:{doctor.home}/site"
    assert ask(doctor, "[r := f.selection(), r.verdict, 'no record' in r.reason]") == [{}, "unverified", True]
    report = "[bool(r := f.check(level='quick')), r.verdict, r['level'], 'torch' in sys.modules]"
    assert ask(doctor, report) == [True, "safe", "quick", False]
    return doctor


def test_the_c_example(checked):
    flags = [
        "-std=c99",
        "-pedantic",
        "-Wall",
        "-Werror",
        f"-I{checked.root}/library",
        f"-Wl,-rpath,{checked.lib}",
    ]
    start(checked, "cc", *flags, checked.root / "examples/align.c", checked.lib / "libfmoe.so", "-o", "align")
    assert start(checked, "./align") == "safe, tuned: 12 slots for experts 0 2 3\n"
    assert start(checked, "./align", FMOE_MOE_ALIGN_IMPL="portable").startswith("safe, portable: 12 slots")
    assert "no record" in start(checked, "./align", FMOE_STATE_DIR="/nonexistent", expect=3)
    # What `run` exports must not make the record stale.
    assert checked("run", "--", "./align", FREETOKEN_MOE_ALIGN_IMPL="torch").stdout.startswith("safe, tuned")


def test_only_the_header_s_functions_are_exported(checked):
    symbols = start(checked, "nm", "-D", "--defined-only", checked.lib / "libfmoe.so")
    exported = {line.split()[2].split("@")[0] for line in symbols.splitlines()} - {"FMOE_1"}
    words = (checked.root / "library/fmoe.h").read_text().split()
    assert exported == {word.split("(")[0] for word in words if word.startswith("fmoe_") and "(" in word}


def test_selection_agrees_with_status(checked):
    status = checked.report("status")
    assert ask(checked, "[r := f.selection(), r.json['fingerprint']]") == [
        status["chosen"],
        status["fingerprint"],
    ]
    assert ask(checked, "f.selection()['router']", FMOE_ROUTER_IMPL="portable") == "portable"
    old, new = (checked.home / f"site/triton-{version}.dist-info" for version in ("3.7.1", "3.8.0"))
    old.rename(new)
    try:
        assert ask(checked, "[r := f.selection(), r.reason]") == [
            {},
            checked.report("status", expect=3)["reason"],
        ]
    finally:
        new.rename(old)


def test_another_interpreter_gets_the_last_check_s_kernels(checked):
    other = shutil.copy(os.path.realpath(sys.executable), checked.home / "other-python")
    assert "tuned" in start(
        checked, other, "-B", "-c", "import fmoe_doctor; print(fmoe_doctor.selection()['router'])"
    )


def test_check_takes_options_and_reports_bad_usage(checked):
    failing = (
        "f.check('--fail-fast', only=['router/tuned/eager/*'], inject='tie-order', level='quick', seed=0)"
    )
    assert ask(checked, f"[bool(r := {failing}), r.exit_code, r.verdict]") == [False, 1, "unsafe"]
    assert "UsageError" in python(checked, "-c", "import fmoe_doctor as f; f.check(level='slow')", expect=1)


def test_the_kernels_agree_with_torch(checked):
    assert python(checked, checked.root / "tests/cli/torch_kernels.py", "cpu").count("passed") == 5


def test_the_python_example(checked):
    assert "experts_bf16/tuned on cpu gave [4, 64]" in python(checked, checked.root / "examples/layer.py")


def test_kernels_refuse_a_stale_record(checked):
    script = "import fmoe_doctor as f, torch; f.moe_align(torch.ones(1, 1).int(), 4, 2)"
    assert "NoRecordError: the record is stale" in python(
        checked, "-c", script, TRITON_INTERPRET="1", expect=1
    )
