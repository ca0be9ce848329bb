"""Hosts as dictionaries from paths to text, bytes or links. None removes a file, and "$" marks a variable."""

import json
import os
import pathlib

import fact_schema

LIB = "usr/lib/x86_64-linux-gnu"
SITE = "venv/lib/python3.12/site-packages"
PORT = "sys/devices/pci0000:00/0000:00:01.1"
CARD = f"{PORT}/0000:01:00.0"
NODES = "sys/class/kfd/kfd/topology/nodes"
COMPAT = "usr/local/cuda/compat"
STUBS = "usr/local/cuda/lib64/stubs"


def libcuda(folder, version):
    return {
        f"{folder}/libcuda.so.{version}": "",
        f"{folder}/libcuda.so.1": pathlib.PurePath(f"/{folder}/libcuda.so.{version}"),
    }


def driver(version):
    line = f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\nGCC: 12.2"
    return {"proc/driver/nvidia/version": line, **libcuda(LIB, version)}


def torch(cuda=None, hip=None):
    source = f"__version__ = '2.11.0'\ncuda: Optional[str] = {cuda!r}\nhip: Optional[str] = {hip!r}"
    return {f"{SITE}/torch/version.py": source}


def package(name, version, metadata=""):
    return {f"{SITE}/{name}-{version}.dist-info/METADATA": metadata}


def triton(version):
    return {f"{SITE}/triton/__init__.py": f"__version__ = '{version}'"}


def node(number, version):
    return {
        f"{NODES}/{number}/properties": f"gfx_target_version {version}\ndrm_render_minor {127 + number}",
        f"dev/dri/renderD{127 + number}": "",
    }


def compat(version, model):
    return {
        **libcuda(COMPAT, version),
        "etc/ld.so.conf.d/cuda-compat.conf": f"/{COMPAT}",
        "proc/driver/nvidia/gpus/0000:01:00.0/information": f"Model: \t\t NVIDIA {model}",
    }


COMMON = {
    "$VIRTUAL_ENV": "/venv",
    "etc/ld.so.conf": "include ld.so.conf.d/*.conf",
    "etc/ld.so.conf.d/nvidia.conf": f"/{LIB}",
    "proc/meminfo": "MemTotal:       67108864 kB",
    "proc/sys/kernel/osrelease": "6.8.0",
    "usr/bin/gcc": "",
    "usr/include/python3.12/Python.h": "",
    **package("triton", "3.6.0"),
    **triton("3.6.0"),
}
NVIDIA = {
    **COMMON,
    **driver("580.126.09"),
    **torch(cuda="13.0"),
    "dev/nvidia0": "",
    "dev/nvidiactl": "",
    f"{STUBS}/libcuda.so": "",
    f"{STUBS}/libcuda.so.1": "",
    "sys/bus/pci/devices/0000:01:00.0": pathlib.PurePath(
        "../../../devices/pci0000:00/0000:00:01.1/0000:01:00.0"
    ),
    f"{CARD}/vendor": "0x10de",
    f"{CARD}/device": "0x2330",
    f"{CARD}/class": "0x030200",
    f"{CARD}/max_link_width": "16",
    f"{CARD}/current_link_width": "16",
}
AMD = {
    **COMMON,
    **torch(hip="7.15.26333"),
    "dev/kfd": "",
    f"{NODES}/0/properties": "gfx_target_version 0",
    **node(1, 120001),
}
SMALL_SHM = {"proc/mounts": "shm /dev/shm tmpfs rw,nosuid,size=65536k 0 0"}
SECOND = {"dev/nvidia1": ""}
NO_LIBCUDA = {f"{LIB}/libcuda.so.1": None}


def stage(root, host):
    """Writes the files, and returns the variables."""
    root.mkdir()
    for name, content in host.items():
        if name.startswith("$") or content is None:
            continue
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pathlib.PurePath):
            (root / name).symlink_to(content)
        else:
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
            # Long enough ago that no build can still be writing it.
            os.utime(root / name, (1e9, 1e9))
    return {"PATH": "/usr/bin", **{name[1:]: value for name, value in host.items() if name.startswith("$")}}


def run_probe(doctor, *arguments, **variables):
    doctor.variables.pop("CUDA_VISIBLE_DEVICES", None)
    process = doctor.start("probe", "--json", "-", *arguments, **variables)
    out, err = process.communicate()
    assert process.returncode in (0, 1), err
    report = json.loads(out)
    doctor.validate(report)
    fact_schema.lines_used(report["facts"])
    assert process.returncode == any(found["severity"] == "error" for found in report["findings"])
    return report


def probe(doctor, name, host, *arguments):
    return run_probe(doctor, "--root", name, *arguments, **stage(doctor.home / name, host))


def root_causes(report):
    return [found for found in report["findings"] if not found["caused_by"]]
