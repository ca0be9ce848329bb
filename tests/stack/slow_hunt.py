"""A hunt after a check of transformers' layer. It starts the engine too often for CI, so run it by name:

build-stack/venv/bin/python -m pytest tests/stack/slow_hunt.py
"""

from test_hunt import BETWEEN
from test_layer import DEEPSEEK, options


def test_a_crash_that_the_check_misses_stands_until_the_same_trial_passes(doctor):
    layer = options(doctor, DEEPSEEK, "--max-tokens", 100)
    hunt = ("hunt", "--cases", 3, "--only", "*,T=9?,*", *layer)
    (doctor.home / "crashes").touch()
    assert doctor.report(*layer, **BETWEEN)["verdict"] == "safe"
    report = doctor.report(*hunt, expect=1, **BETWEEN)
    assert [(find["symptom"], find["repeats"]) for find in report["hunt"]["finds"]] == [("crashes", "alone")]
    assert report["cases"][-1] != report["failures"][0]
    assert len(doctor.report("status", *layer, expect=1, **BETWEEN)["failures"]) == len(report["failures"])
    (doctor.home / "crashes").unlink()
    assert doctor.report(*hunt, **BETWEEN)["failures"] == []
    assert "no longer shows" in doctor("status", *layer, expect=3, **BETWEEN).stdout
