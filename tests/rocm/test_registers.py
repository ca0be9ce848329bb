"""The embedded code objects for RDNA, whose 256 registers a lane are our kernels' tightest fit."""

import os
import pathlib

import msgpack
import pytest
from elftools.elf.elffile import ELFFile

CODE = pathlib.Path(os.environ["FMOE_BUILD"]) / "kernels"
# A kernel has private memory where registers spill, or where an array could not be kept in them.
SPILLS = (".vgpr_spill_count", ".sgpr_spill_count", ".private_segment_fixed_size")


def kernels_of(path):
    with path.open("rb") as file:
        (note,) = ELFFile(file).get_section_by_name(".note").iter_notes()
    return msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]


@pytest.mark.parametrize("target", ["gfx1101", "gfx1201"])
def test_no_kernel_spills(target):
    kernels = {kernel[".name"]: kernel for path in CODE.glob(f"*.{target}.co") for kernel in kernels_of(path)}
    assert {"mxfp4_decode_down", "q4_0_narrow_gate_up", "lora_narrow_backward"} <= kernels.keys()
    spills = {(name, key): kernel[key] for name, kernel in kernels.items() for key in SPILLS if kernel[key]}
    assert spills == {}
