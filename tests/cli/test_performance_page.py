"""The performance page's judgement, on made-up figures."""

import json
import subprocess
import sys

import pytest

TOKENS = (1, 16, 128, 1024, 4096, 16384)
TIMES = "\N{MULTIPLICATION SIGN}"


def aligned(speed_ups):
    common = {"device": "cuda:0", "op": "moe_align", "microseconds": 2, "share_of_limit": 0.1}
    rows = [{**common, "impl": "portable", "tokens": 1, "peer": "freetoken.triton", "speed_up": 99}]
    for tokens, speed_up in zip(TOKENS, speed_ups):
        peer = {"peer": "freetoken.triton", "speed_up": speed_up} if speed_up else {}
        rows.append({**common, "impl": "tuned", "tokens": tokens, **peer})
    limits = {"device_read": 3e12, "arithmetic": 9e14, "host_read": 1e11, "threads": 14}
    return {
        "command": ["bench", "--python", "/home/someone/python"],
        "stack": "freetoken 0.1.2",
        "devices": [{"id": "cuda:0", "name": "A GPU", "evidence": "hardware", "limits": limits}],
        "selection": [
            {"device": "cuda:0", "op": "moe_align", "impl": "tuned"},
            {"device": "cuda:0", "op": "moe_align", "impl": "freetoken.triton", "engine": "freetoken"},
        ],
        "benchmarks": rows,
        "not_timed": [],
    }


def page(doctor, **results):
    path = doctor.home / "results.json"
    path.write_text(json.dumps({"host": {"processor": "A CPU", "cores": 16}, **results}))
    script = doctor.root / "benchmarks/performance_page.py"
    return subprocess.check_output([sys.executable, "-B", script, path], encoding="utf-8")


def judged(text, subject):
    (line,) = (line for line in text.split("## Against")[1].splitlines() if line.startswith(f"| {subject} |"))
    return [cell.strip() for cell in line.split("|")[3:5]]


@pytest.mark.parametrize(
    ("speed_ups", "mean", "least"),
    [
        ([2, 8] * 3, [f"4.00{TIMES}", "Met"], "Met"),
        ([1, 9] * 3, [f"3.00{TIMES}", "Met"], "Short"),
        ([1.5] * 6, [f"1.50{TIMES}", "Short"], "Met"),
        ([9, 9, 9, 9, 9, None], ["", "Not measured"], "Not measured"),
        ([9] * 5, ["", "Not measured"], "Not measured"),
    ],
)
def test_a_kernel_target_needs_every_size_of_the_selected_path(doctor, speed_ups, mean, least):
    text = page(doctor, bench=aligned(speed_ups))
    assert judged(text, "`moe_align`, geometric mean") == mean
    assert judged(text, "`moe_align`, every T")[1] == least
    assert "freetoken 0.1.2" in text
    assert "someone" not in text


def test_the_chart_has_the_mean(doctor):
    assert "bar [4.0]" in page(doctor, bench=aligned([2, 8] * 3))


@pytest.mark.parametrize(
    ("seconds", "code", "state"), [(1.5, 0, "Met"), (3, 0, "Short"), (0.1, 3, "Not measured")]
)
def test_a_run_without_a_verdict_meets_no_target(doctor, seconds, code, state):
    text = page(doctor, quick_warm={"command": ["check"], "seconds": seconds, "exit_code": code})
    assert judged(text, "quick, warm")[1] == state
