"""What must hold of every installation."""

import json
import os
import re
import shutil
import subprocess
import sys

GLIBC = re.compile(r"(lib(c|m|dl|pthread|rt)|ld-linux[-\w]*)\.so\.\d")


def run(*command, expect=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == expect, (done.stdout + done.stderr)[-4000:]
    return done.stdout if expect == 0 else done.stderr


def assert_needs_only_glibc(path):
    section = run("readelf", "-d", path)
    needed = re.findall(r"NEEDED.*\[(.*)\]", section)
    assert "libc.so.6" in needed
    assert [name for name in needed if not GLIBC.fullmatch(name)] == []
    assert "RUNPATH" not in section and "RPATH" not in section


def assert_works(doctor, prefix, python=sys.executable):
    """The main job, then the selection from Python and from C, in an empty home."""
    variables = {**doctor.variables, "PYTHONPATH": str(prefix / "lib/python3/dist-packages")}
    doctor.variables = variables

    def use(*command):
        return run(*command, env=variables, cwd=doctor.home)

    doctor.program = str(prefix / "bin/fmoe-doctor")
    report = doctor.report("--level", "quick", "--python", python)
    assert report["verdict"] == "safe"
    script = """import fmoe_doctor as f, json
report = f.check(only="router/*", level="quick")
print(json.dumps([f.selection(), report.verdict, f.__file__, f.cmake_prefix_path()]))"""
    selection, verdict, module, cmake_prefix = json.loads(use(python, "-B", "-c", script))
    assert (selection, verdict) == (report["chosen"], "safe")
    assert module.startswith(str(prefix)) and cmake_prefix.startswith(str(prefix))

    examples = shutil.copytree(doctor.root / "examples", doctor.home / "examples")
    use("cmake", "-S", examples, "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={cmake_prefix}")
    use("ninja", "-C", "out", "align")
    assert use("out/align") == "safe, tuned: 12 slots for experts 0 2 3\n"

    for path in (doctor.program, os.path.join(cmake_prefix, "../libfmoe.so.1")):
        assert_needs_only_glibc(path)


def copy_of_the_source(doctor):
    """What is in the checkout now, committed or not."""
    source = doctor.home / "source"
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=doctor.root).split("\0"):
        if (doctor.root / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(doctor.root / name, source / name)
    return source


def pip_install(doctor, requirement, **options):
    """Returns the new environment. The objects come from ccache; embedded code has no cache."""
    prefix = doctor.home / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    (doctor.home / "tmp").mkdir()
    variables = {
        **os.environ,
        "TMPDIR": str(doctor.home / "tmp"),
        "CCACHE_BASEDIR": str(doctor.home),
        "SKBUILD_BUILD_DIR": "build",
        "CMAKE_ARGS": "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DFMOE_AMD_TARGETS= -DFMOE_PTX_COMPILER=OFF",
    }
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        prefix / "bin/python",
        "install",
        requirement,
        env=variables,
        **options,
    )
    return prefix
