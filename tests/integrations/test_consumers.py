"""Each output, read by the program that it is written for."""

import html.parser
import json
import os
import pty
import re
import subprocess

import cmarkgfm
import junitparser
import pytest
from report_support import MARKUP, broken, degraded, failures, healthy, hostile, save

# Types into the search box, then follows a link of the grid, and leaves what each showed in the page.
USER = """<script>
const seen = [];
const rows = document.getElementById("matches").rows;
const look = () => seen.push([...rows].map((row) => row.cells[2].textContent));
const input = document.getElementById("search");
for (const text of ["", "FAIL replay", "no such case"]) {
  input.value = text;
  input.dispatchEvent(new Event("input"));
  look();
}
document.querySelector("td.unsafe a").click();
look();
const picture = document.querySelector("svg rect").getBoundingClientRect();
const loads = performance.getEntriesByType("resource").length;
const result = {seen, loads, drawn: picture.width * picture.height};
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(result);
</script>"""


class Page(html.parser.HTMLParser):
    """The text directly inside each element, by tag."""

    def __init__(self, source):
        super().__init__()
        self.texts = {}
        self.open = None
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.open = self.texts.setdefault(tag, [])
        self.open.append("")

    def handle_endtag(self, tag):
        self.open = None

    def handle_data(self, data):
        if self.open:
            self.open[-1] += data


def browse(doctor, source):
    page = doctor.home / "page.html"
    page.write_text(source)
    # The page must need no network, so the browser gets none.
    options = [
        "--no-sandbox",
        "--disable-gpu",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--enable-logging=stderr",
    ]
    result = subprocess.run(
        ["chromium-headless-shell", *options, "--dump-dom", page.as_uri()],
        env=doctor.variables,
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    assert "CONSOLE" not in result.stderr
    return Page(result.stdout).texts


def rendered(doctor, report, option):
    return doctor("render", save(doctor, "r", report), option, "-").stdout


def test_the_page_searches_and_draws(doctor):
    page = browse(doctor, rendered(doctor, degraded(), "--html").replace("</body>", USER + "</body>"))
    result = json.loads(page["output"][0])
    everything, replays, nothing, linked = result["seen"]
    ids = [case["id"] for case in degraded()["cases"]]
    assert sorted(everything) == sorted(ids)
    assert replays == [case["id"] for case in failures(degraded()) if case["mode"] == "replay"]
    assert nothing == []
    assert sorted(linked) == sorted(name for name in ids if name.startswith("moe_align/tuned/"))
    assert result["drawn"] > 0
    assert result["loads"] == 0
    assert page["span"] == ["degraded"]


@pytest.mark.parametrize("command", ["render", "matrix", "diff"])
def test_foreign_text_stays_text_in_a_browser_and_on_github(doctor, command):
    paths = [save(doctor, "good", healthy()), save(doctor, "hostile", hostile())][command == "render" :]
    doctor(command, *paths, "--html", "out.html", "--markdown", "out.md", expect=int(command == "diff"))
    page = browse(doctor, (doctor.home / "out.html").read_text())
    assert "img" not in page
    assert page["title"][0].startswith("fmoe-doctor: ")
    unsafe = cmarkgfm.cmark.Options.CMARK_OPT_UNSAFE
    summary = Page(
        cmarkgfm.github_flavored_markdown_to_html((doctor.home / "out.md").read_text(), unsafe)
    ).texts
    assert set(summary) <= {"h2", "h3", "p", "table", "thead", "tbody", "tr", "th", "td", "code", "strong"}
    for texts in (page, summary):
        quoting = [cell for cell in texts["td"] if "title=1" in cell]
        assert quoting
        assert all(MARKUP in cell for cell in quoting)


@pytest.mark.parametrize(
    "reason", ["# a", "> a", "- a", "+ a", "1. a", "2) a", "---", "===", "www.a.b", "a_b_ _c"]
)
def test_a_reason_is_a_plain_paragraph(doctor, reason):
    text = rendered(doctor, {**healthy(), "reason": reason}, "--markdown")
    assert Page(cmarkgfm.github_flavored_markdown_to_html(text)).texts["p"][1] == reason


def junit_results(doctor, report):
    xml = junitparser.JUnitXml.fromstring(rendered(doctor, report, "--junit").encode())
    stated = [(part.tests, part.failures, part.errors, part.skipped) for part in (xml, *xml)]
    xml.update_statistics()
    assert stated == [(part.tests, part.failures, part.errors, part.skipped) for part in (xml, *xml)]
    results = {case.name: case.result for suite in xml for case in suite}
    assert len(results) == xml.tests, "names must differ"
    return results


def test_junit_has_every_case_with_its_result(doctor):
    report = broken()
    for case, status in zip(report["cases"], ("crash", "timeout", "skip")):
        case["status"] = status
    elements = {
        "pass": [],
        "skip": ["Skipped"],
        "fail": ["Failure"],
        "crash": ["Error"],
        "timeout": ["Error"],
    }
    results = junit_results(doctor, report)
    assert {name: [type(item).__name__ for item in result] for name, result in results.items()} == {
        f"hip:0 {case['id']}": elements[case["status"]] for case in report["cases"]
    }
    for name, result in junit_results(doctor, hostile()).items():
        if "onerror" in name:
            assert MARKUP in result[0].message
            assert MARKUP in result[0].text


def test_junit_is_not_green_when_no_case_shows_the_cause(doctor):
    lost = {"kind": "missing", "device": "hip:1", "message": "the device is missing", "cases": []}
    for change in (
        {"verdict": "unverified"},
        {"verdict": "unsafe"},
        {"gate": {"stack": [], "changes": [lost]}},
    ):
        assert sum(map(len, junit_results(doctor, {**healthy(), **change}).values())) == 1


def test_promtool_accepts_the_metrics(doctor):
    doctor("status", "--prometheus", "status.prom", expect=3)
    example = doctor("render", doctor.root / "docs/example-report.json", "--prometheus", "-").stdout
    ours = rendered(doctor, hostile(), "--prometheus")
    for text in ((doctor.home / "status.prom").read_text(), example, ours):
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
        series = [line.rsplit(" ", 1)[0] for line in text.splitlines() if not line.startswith("#")]
        assert len(series) == len(set(series))
    assert sum(map(int, re.findall(r'result="failed"} (\d+)', ours))) == len(failures(hostile()))
    assert re.findall(r'^fmoe_doctor_verdict{verdict="(\w+)"} 1$', ours, re.M) == ["degraded"]


def test_fish_completes(doctor):
    (doctor.home / "c.fish").write_text(doctor("completion", "fish").stdout)
    for line, words in [
        ("ma", ["matrix"]),
        ("check --level ", ["deep", "quick", "standard"]),
        ("diff --j", ["--json"]),
        ("render c.", ["c.fish"]),
    ]:
        script = f"function fmoe-doctor; end; source c.fish; complete -C 'fmoe-doctor {line}'"
        found = subprocess.check_output(
            ["fish", "-N", "-c", script], cwd=doctor.home, env=doctor.variables, text=True
        )
        assert [row.split("\t")[0] for row in found.splitlines()] == words


def test_zsh_completes(doctor):
    (doctor.home / "_fmoe-doctor").write_text(doctor("completion", "zsh").stdout)
    (doctor.home / ".zshrc").write_text(
        'fpath=(~ $fpath); autoload compinit; compinit -u -D; fmoe-doctor() { echo "$*" >>typed }\n'
    )
    lines = {
        "mat\t": "matrix",
        "--lev\tq\t": "--level=quick",
        "list ru\t": "list rules",
        "check --model mixtral-8x7\t": "check --model mixtral-8x7b",
        "diff a _fm\t": "diff a _fmoe-doctor",
    }
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        ["zsh", "-d", "-i"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=doctor.home,
        env=doctor.variables,
        start_new_session=True,
    ) as shell:
        os.write(ours, "".join(f"fmoe-doctor {line}\n" for line in lines).encode() + b"exit\n")
        try:
            shell.wait(60)
        finally:
            shell.kill()
    assert (doctor.home / "typed").read_text().splitlines() == list(lines.values())
