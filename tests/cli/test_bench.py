"""`bench` on the cpu back end. No test asserts a speed."""

import json

from report_support import healthy, save

QUICK = ("--backend", "cpu", "--python", "none", "--level", "quick")
CONFIG = {
    "model_type": "qwen3_moe",
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "hidden_size": 256,
    "moe_intermediate_size": 128,
    "num_hidden_layers": 4,
}


def bench(doctor, *arguments, **more):
    (doctor.home / "config.json").write_text(json.dumps(CONFIG))
    done = doctor("bench", *QUICK, "--model", "config.json", *arguments, "--json", "-", **more)
    return json.loads(done.stdout), done.stderr


def recorded_times(doctor):
    (path,) = doctor.state.glob("**/*cpu*.json")
    (device,) = json.loads(path.read_text())["content"]["devices"].values()
    return {
        outcome["implementation"]["name"]: outcome["microseconds"]
        for outcome in device["outcomes"]
        if "microseconds" in outcome
    }


def test_it_checks_first_times_what_passed_and_advises(doctor):
    result, text = bench(doctor)
    assert "no valid record, so checking first" in text
    doctor("status", "--model", "config.json")
    rows = {row["impl"]: row for row in result["benchmarks"]}
    assert (rows["scalar"]["op"], rows["scalar"]["tokens"]) == ("cpu_experts_bf16", 1)
    (device,) = result["devices"]
    for row in rows.values():
        least_seconds = 2 * 3 * 256 * 128 * 2 / device["limits"]["host_read"]
        assert abs(row["share_of_limit"] * row["microseconds"] / 1e6 / least_seconds - 1) < 1e-6
    assert device["advice"]["placement"] == "cpu"
    assert "Advice" in text

    filtered, text = bench(doctor, "--only", "*/scalar/*")
    assert "checking first" not in text
    assert [row["impl"] for row in filtered["benchmarks"]] == ["scalar"]

    measured = {name: {row["parameters"]: row["microseconds"]} for name, row in rows.items()}
    (chosen,) = (choice["impl"] for choice in result["selection"] if choice["op"] == "cpu_experts_bf16")
    for command in (("status",), QUICK):
        report = doctor.report(*command)
        assert (report["verdict"], report["chosen"]["cpu_experts_bf16"]) == ("safe", chosen)
        assert recorded_times(doctor) == measured


def test_a_model_is_checked_before_it_is_timed_and_the_advice_follows_a_forced_path(doctor):
    doctor(*QUICK)
    result, text = bench(doctor, FMOE_CPU_EXPERTS_BF16_IMPL="scalar")
    assert "does not cover" in text
    doctor("status", "--model", "config.json")
    (scalar,) = (row["microseconds"] for row in result["benchmarks"] if row["impl"] == "scalar")
    assert result["devices"][0]["advice"]["estimates"][0]["microseconds"] == scalar * 4

    assert "has passed its check" in bench(doctor, "--only", "*/freetoken*", expect=3)[0]["reason"]
    assert "handshake is eager" in bench(doctor, FMOE_HANDSHAKE_IMPL="eager", expect=3)[0]["reason"]


def test_a_pattern_that_matches_nothing_shows_before_any_work(doctor):
    assert "matches no benchmark" in doctor("bench", *QUICK, "--only", "typo", expect=2).stderr
    assert not list(doctor.state.glob("**/*.json"))


def test_a_selection_by_speed_is_no_fall_back(doctor):
    faster = healthy()
    faster["selection"][0].update(impl="portable", by_speed=True)
    assert "which is faster" in doctor("diff", save(doctor, "a", healthy()), save(doctor, "b", faster)).stdout
    back = doctor("diff", save(doctor, "b", faster), save(doctor, "a", healthy())).stdout
    assert ("chosen for speed" in back, "moved up" in back) == (True, False)
