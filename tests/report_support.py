"""Saved reports for tests: a real one of schema 1, and edits of it."""

import json
import pathlib

FIXTURES = pathlib.Path(__file__).parent / "fixtures"
# From a run with --inject histogram-fold: moe_align/tuned failed, and portable was selected.
DEGRADED = FIXTURES / "report-schema-1.json"
TINY = (
    "--backend",
    "cpu",
    "--python",
    "none",
    "--level",
    "quick",
    "--only",
    "moe_align/*/eager/E=128,T=16,*",
)

MARKUP = "</script><img src=x onerror=document.title=1><!-- ]]> &amp; \"'"
MARKUP += " | `a` **b** _c_ [d](http://e.f/_g) $h$ \\ ~i~"
HOSTILE = MARKUP + "\x1b[2J\x9b\x00\r\n::error::x\u202e\uffff"


def degraded():
    return json.loads(DEGRADED.read_text())


def healthy(host="n1", triton="3.7.1"):
    report = degraded()
    report.update(verdict="safe", reason="", injected=[], partial=False, backend="hip", scope="gpu")
    report["facts"]["host"]["name"] = host
    report["facts"]["packages"] = {"triton": {"version": triton}}
    report["devices"][0].update(name="Radeon", arch="gfx1101", evidence="hardware", verdict="safe")
    for case in report["cases"]:
        case.update(status="pass", detail="")
    for choice in report["selection"]:
        choice.update(impl="tuned", verdict="safe", reason="tuned passed")
    return on_devices(report, "hip:0")


def broken(**options):
    """As `healthy`, but moe_align/tuned fails."""
    report, failing = healthy(**options), on_devices(degraded(), "hip:0")
    report.update({name: failing[name] for name in ("verdict", "reason", "cases", "selection")})
    return report


def layer_report(statuses, model="my-moe", tp=4):
    """Of vLLM's layer, given each back end's status. The first is the default, and one of them passes."""
    report = healthy()
    case, default = report["cases"][0], next(iter(statuses))
    chosen = next(name for name, status in statuses.items() if status == "pass")
    verdict = "safe" if chosen == default else "degraded"
    layout = {"device": "hip:0", "engine": "vllm", "model": model, "tp": tp, "ep": False, "variables": {}}
    report.update(verdict=verdict, served=[], cases=[], selection=report["selection"][:1])
    for name, status in statuses.items():
        result = {"backend": name, "default": name == default, "status": status, "reason": "a reason"}
        report["served"].append({**layout, **result, "arguments": ["--moe-backend", name]})
        if status != "unavailable":
            case_id = f"layer/vllm.{name}/eager/model={model},tp={tp},rank=0,T=16,rows=uniform"
            report["cases"].append(
                {**case, "id": case_id, "op": "layer", "impl": f"vllm.{name}", "status": status}
            )
    arguments = [] if chosen == default else ["--moe-backend", chosen]
    report["selection"][0].update(
        op="layer", engine="vllm", impl=f"vllm.{chosen}", verdict=verdict, arguments=arguments, variables={}
    )
    return report


def on_devices(report, *ids):
    for name, key in (("devices", "id"), ("cases", "device"), ("selection", "device")):
        report[name] = [{**item, key: device} for device in ids for item in report[name]]
    return report


def hostile():
    """Every text that a driver, compiler or file supplies is HOSTILE."""
    report = broken(host=HOSTILE, triton=HOSTILE)
    report.update(reason=HOSTILE, fingerprint=HOSTILE)
    report["devices"][0].update(name=HOSTILE, uuid=HOSTILE)
    finding = {"id": HOSTILE, "severity": "error", "message": HOSTILE, "fix": HOSTILE, "evidence": {}}
    report["findings"] = [finding, finding]
    failure = failures(report)[0]
    failure.update(id=HOSTILE, impl=HOSTILE, detail=HOSTILE, reproduce=HOSTILE)
    failure["wrong_at"].update(tensor=HOSTILE, cells=[HOSTILE])
    report["selection"][0].update(impl=HOSTILE, op=HOSTILE, reason=HOSTILE)
    return report


def failures(report):
    return [case for case in report["cases"] if case["status"] not in ("pass", "skip")]


def save(doctor, name, report):
    path = doctor.home / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(report))
    return path
