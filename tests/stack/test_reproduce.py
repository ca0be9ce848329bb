"""Reproducers for faults planted in the real transformers."""

import pytest
from reproducers import Reproducer
from test_layer import DEEPSEEK, PLANTED, options

WIDE = {**DEEPSEEK, "hidden_size": 512, "moe_intermediate_size": 256}
FEW = {**DEEPSEEK, "n_routed_experts": 8, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2}
CONFIGS = {"default": WIDE, "misrouted": {**FEW, "hidden_size": 4096}, "remembers": FEW}


@pytest.mark.parametrize(
    ("plant", "only", "verdict", "told"),
    [
        (
            "default",
            "*T=37,*",
            0,
            [
                "wrong at 37 tokens; right on either side",
                "right on transformers.eager",
                "is that of the routed experts",
            ],
        ),
        (
            "misrouted",
            "*T=25,*",
            1,
            ["wrong from 20 to 29 tokens", "T=20,rows=uniform", "The router: at `gate`"],
        ),
        (
            "remembers",
            "*T=?,*uniform",
            1,
            ["Only after:** layer/transformers.auto/eager/", "T=8,rows=uniform"],
        ),
    ],
    ids=["a lost route", "a router of a layer too large to store", "a sequence"],
)
def test_the_script_fails_on_the_faulty_copy_and_passes_on_a_clean_one(doctor, plant, only, verdict, told):
    faulty = {"PYTHONPATH": PLANTED, "PLANT": plant}
    check = ("check", *options(doctor, CONFIGS[plant], "--max-tokens", 40, "--only", only))
    if plant == "remembers":
        # Calls are shuffled, and this fault needs one after that of 8 tokens.
        check += ("--seed", 1)
    found = Reproducer(doctor, check, "--duration", "10m", verdict=verdict, **faulty)
    for words in told:
        assert words in found.text
    assert found.text.count("Only after") == (plant == "remembers")
    assert ("Layer cut to:** E=8 k=4 H=256 I=128" in found.text) == (plant == "default")
    seeds = ["seeds.safetensors"] if plant == "misrouted" else []
    assert found.files() == [
        "checkpoint",
        "data.safetensors",
        "load_block.py",
        "report.md",
        "repro.py",
        *seeds,
    ]
    assert sum(path.stat().st_size for path in found.folder.rglob("*")) < 8 << 20
    assert len(found.script.splitlines()) < 150
    assert "expected" in found.run(1, **faulty)
    found.run(0)
