"""Shared objects from the real linker, whose device code is only its headers."""

import pathlib
import struct
import subprocess
import tempfile


def fat_binary(*entries, built_by="13.0.88", kernels=()):
    """Entries are "sm_90" for a cubin, and "compute_80/8.8" for PTX of that ISA, which defines `kernels`."""
    body = b""
    for entry in entries:
        name, _, isa = entry.partition("/")
        major, minor = map(int, (isa or "0.0").split("."))
        payload = f"Cuda compilation tools, release {built_by[:4]}, V{built_by}".encode().ljust(64, b"\0")
        if isa and kernels:
            payload = (
                "".join([f".target {name}\n", *(f".entry {one}(\n" for one in kernels)]).encode().ljust(256)
            )
        arch = int(name.split("_")[1])
        body += (
            struct.pack("<HHIQ8xHHI32x", 1 if isa else 2, 0x101, 64, len(payload), minor, major, arch)
            + payload
        )
    return {".nv_fatbin": struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body}


def offload_bundle(*targets):
    index = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(targets))
    for target in targets:
        name = f"hipv4-amdgcn-amd-amdhsa--{target}".encode()
        index += struct.pack("<QQQ", 512, 8, len(name)) + name
    return {".hip_fatbin": index.ljust(520, b"\0")}


def shared_object(sections=None, needs=(), options=(), defines=(), imports=(), weak=()):
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        source = "".join(
            f'.section {section},"a"\n.byte {",".join(map(str, data))}\n'
            for section, data in (sections or {}).items()
        )
        source += ".data\n" + "".join(f".globl {symbol}\n{symbol}:\n" for symbol in defines)
        source += "".join(f".weak {symbol}\n" for symbol in weak)
        source += "".join(f".quad {symbol}\n" for symbol in (*imports, *weak))
        subprocess.run(["as", "--noexecstack", "-o", "a.o"], input=source.encode(), cwd=folder, check=True)
        for soname in needs:
            subprocess.run(["ld", "-shared", "-soname", soname, "-o", soname, "a.o"], cwd=folder, check=True)
        subprocess.run(["ld", "-shared", *options, "-o", "a.so", "a.o", *needs], cwd=folder, check=True)
        return (folder / "a.so").read_bytes()
