"""The workers' bytecode must never run anything but what the installed source says."""

import os
import subprocess
import sys

import pytest
from staged_hosts import SITE, stage, torch

IMPORT = """
import sys
from fmoe_worker.bytecode import keep_in
keep_in("cache")
compiled = []
sys.addaudithook(lambda event, facts: event == "compile" and compiled.append(facts[1]))
import subject
print(subject.VALUE, "compiled" if subject.__file__ in compiled else "kept")
"""


@pytest.fixture
def subject(doctor):
    path = doctor.home / "subject.py"
    path.write_text("VALUE = 'first'")
    return path


def imported(doctor, *flags):
    # The package is copied, so that a Python that writes bytecode leaves none in the source tree.
    package = doctor.home / "fmoe_worker"
    package.mkdir(exist_ok=True)
    (package / "bytecode.py").write_text((doctor.root / "python/fmoe_worker/runtime/bytecode.py").read_text())
    command = [sys.executable, *flags, "-c", IMPORT]
    return subprocess.check_output(command, cwd=doctor.home, env={}, text=True).strip()


def entries(doctor):
    return list((doctor.home / "cache").iterdir())


def test_a_source_is_compiled_once_until_its_content_changes(doctor, subject):
    assert [imported(doctor, "-B") for _ in range(2)] == ["first compiled", "first kept"]
    before = subject.stat()
    subject.write_text("VALUE = 'other'")
    os.utime(subject, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert imported(doctor, "-B") == "other compiled"


def test_optimised_code_is_kept_apart(doctor, subject):
    subject.write_text("VALUE = __debug__")
    assert [imported(doctor, flags) for flags in ("-BO", "-B")] == ["False compiled", "True compiled"]


@pytest.mark.usefixtures("subject")
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda entry: entry[:-5], lambda entry: entry.replace(b"first", b"wrong")],
    ids=["empty", "cut", "changed"],
)
def test_a_damaged_entry_is_replaced(doctor, damage):
    imported(doctor, "-B")
    (entry,) = entries(doctor)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [imported(doctor, "-B") for _ in range(2)] == ["first compiled", "first kept"]


@pytest.mark.usefixtures("subject")
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_is_not_read(doctor, mode):
    imported(doctor, "-B")
    (doctor.home / "cache").chmod(mode)
    assert imported(doctor, "-B") == "first compiled"


@pytest.mark.usefixtures("subject")
def test_a_folder_that_cannot_be_made_costs_only_time(doctor):
    (doctor.home / "cache").write_text("a file")
    assert imported(doctor, "-B") == "first compiled"


@pytest.mark.usefixtures("subject")
def test_a_python_that_keeps_its_own_is_left_alone(doctor):
    assert (imported(doctor), entries(doctor)) == ("first compiled", [])


def test_a_check_keeps_its_workers_bytecode_and_a_probe_writes_none(doctor):
    (doctor.home / "libcuda.so.1").symlink_to(doctor.libraries / "driver.so")
    packages = {
        **torch(cuda="13.0"),
        f"{SITE}/torch/__init__.py": "raise ImportError('a stand-in for torch')",
        f"{SITE}/freetoken/__init__.py": "",
    }
    stage(doctor.home / "packages", packages)
    doctor.variables.update(LD_LIBRARY_PATH=str(doctor.home), PYTHONPATH=str(doctor.home / "packages" / SITE))
    doctor.variables.update(FMOE_CACHE_DIR=str(doctor.home / "cache"), PYTHONDONTWRITEBYTECODE="1")
    assert "a stand-in for torch" in doctor("probe", "--behaviour", "--python", sys.executable).stdout
    assert not list(doctor.home.glob("cache/bytecode/*"))
    doctor("--level", "quick", "--only", "*/freetoken.*", "--python", sys.executable, expect=3)
    assert any(b"a stand-in for torch" in path.read_bytes() for path in doctor.home.glob("cache/bytecode/*"))
