"""Engines of the user's own: --adapter FILE.py, and entry points."""

import sys

CPU = ("--backend", "cpu", "--python", sys.executable, "--level", "quick")


def install(site, entry_point):
    (site / "mine-1.0.dist-info").mkdir(parents=True)
    (site / "mine-1.0.dist-info/entry_points.txt").write_text(
        f"[fmoe_doctor.engines]\nmine = {entry_point}\n"
    )


def test_the_example_passes_and_its_record_follows_its_file(doctor):
    adapter = doctor.home / "plain.py"
    # In a format that we have no kernel for.
    source = (doctor.root / "examples/adapter.py").read_text()
    adapter.write_text(source.replace('"experts_bf16"', '"experts_fp16"'))
    report = doctor.report(*CPU, "--adapter", adapter, "--markdown", "report.md")
    assert report["verdict"] == "safe"
    assert report["chosen"]["router"] == "plain.softmax"
    assert report["liberties"]["experts_fp16/plain.gather"] == ["rounded_gate"]
    assert "rounded_gate" in (doctor.home / "report.md").read_text().replace("\\", "")

    doctor("status", "--require", "experts_fp16=plain.gather")
    assert "no engine called plane" in doctor("status", "--require", "router=plane.softmax", expect=2).stderr
    adapter.write_text(source)
    assert "plain.py changed" in doctor("status", expect=3).stdout


def test_an_entry_point_is_held_to_the_arithmetic_that_it_declares(doctor):
    site = doctor.home / "site"
    install(site, "mine:ENGINE")
    source = (doctor.root / "examples/adapter.py").read_text()
    (site / "mine.py").write_text(source.replace('{"rounded_gate": True}', '{"activations": "kept"}'))
    screen = doctor(*CPU, "--only", "experts_bf16/plain.*/eager/*", expect=1, PYTHONPATH=site).stdout
    assert "granted plain: activations=kept" in screen


def test_a_word_that_is_not_known_is_an_error_even_for_one_case(doctor):
    source = (doctor.root / "examples/adapter.py").read_text()
    (doctor.home / "static.py").write_text(source.replace("rounded_gate", "rounded_gates"))
    error = doctor(*CPU, "--adapter", "static.py", expect=2).stderr
    assert "static.py: experts_bf16/plain.gather: 'rounded_gates' is an unknown key" in error

    declaring = "return __import__('fmoe_worker.api').api.Bound([call], declares={'sloppy': True})"
    (doctor.home / "dynamic.py").write_text(source.replace("return call", declaring))
    error = doctor(*CPU, "--adapter", "dynamic.py", "--only", "router/plain.*", expect=2).stderr
    assert "router/plain.softmax" in error
    assert "'sloppy' is an unknown key" in error
