"""The set-up scripts, on a staged Debian with nothing installed."""

import os
import pathlib
import re
import shutil
import subprocess

import pytest

SCRIPTS = pathlib.Path(__file__).parents[2] / "scripts"
STAND_INS = {
    "id": "echo $USER_ID",
    "apt-cache": "true",
    "dpkg-query": 'case " $INSTALLED " in *" $4 "*) echo installed ;; esac',
    "apt-get": "echo apt-get $* >&2",
    "cmake": "echo cmake was reached with $* >&2; exit 1",
    "ninja": "echo ninja was reached >&2; exit 1",
}


@pytest.fixture
def run(tmp_path):
    shutil.copytree(SCRIPTS, tmp_path / "scripts")
    (tmp_path / "scripts/host_gpus.sh").write_text("host_gpus() { echo $HOST_GPUS; }\n")
    for folder in ("tests/peers", "build-peers"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "requirements.txt").touch()
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(script, *arguments, **variables):
        variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "USER_ID": "1000", **variables}
        command = [tmp_path / "scripts" / script, *arguments]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode == 2
        return done.stderr

    return run


def configured_gpus(printed):
    found = re.search(r"cmake was reached .*-DFMOE_GPUS=(.*)", printed)
    return found and found[1]


@pytest.mark.parametrize("script", ["doctor", "test"])
def test_without_root_one_install_command_is_enough(run, script):
    (asked_for,) = re.findall(r"--no-install-recommends (.*)'", run(script, HOST_GPUS="nvidia gfx942"))
    second = run(script, HOST_GPUS="nvidia gfx942", INSTALLED=asked_for)
    assert "apt-get" not in second
    assert "cmake was reached" in second


@pytest.mark.parametrize(
    ("arguments", "variables", "gpus", "compilers"),
    [
        ((), {}, "", set()),
        ((), {"HOST_GPUS": "nvidia"}, "nvidia", {"clang"}),
        ((), {"HOST_GPUS": "ampere"}, "ampere", {"clang"}),
        ((), {"HOST_GPUS": "gfx942 gfx942"}, "gfx942", {"clang-22"}),
        ((), {"FMOE_GPUS": "nvidia,gfx90a"}, "gfx90a;nvidia", {"clang", "clang-22"}),
        (("fleet",), {}, "all", {"clang", "clang-22"}),
    ],
)
def test_only_what_the_host_needs_is_installed_and_built(run, arguments, variables, gpus, compilers):
    printed = run("doctor", *arguments, USER_ID="0", **variables)
    assert configured_gpus(printed) == gpus
    assert "-DFMOE_QUICK_BUILD=ON" in printed
    assert set(re.findall(r"clang\S*", printed)) == compilers


@pytest.mark.parametrize(
    ("built", "host", "gpus"),
    [
        ("nvidia", "gfx942", "gfx942;nvidia"),
        ("nvidia", "", None),
        ("nvidia", "ampere", None),
        ("ampere", "nvidia", "ampere;nvidia"),
        ("all", "gfx942", None),
        ("", "", None),
    ],
)
def test_a_build_folder_keeps_the_gpus_that_it_has(run, tmp_path, built, host, gpus):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/build.ninja").touch()
    (tmp_path / "build/CMakeCache.txt").write_text(f"FMOE_GPUS:STRING={built}\n")
    printed = run("doctor", USER_ID="0", HOST_GPUS=host)
    assert configured_gpus(printed) == gpus
    assert "FMOE_QUICK_BUILD" not in printed
    assert ("ninja was reached" in printed) == (gpus is None)


def test_a_misspelt_gpu_is_refused(run):
    assert "not 'sm_90'" in run("doctor", FMOE_GPUS="sm_90")


def nvidia_devices(*kinds_and_numbers):
    return {
        f"sys/bus/pci/devices/0000:0{bus}:00.0/{name}": f"{text}\n"
        for bus, (kind, number) in enumerate(kinds_and_numbers)
        for name, text in {"vendor": "0x10de", "class": kind, "device": number}.items()
    }


H100, A100, GTX_1660 = ("0x030200", "0x2330"), ("0x030200", "0x20b0"), ("0x030000", "0x2184")
NVSWITCH = ("0x068000", "0x1af1")


def kfd_nodes(*versions):
    return {
        f"sys/class/kfd/kfd/topology/nodes/{node}/properties": f"simd_count 4\ngfx_target_version {version}\n"
        for node, version in enumerate(versions)
    }


@pytest.mark.parametrize(
    ("files", "override", "gpus"),
    [
        ({"sys/bus/pci/devices/0000:00:00.0/vendor": "0x8086\n", **kfd_nodes(0)}, "11.0.0", []),
        ({"sys/bus/pci/devices/0000:01:00.0/vendor": "0x10de\n"}, "", ["nvidia"]),
        (nvidia_devices(H100, A100, NVSWITCH), "", ["ampere"]),
        ({**nvidia_devices(A100), "dev/nvmap": ""}, "", ["nvidia"]),
        (nvidia_devices(H100, GTX_1660), "", ["nvidia"]),
        ({"dev/nvidiactl": "", **kfd_nodes(0, 120001)}, "", ["nvidia", "gfx1201"]),
        (kfd_nodes(0, 90010, 90402), "", ["gfx90a", "gfx942"]),
        (kfd_nodes(0, 100301), "10.3.0", ["gfx1031", "gfx1030"]),
    ],
)
def test_the_hosts_gpus_are_found(tmp_path, files, override, gpus):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = ["bash", "-euc", 'source "$0"; host_gpus "$1"', SCRIPTS / "host_gpus.sh", tmp_path]
    variables = {"PATH": os.environ["PATH"], "HSA_OVERRIDE_GFX_VERSION": override}
    assert subprocess.check_output(command, env=variables, text=True).split() == gpus
