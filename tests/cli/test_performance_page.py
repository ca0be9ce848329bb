"""The performance page's scripts. The page is printed from made-up figures."""

import json
import pathlib
import shutil
import subprocess
import sys

import pytest

BENCHMARKS = pathlib.Path(__file__).resolve().parents[2] / "benchmarks"
sys.path.insert(0, str(BENCHMARKS))

from performance.doctor import sizes_by_rank  # noqa: E402
from performance.processes import Python  # noqa: E402
from performance.results import Results  # noqa: E402
from performance.shapes import LAYERS, Layer, routings  # noqa: E402

TIMES = "\N{MULTIPLICATION SIGN}"


def script(name, *arguments):
    command = [sys.executable, "-B", BENCHMARKS / name, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def bench(**times):
    rows = [
        {
            "device": "cuda:0",
            "op": "experts_bf16",
            "impl": impl.replace("_", "."),
            "tokens": tokens,
            "parameters": f"E=128,T={tokens},k=8,H=2048,I=768,act=silu,ids=uniform",
            "microseconds": microseconds,
            "share_of_limit": 0.5,
        }
        for impl, some in times.items()
        for tokens, microseconds in zip((1, 4), some)
    ]
    selection = [{"device": "cuda:0", "op": "experts_bf16", "impl": "tuned"}]
    return {"devices": [{"id": "cuda:0"}], "selection": selection, "benchmarks": rows}


def peer(backend, times, layer=LAYERS["bf16"], **more):
    rows = [
        {"op": "experts_bf16", "shape": layer.shape(tokens), "microseconds": microseconds, **more}
        for tokens, microseconds in zip((1, 4), times)
    ]
    return {"op": "experts_bf16", "backend": backend, "version": "9.9", "rows": rows}


def page(folder, report=None, peers=(), verdicts=None):
    results = Results(folder / "results.json", shares_gpu=False)
    results.save("bench", "report", report or {})
    results.save("peers", "vllm", peers)
    for name, run in (verdicts or {}).items():
        results.save("verdicts", name, run)
    printed = script("performance_page.py", folder / "results.json")
    return printed.stdout + printed.stderr


def test_each_size_meets_its_own_fastest_peer(tmp_path):
    peers = [peer("triton", [90, 5], leaves_out_sorting=True), peer("humming", [100, 100])]
    text = page(tmp_path, bench(tuned=[10, 10], freetoken_decode=[80, 80]), peers)
    assert f"| 1 | 10.0 | 50% | `freetoken.decode` | 80.0 | 8.00{TIMES} |" in text
    assert f"| 4 | 10.0 | 50% | `vllm.triton`\N{DAGGER} | 5.0 | **0.50{TIMES}** |" in text
    assert "bar [2.0]" in text
    assert "vllm 9.9" in text


def test_a_mean_needs_a_peer_at_every_size(tmp_path):
    text = page(tmp_path, bench(tuned=[10, 10]), [peer("triton", [90])])
    assert f"9.00{TIMES}" in text
    assert "Geometric mean" not in text
    assert "no chart" in text


def test_a_peer_at_another_shape_is_an_error(tmp_path):
    text = page(tmp_path, bench(tuned=[10, 10]), [peer("triton", [1, 1], LAYERS["nvfp4"])])
    assert "experts_bf16/vllm.triton was timed at {'E': 256" in text
    assert "|" not in text


def test_a_peer_that_did_not_load_has_its_reason_without_the_hosts_paths(tmp_path):
    failed = {"backend": "marlin", "reason": "no /home/someone/marlin.so"}
    text = page(tmp_path, peers=[{**failed, "op": "experts_mxfp4"}, {**failed, "op": "experts_nvfp4"}])
    assert "| `vllm.marlin` | `experts_mxfp4`, `experts_nvfp4` | No marlin.so |" in text


@pytest.mark.parametrize(
    ("check", "floor", "cells"),
    [(0, 0, f"30.0 s | 20.0 s, so 1.50{TIMES}"), (3, 0, "30.0 s, exit 3 | "), (0, 1, "30.0 s | ")],
)
def test_only_whole_runs_are_held_to_their_floor(tmp_path, check, floor, cells):
    run = {"command": ["check"], "results": 5, "rehearsed": True, "seconds": 30, "exit_code": check}
    text = page(tmp_path, verdicts={"qwen3": run, "qwen3, floor": {"seconds": 20, "exit_code": floor}})
    assert f"| 5 | {cells} |" in text


def test_the_floor_has_each_ranks_own_sizes():
    calls = [("eager", "all", 24), ("eager", 1, 9), ("replay", 1, 2), ("replay", 1, 8), ("replay", 1, 8)]
    cases = [{"id": f"layer/vllm.triton/{mode}/model=m,rank={rank},T={size}"} for mode, rank, size in calls]
    assert sizes_by_rank(cases, 2) == [{"eager": [24], "replay": []}, {"eager": [24, 9], "replay": [8, 2]}]


def test_the_routings_are_those_that_draw_routes_gives():
    drawn = routings(Layer("mxfp4", 32, 4, 0, 0, sizes=(1, 3)))
    assert drawn[0] == [[6, 17, 2, 23], [4, 25, 1, 24], [22, 19, 28, 2]]
    assert drawn[15] == [[21, 20, 11, 19], [1, 28, 5, 16], [22, 27, 31, 19]]


def test_a_later_run_keeps_the_other_parts_of_the_same_host(tmp_path):
    path = tmp_path / "results.json"
    Results(path, shares_gpu=True).save("verdicts", "quick", 1)
    Results(path, shares_gpu=False).save("verdicts", "standard", 2)
    saved = json.loads(path.read_text())
    assert (saved["verdicts"], saved["runs"], saved["shared_gpu"]) == ({"quick": 1, "standard": 2}, 2, True)
    path.write_text(json.dumps({**saved, "host": {**saved["host"], "cores": 0}}))
    with pytest.raises(ValueError, match="another host"):
        Results(path, shares_gpu=False)


def test_a_wrapper_stands_for_its_python_and_variables(tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\necho starting\nENGINE=here exec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    python = Python.behind(str(wrapper))
    assert (python.executable, python.variables["ENGINE"]) == (sys.executable, "here")


def test_an_engine_that_does_not_import_leaves_a_reason_for_each_peer(doctor):
    path = doctor.home / "results.json"
    (doctor.home / "torch.py").write_text("raise SystemExit(7)")
    wrapper = doctor.home / "python"
    wrapper.write_text(
        f'#!/bin/sh\nPYTHONPATH={doctor.home} PYTHONDONTWRITEBYTECODE=1 exec {sys.executable} "$@"\n'
    )
    wrapper.chmod(0o755)
    options = ("--program", doctor.program, "--backend", "cpu", "--parts", "peers", "--vllm", wrapper)
    assert script("measure_performance.py", path, *options).returncode == 0
    outcomes = json.loads(path.read_text())["peers"]["vllm"]
    assert [one["reason"] for one in outcomes] == ["its process ended with status 7"] * 6


def test_a_timed_check_leaves_its_report_and_what_each_process_was_at(tmp_path):
    case = {"id": "router/tuned/eager/T=1", "status": "pass", "seconds": 0.5, "calls": 4}
    program = tmp_path / "doctor"
    program.write_text(
        f"""#!/bin/sh
for last; do :; done
echo '{json.dumps({"cases": [case]})}' > "$last"
sh -c 'printf fmoe:router > /proc/$$/comm; sleep 3; :'
"""
    )
    program.chmod(0o755)
    options = ("--program", program, "--parts", "quick", "--warm", "quick", "--allow-busy")
    assert script("measure_performance.py", tmp_path / "results.json", *options).returncode == 0
    assert json.loads((tmp_path / "results.logs/quick.report.json").read_text()) == {"cases": [case]}
    timeline = (tmp_path / "results.logs/quick.timeline.txt").read_text()
    assert " router (0.0)" in timeline
    assert "0.50      1       4 router/tuned" in timeline


def test_nothing_is_timed_before_the_signal_and_a_command_that_hangs_is_ended(tmp_path):
    program, signal, path = tmp_path / "doctor", tmp_path / "idle", tmp_path / "results.json"
    program.write_text(
        f"""#!/bin/sh
case "$*" in *--allow-busy*) exit 0;; esac
test -e {signal} || exit 9
case "$*" in *quick*) exec sleep 600;; esac
"""
    )
    program.chmod(0o755)
    options = ["--program", program, "--parts", "quick", "standard", "--command-seconds", "1"]
    command = [sys.executable, "-B", BENCHMARKS / "measure_performance.py", path, "--wait-for", signal]
    # With no nvidia-smi to be found, other work on this host's GPU cannot make the run a busy one.
    (tmp_path / "sleep").symlink_to(shutil.which("sleep"))
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, env={"PATH": str(tmp_path)}) as run:
        assert any(b"done preparing" in line for line in run.stderr)
        assert not path.exists()
        signal.touch()
        run.communicate()
    verdicts = json.loads(path.read_text())["verdicts"]
    assert {name: one["exit_code"] for name, one in verdicts.items()} == {"quick": -15, "standard": 0}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--parts", "qwen3"], "the part qwen3 needs --vllm"),
        (["--sglang", "/bin/true"], "--sglang /bin/true does not run as a Python"),
        (["--loaders", "0"], "--loaders must be at least 1"),
        (["--ggml-cpu", "/"], "/ has no libggml.so"),
    ],
)
def test_bad_options_are_named(doctor, options, complaint):
    run = script("measure_performance.py", doctor.home / "r.json", "--program", doctor.program, *options)
    assert run.returncode == 2
    assert complaint in run.stderr
