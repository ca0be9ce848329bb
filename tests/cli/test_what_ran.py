"""A record goes stale when other code could enter the engine's process, and a new check keeps the engine."""

import subprocess
import sys


def test_new_code_in_the_environment_stales_the_record_and_a_new_check_keeps_the_adapter(doctor):
    venv = doctor.home / "venv"
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", venv], check=True
    )
    (site,) = venv.glob("lib/*/site-packages")
    adapter = doctor.home / "adapter.py"
    adapter.write_text((doctor.root / "examples/adapter.py").read_text())
    quick = ("--backend", "cpu", "--level", "quick", "--python", venv / "bin/python")
    doctor(*quick, "--adapter", adapter)

    (site / "unrelated.py").write_text("")
    doctor("status")
    for name in ("patch.pth", "numpy.py", "sitecustomize.py"):
        (site / name).write_text("")
        assert name.replace("patch", "*") in doctor("status", expect=3).stdout
        (site / name).unlink()
    doctor("status")

    adapter.write_text(adapter.read_text() + "# changed")
    again = doctor.report(*quick, "--if-stale")
    assert not again["from_record"]
    assert "plain" in {choice.get("engine") for choice in again["selection"]}
