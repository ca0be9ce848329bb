import json
import pathlib
import shutil
import signal
import time

import pytest

QUICK = ("--level", "quick")


def record_file(doctor):
    (path,) = doctor.state.glob("*/cpu-*.json")
    return path


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


@pytest.fixture(scope="module")
def first_state(new_doctor, tmp_path_factory):
    doctor = new_doctor(tmp_path_factory.mktemp("first"))
    doctor(*QUICK)
    return doctor.state


@pytest.fixture
def recorded(doctor, first_state):
    shutil.copytree(first_state, doctor.state)


def test_without_a_record_nothing_is_verified(doctor):
    assert "no record" in doctor("status", expect=3).stdout
    assert doctor("env", expect=3).stdout == ""
    doctor("run", "--", "touch", "started", expect=3)
    assert not (doctor.home / "started").exists()


def test_status_env_and_run_follow_the_record(doctor):
    checked = doctor.report(*QUICK, "--python", "none")
    saved = doctor.report("status")
    assert (saved["fingerprint"], saved["selection"]) == (checked["fingerprint"], checked["selection"])
    exports = dict(line.split()[1].split("=") for line in doctor("env").stdout.splitlines() if line[0] != "#")
    assert exports["FMOE_MOE_ALIGN_IMPL"] == "tuned"
    assert doctor.report("status", **exports)["fingerprint"] == checked["fingerprint"]
    assert doctor("run", "--", "sh", "-c", "echo $FMOE_ROUTER_IMPL; exit 9", expect=9).stdout == "tuned\n"
    assert "cannot run" in doctor("run", "--", "/no/such", expect=2).stderr
    doctor("status", "--backend", "cuda", expect=3)
    doctor("status", "--model", "qwen3-30b-a3b", expect=3)
    doctor("forget")
    doctor("status", expect=3)


def test_run_can_check_first(doctor):
    assert doctor("run", "--check", *QUICK, "--", "echo", "started").stdout == "started\n"


def test_a_checked_model_stays_covered(doctor):
    doctor(*QUICK, "--model", "Qwen3.5-35B-A3B-NVFP4")
    doctor(*QUICK)
    doctor("status", "--model", "qwen3.5-35b-a3b-nvfp4")
    assert "gpt-oss-20b is not covered" in doctor("status", "--model", "gpt-oss-20b", expect=3).stdout


def test_a_changed_package_is_named(doctor):
    site = doctor.home / "site"
    (site / "triton-3.7.1.dist-info").mkdir(parents=True)
    assert doctor.report(*QUICK, PYTHONPATH=site)["facts"]["packages"]["triton"] == {"version": "3.7.1"}
    (site / "triton-3.7.1.dist-info").rename(site / "triton-3.8.0.dist-info")
    assert "triton: 3.7.1 -> 3.8.0" in doctor("status", expect=3, PYTHONPATH=site).stdout


@pytest.mark.usefixtures("recorded")
def test_partial_runs_leave_the_record(doctor):
    before = record_file(doctor).read_bytes()
    doctor(*QUICK, "--skip", "*experts*", "--skip", "h*")
    doctor(*QUICK, "--inject", "tie-order")
    doctor(*QUICK, "--plugin", doctor.libraries / "align.so")
    assert record_file(doctor).read_bytes() == before


def test_a_failure_stands_until_its_own_case_passes(doctor):
    doctor(*QUICK, "--timeout", 0.001, "--seed", 1, expect=1)
    doctor("status", expect=1)
    assert doctor("env", expect=1).stdout == ""
    assert "earlier run" in doctor.report(*QUICK, "--seed", 2, expect=1)["failures"][0]["detail"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: text.replace('"passed": 16', '"passed": 17'),
        lambda text: json.dumps({**json.loads(text), "schema_version": 2}),
    ],
)
@pytest.mark.usefixtures("recorded")
def test_a_damaged_record_is_unverified(doctor, damage):
    doctor("status")
    path = record_file(doctor)
    path.write_text(damage(path.read_text()))
    doctor("status", expect=3)


@pytest.mark.usefixtures("recorded")
def test_a_damaged_record_is_set_aside(doctor):
    path = record_file(doctor)
    path.write_text("{")
    doctor(*QUICK)
    doctor("status")
    assert pathlib.Path(f"{path}.unreadable").read_text() == "{"


def test_concurrent_runs_do_no_harm(doctor):
    runs = [doctor.start(*QUICK, "--json", "r.json") for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert json.loads((doctor.home / "r.json").read_text())["verdict"] == "safe"
    doctor("status")


@pytest.mark.usefixtures("recorded")
def test_an_interrupted_check_leaves_an_incomplete_record(doctor):
    run = doctor.start()
    wait_for(lambda: '"complete": false' in record_file(doctor).read_text())
    run.send_signal(signal.SIGINT)
    assert run.wait() == -signal.SIGINT
    assert "incomplete" in doctor("status", expect=3).stdout


def living_processes():
    found = {}
    for path in pathlib.Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent = path.read_text().rpartition(")")[2].split()[:2]
        except (OSError, ValueError):
            continue
        if state != "Z":
            found[int(path.parent.name)] = int(parent)
    return found


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_hung_workers_end_with_their_parent(doctor, how):
    run = doctor.start(*QUICK, "--only", "moe_align/tuned/*", "--inject", "launch-hang")

    def both_workers():
        children = {pid for pid, parent in living_processes().items() if parent == run.pid}
        return children if len(children) >= 2 else None

    workers = wait_for(both_workers)
    run.send_signal(how)
    run.wait()
    assert wait_for(lambda: not workers & living_processes().keys())


@pytest.mark.usefixtures("recorded")
def test_run_says_when_a_server_on_ggml_names_no_model(doctor):
    ollama = shutil.copy("/bin/true", doctor.home / "ollama")
    assert "no model's layer was weighed" in doctor("run", "--", ollama, "serve").stderr
    assert "weighed" not in doctor("run", "--", ollama, "list").stderr
