"""A report with hundreds of failures, on terminals of several sizes."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import termios

import pytest
from report_support import broken, failures, healthy, layer_report, on_devices, save

REPEAT = (
    "fmoe-doctor --backend hip --python '/opt/a folder'\\''s name, longer than any narrow row is/bin/python' "
    "--case experts_nvfp4/tuned/replay/E=128,T=16,k=8,H=2048,I=768,act=silu,ids=skewed,values=nonfinite"
)


def disaster():
    """Eight GPUs, on each of which both paths of 17 operations fail 6 cases."""
    report = broken()
    case, choice = failures(report)[0], report["selection"][0]
    ops = [f"experts_{index}" for index in range(17)]
    report.update(verdict="unsafe", reason="experts_0: tuned failed 6 cases; portable failed 6 cases")
    report["devices"][0]["verdict"] = "unsafe"
    report["selection"] = [{**choice, "op": op, "impl": None, "verdict": "unsafe"} for op in ops]
    report["cases"] = [
        {**case, "op": op, "impl": impl, "id": f"{op}/{impl}/eager/T={tokens}", "detail": "wrong 字 " * 40}
        for op in ops
        for impl in ("tuned", "portable")
        for tokens in range(6)
    ]
    report["cases"][0]["reproduce"] = REPEAT
    report["findings"] = [
        {
            "id": f"rule-{i}",
            "severity": "error" if i == 9 else "note",
            "message": "so " * 70,
            "fix": "Do.",
            "evidence": {},
        }
        for i in range(10)
    ]
    return on_devices(report, *(f"hip:{index}" for index in range(8)))


def on_terminal(doctor, report, columns, rows):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    process = doctor.start("render", save(doctor, "report", report), stdout=theirs)
    os.close(theirs)
    output = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 65536):
            output += chunk
    os.close(ours)
    assert process.communicate()[1] == ""
    return re.sub(r"\x1b\[[0-9;]*m", "", output.decode()).splitlines()


def width(line):
    return len(line) + line.count("字")


@pytest.mark.parametrize(("columns", "rows"), [(80, 24), (60, 30), (120, 40), (200, 70)])
def test_it_fits_and_keeps_the_verdict_the_error_and_a_command_that_works(doctor, columns, rows):
    lines = on_terminal(doctor, disaster(), columns, rows)
    assert len(lines) < rows
    assert max(map(width, lines)) <= columns
    screen = "\n".join(lines)
    assert screen.startswith("unsafe")
    assert "error rule-9" in screen
    assert "fail experts_0/tuned/eager/T=0 on hip:0 and 7 more" in screen
    shown = len(re.findall(r"^fail ", screen, re.M))
    assert shown + int((re.findall(r"and (\d+) more; --html", screen) or [0])[0]) == 34
    command = re.search(r"repeat: ((.*\\\n)*.*)", screen)[1]
    words = [subprocess.check_output(["sh", "-c", f"printf '%s\\n' {one}"]) for one in (command, REPEAT)]
    assert words[0] == words[1]


def test_a_failed_gate_fits_too(doctor):
    report = disaster()
    change = {"kind": "failure", "device": "hip:0", "message": "experts_0/tuned " * 9, "cases": []}
    report["gate"] = {"passed": False, "stack": [], "changes": [change] * 272}
    lines = on_terminal(doctor, report, 80, 24)
    assert len(lines) < 24
    assert "gate failed  272 problems, 0 fixed" in lines


def test_a_log_gets_whole_lines_and_still_few(doctor):
    lines = doctor("render", save(doctor, "report", disaster())).stdout.splitlines()
    assert len(lines) < 60
    assert f"  repeat: {REPEAT}" in lines


def test_the_page_counts_what_it_leaves_out_and_names_the_next_step(doctor):
    doctor("render", save(doctor, "report", disaster()), "--html", "page.html")
    page = (doctor.home / "page.html").read_text()
    assert page.count("<p>3 more, listed under") == 34
    assert page.count("fmoe-doctor reproduce FILE") == 1


def test_a_layer_with_many_failing_back_ends_keeps_its_advice(doctor):
    report = layer_report({**{f"bad{index}": "fail" for index in range(30)}, "good": "pass"})
    lines = on_terminal(doctor, report, 80, 24)
    assert len(lines) < 24
    assert "  Start it with:  --moe-backend good" in lines


def test_a_report_with_no_failure_is_only_wrapped(doctor):
    report = on_devices(healthy(), *(f"hip:{index}" for index in range(8)))
    lines = on_terminal(doctor, report, 40, 10)
    assert max(map(len, lines)) <= 40
    whole = doctor("render", "report.json").stdout
    assert "".join("".join(lines).split()) == "".join(whole.split())
