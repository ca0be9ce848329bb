"""The files that scripts/release has made, in a root whose only system libraries are glibc 2.28's."""

import json
import os
import pathlib
import re

from installed import assert_needs_only_glibc, run

RELEASE = pathlib.Path(os.environ["FMOE_RELEASE"])
TOOLS = RELEASE / "tools"
SYSROOT = TOOLS / "x86_64-conda-linux-gnu/sysroot"
QUICK_CHECK = ("--level", "quick", "--backend", "cpu", "--json", "-")


def on_old_glibc(doctor, *command):
    return run(
        *("bwrap", "--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys", "--tmpfs", "/tmp"),
        *("--ro-bind", SYSROOT / "lib64", "/lib64", "--ro-bind", RELEASE, RELEASE),
        *("--bind", doctor.home, doctor.home, "--chdir", doctor.home),
        *command,
        env=doctor.variables,
    )


def unpack_archive(doctor):
    (archive,) = RELEASE.glob("untried/*.tar.gz")
    run("tar", "-xzf", archive, "-C", doctor.home)
    (prefix,) = doctor.home.glob("fmoe-doctor-*-linux-*")
    return prefix


def assert_passes(doctor, program, python):
    report = json.loads(on_old_glibc(doctor, program, *QUICK_CHECK, "--python", python))
    doctor.validate(report)
    assert report["verdict"] == "safe"


def test_the_root_has_that_glibc(doctor):
    assert "version 2.28" in on_old_glibc(doctor, "/lib64/libc.so.6")


def test_the_archive_checks_and_serves_a_c_program(doctor):
    prefix = unpack_archive(doctor)
    assert_passes(doctor, prefix / "bin/fmoe-doctor", "none")
    run(
        *(
            TOOLS / "bin/x86_64-conda-linux-gnu-gcc",
            doctor.root / "examples/align.c",
            "-o",
            doctor.home / "align",
        ),
        *(f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lfmoe"),
    )
    assert on_old_glibc(doctor, "./align") == "safe, tuned: 12 slots for experts 0 2 3\n"


def test_pip_takes_the_wheel_and_python_loads_its_library(doctor):
    (wheel,) = RELEASE.glob("untried/*-py3-none-manylinux_2_28_x86_64.whl")
    python = doctor.home / "venv/bin/python"
    on_old_glibc(
        doctor, TOOLS / "bin/python", "-m", "venv", "--system-site-packages", "--without-pip", "venv"
    )
    on_old_glibc(doctor, python, "-m", "pip", "install", "--no-index", wheel)
    assert_passes(doctor, python.with_name("fmoe-doctor"), python)
    script = "import fmoe_doctor; print(fmoe_doctor.selection()['moe_align'])"
    assert on_old_glibc(doctor, python, "-c", script) == "tuned\n"
    for path in (python.with_name("fmoe-doctor"), *doctor.home.rglob("libfmoe.so.1")):
        assert_needs_only_glibc(path)


def test_both_binaries_hold_the_code_for_every_gpu(doctor):
    prefix = unpack_archive(doctor)
    for path in (prefix / "bin/fmoe-doctor", prefix / "lib/libfmoe.so.1"):
        assert_needs_only_glibc(path)
        content = path.read_bytes()
        assert set(re.findall(rb"\n\.target (sm_\d+)", content)) == {b"sm_60", b"sm_80"}
        assert set(re.findall(rb"amdgcn-amd-amdhsa--(gfx[0-9]+a?)", content)) == set(
            b"gfx90a gfx942 gfx950 gfx1030 gfx1100 gfx1101 gfx1151 gfx1200 gfx1201".split()
        )
