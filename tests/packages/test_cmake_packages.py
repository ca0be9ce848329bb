import os
import re
import shutil

import pytest
from installed import assert_works, run

BUILD = os.environ["FMOE_BUILD"]


def pack(doctor, generator, pattern):
    run("cpack", "--config", f"{BUILD}/CPackConfig.cmake", "-G", generator, "-B", doctor.home / "packed")
    (package,) = (doctor.home / "packed").glob(pattern)
    return package


def test_an_installed_prefix_can_be_moved_and_its_executable_stands_alone(doctor):
    run("cmake", "--install", BUILD, "--prefix", doctor.home / "first")
    prefix = (doctor.home / "first").rename(doctor.home / "moved here")
    assert_works(doctor, prefix)
    doctor.program = shutil.copy(doctor.program, doctor.home)
    shutil.rmtree(prefix)
    doctor("status")
    doctor("--level", "quick", "--only", "router/*")


def test_the_archive(doctor):
    run("tar", "-xzf", pack(doctor, "TGZ", "*.tar.gz"), "-C", doctor.home)
    (prefix,) = doctor.home.glob("fmoe-doctor-*-linux-*")
    assert_works(doctor, prefix)


def test_the_debian_package(doctor):
    package = pack(doctor, "DEB", "fmoe-doctor_*.deb")
    assert [name.split()[0] for name in run("dpkg-deb", "-f", package, "Depends").split(",")] == ["libc6"]
    run("dpkg-deb", "-x", package, doctor.home / "root")
    assert_works(doctor, doctor.home / "root/usr")


def test_missing_libraries_are_named_together(doctor):
    without = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CLI11", "Boost")]
    message = run("cmake", "-S", doctor.root, "-B", doctor.home / "build", *without, expect=1)
    assert "apt-get install libcli11-dev libboost-context-dev" in message


def test_code_is_embedded_for_the_named_gpus_and_for_all_once_tests_are_built(doctor):
    def targets(*options):
        run("cmake", "-S", doctor.root, "-B", doctor.home / "build", "-G", "Ninja", *options)
        return set(re.findall(r"router\.(\w+)\.(?:co|ptx)", (doctor.home / "build/build.ninja").read_text()))

    # Nothing is compiled, so any program will do for the compilers.
    tools = [f"-DFMOE_{name}=/bin/true" for name in ("PTX_COMPILER", "AMD_COMPILER", "AMD_LINKER")]
    assert targets(*tools, "-DFMOE_GPUS=gfx942;gfx1036") == {"gfx942"}
    assert targets("-DFMOE_GPUS=nvidia") == {"sm_60", "sm_80"}
    assert targets("-DFMOE_GPUS=ampere") == {"sm_80"}
    assert targets("-DFMOE_TESTS=ON") > {"sm_60", "sm_80", "gfx942", "gfx1201"}


@pytest.mark.parametrize(
    ("cores", "mebibytes", "cold_units"),
    [
        (2, 16000, {"facts_and_commands"}),
        (64, 16000, {"facts", "commands"}),
        (2, 4000, {"facts", "commands"}),
    ],
)
def test_the_quick_build_compiles_each_source_of_the_command_once(doctor, cores, mebibytes, cold_units):
    folder = doctor.home / "build"

    def units_and_sources(*options):
        run("cmake", "-S", doctor.root, "-B", folder, "-G", "Ninja", "-DFMOE_GPUS=", *options)
        commands = run("ninja", "-C", folder, "-t", "commands", "fmoe-doctor")
        sources = []
        for unit in re.findall(r" -c (\S+)", commands):
            merges = re.search(r"/(unity|merged)_\w+\.c", unit)
            sources += re.findall(r'#include "(.*)"', (folder / unit).read_text()) if merges else [unit]
        return set(re.findall(r"/merged_(\w+)\.cpp", commands)), sorted(sources)

    _, ordinary = units_and_sources()
    host = [f"-DFMOE_BUILD_CORES={cores}", f"-DFMOE_BUILD_MEBIBYTES={mebibytes}"]
    assert units_and_sources("-DFMOE_QUICK_BUILD=ON", *host) == (
        {"computing", *cold_units},
        ordinary,
    )
