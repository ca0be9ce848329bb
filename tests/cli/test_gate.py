import json
import subprocess

import pytest
from report_support import TINY, broken, degraded, failures, healthy, on_devices, save

ERROR = {"id": "driver-mismatch", "severity": "error", "message": "m", "fix": "f", "evidence": {}}
ENGINE = {
    "device": "hip:0",
    "op": "hybrid",
    "engine": "freetoken",
    "impl": "freetoken.layer",
    "forced": False,
    "reason": "",
}


def diff(doctor, before, after, *options, expect):
    paths = save(doctor, "a", before), save(doctor, "b", after)
    gate = json.loads(doctor("diff", *paths, *options, "--json", "-", expect=expect).stdout)
    assert gate["passed"] == (expect == 0)
    return [(change["kind"], change["device"], change["message"]) for change in gate["changes"]]


def kinds(changes):
    return [kind for kind, _, _ in changes]


def test_a_new_failure_stands_beside_what_changed_in_the_stack(doctor):
    failure, fallback = diff(doctor, healthy(), broken(triton="3.8.0"), expect=1)
    count = len(failures(broken()))
    assert failure[2].startswith(f"triton 3.7.1 -> 3.8.0: moe_align/tuned now fails ({count} cases; ")
    assert fallback == (
        "fallback",
        "hip:0",
        "triton 3.7.1 -> 3.8.0: moe_align fell back from tuned to portable",
    )
    assert failure[2] in doctor("diff", "a.json", "b.json", expect=1).stdout


def test_a_known_failure_passes_and_a_fix_is_reported(doctor):
    assert kinds(diff(doctor, broken(), broken(), expect=0)) == ["known_failure"]
    assert kinds(diff(doctor, broken(), healthy(), expect=0)) == ["fix", "fix"]
    assert kinds(diff(doctor, broken(), broken(), "--strict", expect=1)) == ["verdict", "known_failure"]


STATUSES = ["absent", "skip", "pass", "fail", "crash", "timeout"]


@pytest.mark.parametrize("before", STATUSES)
def test_every_change_of_status(doctor, before):
    def with_status(status):
        report = healthy()
        report["cases"][0]["status"] = status
        report["cases"] = [case for case in report["cases"] if case["status"] != "absent"]
        return report

    failed = ["note", "note", "fix", "known_failure", "known_failure", "known_failure"]
    expected = {
        "absent": [None, None, None, "failure", "failure", "failure"],
        "skip": [None, None, None, "failure", "failure", "failure"],
        "pass": ["missing", "missing", None, "failure", "failure", "failure"],
    }.get(before, failed)
    for after, kind in zip(STATUSES, expected):
        changes = diff(
            doctor, with_status(before), with_status(after), expect=int(kind in ("failure", "missing"))
        )
        assert kinds(changes) == ([kind] if kind else []), after


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ({}, {"impl": "portable", "forced": True}, "fallback"),
        ({}, {"impl": None}, "fallback"),
        ({}, {"impl": "from-a-later-release"}, "fallback"),
        ({}, {"op": "another"}, "missing"),
        ({"impl": "portable"}, {}, "fix"),
        ({"impl": None}, {}, "fix"),
        (ENGINE, {**ENGINE, "arguments": ["--cuda-graph-max-bs", "0"]}, "fallback"),
        ({**ENGINE, "variables": {"A": "1"}}, {**ENGINE, "variables": {}}, "fix"),
    ],
)
def test_a_selection_can_change_with_no_failure(doctor, before, after, kind):
    reports = healthy(), healthy()
    reports[0]["selection"][0].update(before)
    reports[1]["selection"][0].update(after)
    assert kinds(diff(doctor, *reports, expect=int(kind != "fix"))) == [kind]


def test_findings_and_the_verdict_count_too(doctor):
    unsafe = {**healthy(), "verdict": "unsafe", "findings": [ERROR]}
    assert kinds(diff(doctor, healthy(), unsafe, expect=1)) == ["failure"]
    assert diff(doctor, unsafe, unsafe, expect=0) == []
    assert kinds(diff(doctor, unsafe, healthy(), expect=0)) == ["fix"]
    warned = {**healthy(), "findings": [{**ERROR, "severity": "warning"}]}
    assert kinds(diff(doctor, healthy(), warned, expect=0)) == ["note"]
    assert kinds(diff(doctor, healthy(), {**healthy(), "verdict": "unverified"}, expect=1)) == ["verdict"]


def test_an_unsafe_baseline_hides_no_further_fault(doctor):
    unsafe = {**healthy(), "verdict": "unsafe", "findings": [ERROR]}
    reworded = {**ERROR, "message": "another library"}
    assert kinds(diff(doctor, unsafe, {**unsafe, "findings": [reworded]}, expect=0)) == ["note"]
    assert kinds(diff(doctor, unsafe, {**unsafe, "findings": [ERROR, reworded]}, expect=1)) == ["failure"]
    wedged = {**unsafe, "devices": [{**unsafe["devices"][0], "wedged": True}]}
    assert kinds(diff(doctor, unsafe, wedged, expect=1)) == ["verdict"]


def test_two_unverified_reports_do_not_exit_0(doctor):
    report = save(doctor, "a", {**healthy(), "verdict": "unverified"})
    assert "unverified -> unverified" in doctor("diff", report, report, expect=3).stdout


def test_a_baseline_holds_on_other_hosts_and_devices(doctor):
    other = on_devices(healthy(host="n2"), "cuda:3", "cuda:4")
    other.update(created="2031-01-01T00:00:00Z", fingerprint="other", seconds=1, backend="cuda")
    other["cases"].reverse()
    assert diff(doctor, healthy(), other, expect=0) == []
    other["cases"][0]["status"] = "fail"
    assert [change[:2] for change in diff(doctor, healthy(), other, expect=1)] == [("failure", "cuda:4")]


def test_a_lost_gpu_fails_the_gate(doctor):
    (change,) = diff(doctor, on_devices(healthy(), "hip:0", "hip:1"), healthy(), expect=1)
    assert change == ("missing", "hip:1", "GPU count 2 -> 1: the device is missing")
    emulated = {**on_devices(healthy(), "cpu:0"), "backend": "cpu", "scope": "cpu-only"}
    simulated = healthy()
    simulated["devices"][0]["evidence"] = "simulation"
    for stand_in in (emulated, simulated):
        assert kinds(diff(doctor, healthy(), stand_in, expect=1)) == ["missing"]


def test_require(doctor):
    diff(doctor, broken(), broken(), "--require", "moe_align=portable", "--require", "router=tuned", expect=0)
    for required, why in [
        ("moe_align=tuned", "portable is selected"),
        ("hybrid=tuned", "did not run"),
        ("moe_align=freetoken.triton", "did not run"),
    ]:
        assert why in diff(doctor, broken(), broken(), "--require", required, expect=1)[0][2]
    report = broken()
    for case in report["cases"]:
        case["impl"] = {"tuned": "plugin.bad", "portable": "plugin.good"}[case["impl"]]
    diff(doctor, report, report, "--require", "moe_align=plugin.good", expect=0)
    assert "it failed" in diff(doctor, report, report, "--require", "moe_align=plugin.bad", expect=1)[0][2]


def test_check_gates_itself(doctor):
    fault = ("--inject", "histogram-fold")
    doctor(*TINY, "--require", "moe_align=tuned", "--json", "good.json")
    report = doctor.report(*TINY, *fault, "--baseline", "good.json", expect=1)
    assert (report["verdict"], report["gate"]["passed"]) == ("degraded", False)
    assert (
        "injected fault none -> histogram-fold: moe_align/tuned now fails"
        in report["gate"]["changes"][0]["message"]
    )
    bad = save(doctor, "bad", report)
    assert "gate failed" in doctor("render", bad).stdout
    assert "still fails" in doctor(*TINY, *fault, "--baseline", bad).stdout
    assert "--strict accepts only" in doctor(*TINY, *fault, "--baseline", bad, "--strict", expect=1).stdout
    fixed = doctor(*TINY, "--baseline", bad, GPU_MAX_HW_QUEUES=2).stdout
    assert "is fixed" in fixed
    assert "$GPU_MAX_HW_QUEUES none -> 2" in fixed
    doctor(*TINY, "--require", "moe_align=portable", expect=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--require tuned", "OP=IMPL"),
        ("--require align=tuned", "moe_align"),
        ("--require moe_align=fast", "tuned, portable"),
        ("--baseline absent.json", "No such file"),
        ("--baseline status.json", "written by status"),
        ("--baseline a.json --json ./a.json", "would replace"),
        ("--json - --junit -", "only one"),
        ("--json out --html ./out", "both name"),
        ("diff a.json", "two reports"),
        ("render a.json a.json", "one report"),
        ("diff a.json a.json a.json", "reports"),
        ("diff a.json a.json --junit out", "not expected"),
        ("render a.json --html a.json", "would replace"),
        ("render nul.json", "NUL"),
        ("matrix empty", "no .json"),
        ("fleet --deadline 0", "--deadline"),
    ],
)
def test_bad_usage_shows_before_any_work(doctor, arguments, cause):
    saved = save(doctor, "a", degraded()).read_text()
    save(doctor, "status", {**degraded(), "from_record": True})
    (doctor.home / "nul.json").write_text(saved + "\0junk")
    (doctor.home / "empty").mkdir()
    result = doctor(*arguments.split(), expect=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert cause in result.stderr
    assert (doctor.home / "a.json").read_text() == saved
    assert not doctor.state.exists()


def test_reports_can_be_piped_in(doctor):
    new = save(doctor, "b", broken())
    old = save(doctor, "a", healthy())

    def shell(line):
        script = ["bash", "-c", line, doctor.program, old, new]
        return subprocess.run(script, env=doctor.variables, cwd=doctor.home, capture_output=True, text=True)

    piped = shell('cat "$2" | "$0" diff <(head -c 9 "$1"; sleep 0.1; tail -c +10 "$1") - --json -')
    assert (piped.returncode, piped.stdout) == (1, doctor("diff", old, new, "--json", "-", expect=1).stdout)
    for line, cause in [
        ('"$0" diff - - <"$1"', "only one report"),
        ('head -c 99 "$1" | "$0" render -', "standard input"),
        ('"$0" render - --html "$1" <"$1"', "would replace"),
        ('yes | "$0" render -', "larger than 64 MiB"),
        ('mkfifo unfed; "$0" render unfed', "not a regular file"),
    ]:
        refused = shell(line)
        assert (refused.returncode, cause in refused.stderr) == (2, True), line
