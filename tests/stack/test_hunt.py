"""hunt, on the layer of the real transformers. slow_hunt.py has more."""

from test_layer import DEEPSEEK, PLANTED, options

BETWEEN = {"PYTHONPATH": PLANTED, "PLANT": "between the sizes"}


def test_it_finds_a_fault_at_a_few_batch_sizes_and_nothing_else(doctor):
    layer = options(doctor, DEEPSEEK, "--max-tokens", 100)
    (doctor.home / "errs").touch()
    report = doctor.report("hunt", "--cases", 120, *layer, expect=1, **BETWEEN)
    (find,) = report["hunt"]["finds"]
    assert (find["symptom"], find["repeats"]) == ("gives wrong values", "alone")
    in_range = [
        case for case in report["cases"] if any(f",T={size}," in case["id"] for size in range(73, 80))
    ]
    assert report["failures"] == in_range
    assert len(doctor.report("status", *layer, expect=1, **BETWEEN)["failures"]) == len(in_range)
    # The fault is in the block, so no back end is a way round, though each passes the listed sizes.
    searched = doctor.report(*layer, "--level", "quick", expect=1, **BETWEEN)
    assert {one["backend"]: one["status"] for one in searched["served"]}["eager"] == "fail"
