"""A host's limit is never a kernel's failure, and never leaves the verdict safe."""

import json
import subprocess

import pytest

# With one or two tokens it asks for 64 GiB, by new or an unchecked malloc. With more it crashes by itself.
PLUGIN = """
#include <stdlib.h>
#include <new>
extern "C" int fmoe_plugin_moe_align(const int*, int tokens) {
  volatile size_t bytes = size_t{1} << 36;
  if (tokens == 1) ::operator delete(::operator new(bytes));
  char* volatile memory = tokens == 2 ? static_cast<char*>(malloc(bytes)) : nullptr;
  *memory = 0;
  return 0;
}
"""


@pytest.fixture
def limited(doctor):
    if b"__asan_init" in (doctor.libraries.parent / "bin/fmoe-doctor").read_bytes():
        pytest.skip("AddressSanitizer reserves more address space than any limit allows")
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", "greedy.so"],
        input=PLUGIN,
        text=True,
        check=True,
        cwd=doctor.home,
    )

    def run(*tokens):
        cases = [f"--case=moe_align/plugin.greedy/eager/E=8,T={one},k=2,B=4,ids=uniform" for one in tokens]
        command = [doctor.program, "--backend=cpu", "--python=none", "--plugin=greedy.so", "--json=-", *cases]
        limit = ["prlimit", f"--as={2 << 30}"]
        return json.loads(
            subprocess.run(limit + command, env=doctor.variables, cwd=doctor.home, capture_output=True).stdout
        )

    return run


def test_a_refused_allocation_is_unverified_and_a_real_crash_is_not(limited):
    report = limited(1, 2)
    assert report["verdict"] == "unverified"
    assert [(one["status"], "ulimit" in one["detail"]) for one in report["cases"]] == [("skip", True)] * 2

    report = limited(3)
    assert report["verdict"] == "unsafe"
    assert "signal 11" in report["cases"][0]["detail"]
