"""`reproduce` for entry points and plug-ins. tests/stack and tests/serving have layers."""

import json
import shlex
import shutil
import sys

import pytest
from conftest import ROOT
from report_support import broken, failures
from reproducers import Reproducer

CPU = ("--backend", "cpu", "--python", sys.executable)
STAND_INS = ROOT / "tests/stand_ins/engines"
PLUGIN = """
import os, torch
sizes = []

def experts_bf16(x, w1, w2, weights, ids):
    gate, up = (w1[ids.long()].float() * x.float()[:, None, None]).sum(-1).chunk(2, -1)
    routes = (w2[ids.long()].float() * (torch.nn.functional.silu(gate) * up)[:, :, None]).sum(-1)
    y = torch.zeros_like(x)
    y += (routes * weights[..., None]).sum(1).bfloat16()
    {fault}
    sizes.append(len(x))
    return y
"""


def plugin_check(doctor, fault, *sizes):
    (doctor.home / "mine.py").write_text(PLUGIN.format(fault=fault))
    (doctor.home / "fixed.py").write_text(PLUGIN.format(fault=""))
    case = "--case=experts_bf16/plugin.mine/replay/E=8,T={},k=2,H=64,I=32,act=silu,ids=skewed"
    return ("check", *CPU, "--plugin", "mine.py", *map(case.format, sizes))


def test_a_plugins_fault_is_shrunk_and_its_script_follows_the_file(doctor):
    found = Reproducer(doctor, plugin_check(doctor, "y[-1] *= not 21 <= len(x) <= 47", 40))
    assert "wrong from 21 to 47 tokens" in found.text and "right on either side" in found.text
    assert "eager/E=4,T=21,k=2,H=32,I=32,act=silu,ids=uniform" in found.text
    assert found.files() == ["data.safetensors", "report.md", "repro.py"]
    assert len(found.script.splitlines()) < 130
    assert "y[20, " in found.run(1)
    shutil.copy(doctor.home / "fixed.py", doctor.home / "mine.py")
    found.run(0)
    assert "Cannot run" in found.run(2, "gone.py")
    (doctor.home / "silent.py").write_text(PLUGIN.format(fault="return ()"))
    assert "expected 1 outputs, actual 0" in found.run(1, doctor.home / "silent.py")
    (doctor.home / "wide.py").write_text(PLUGIN.format(fault="return y.float()"))
    assert "actual torch.float32" in found.run(1, doctor.home / "wide.py")

    again = doctor("reproduce", "report.json", "--out", "again", expect=3)
    assert "did not fail again" in again.stdout and not list((doctor.home / "again").iterdir())


@pytest.mark.parametrize(
    ("fault", "sizes", "told", "printed"),
    [
        ("len(x) == 1 and os.abort()", [1], "crashes", "CRASHED"),
        ("y.as_strided((y.numel() + 1,), (1,))[-1] = 0", [1], "fails", "wrote past the end"),
        ("y = y[:-1]", [2], "fails", "actual torch.bfloat16 ["),
        ("y = y.flatten()", [1], "y has the shape [", "actual torch.bfloat16 ["),
        (
            "y *= len(x) != 9 or 3 not in sizes",
            [2, 3, 4, 9],
            "Only after:** experts_bf16/plugin.mine/replay/E=8,T=3,",
            "WRONG",
        ),
    ],
    ids=["crash", "overrun", "size", "shape", "sequence"],
)
def test_other_kinds_of_fault(doctor, fault, sizes, told, printed):
    found = Reproducer(
        doctor, plugin_check(doctor, fault, *sizes), "--duration", "10m" if sizes[1:] else "1s"
    )
    assert told in found.text and found.text.count("Only after") == (len(sizes) > 1)
    assert printed in found.run(1)
    found.run(0, doctor.home / "fixed.py")


@pytest.mark.parametrize(
    ("behaviour", "case", "call"),
    [
        (
            "first-eight-groups",
            "router/vllm.grouped/replay/kind=grouped_sigmoid,E=256,T=9,k=8,groups=4of32",
            "topk_group=4,",
        ),
        (
            "negative-scores",
            "router/sgl_kernel.sigmoid/eager/kind=grouped_sigmoid,E=384,T=9,k=8",
            "correction_bias=bias",
        ),
        ("zero-tail", "moe_align/vllm.align/eager/E=8,T=9,k=2,B=4,ids=skewed", "block_size=4"),
    ],
    ids=["vllm's groups", "sgl_kernel's sigmoid", "an alignment"],
)
def test_an_entry_point_is_called_as_its_users_call_it(doctor, behaviour, case, call):
    faulty = {"PYTHONPATH": STAND_INS, "STAND_IN": behaviour, "PYTHONDONTWRITEBYTECODE": 1}
    # A check gives these engines only a GPU.
    report = broken()
    op, impl, mode, _ = case.split("/")
    repeat = shlex.join(["fmoe-doctor", *CPU, "--case", case])
    failures(report)[0].update(id=case, op=op, impl=impl, mode=mode, reproduce=repeat)
    (doctor.home / "report.json").write_text(json.dumps(report))
    found = Reproducer(doctor, (), "--case", case, **faulty)
    assert call in found.script and "fmoe" not in found.script
    assert "expected" in found.run(1, **faulty)
    found.run(0, **{**faulty, "STAND_IN": ""})


def test_our_own_kernel_gets_a_shrunk_case_and_a_redacted_report(doctor):
    case = "moe_align/tuned/replay/E=128,T=16,k=8,B=16,ids=skewed"
    report = doctor.report("--backend", "cpu", "--inject", "histogram-fold", "--case", case, expect=1)
    report["cases"][0]["reproduce"] += " --plugin /home/alice/gone.so"
    (doctor.home / "report.json").write_text(json.dumps(report))
    assert "gone.so" in doctor("reproduce", "report.json", "--out", "bug", expect=2).stderr
    plugin = doctor.libraries / "align.so"
    screen = doctor("reproduce", "report.json", "--out", "bug", "--plugin", plugin).stdout
    assert "Shrunk to       moe_align/tuned/eager/" in screen
    assert [path.name for path in (doctor.home / "bug").iterdir()] == ["report.md"]
    text = (doctor.home / "bug/report.md").read_text()
    assert "gone.so" in text and "alice" not in text

    assert "bug is not empty" in doctor("reproduce", "report.json", "--out", "bug", expect=2).stderr
    other = ("--out", "other", "--case", case.replace("T=16", "T=17"))
    assert "has no failure of" in doctor("reproduce", "report.json", *other, expect=2).stderr
