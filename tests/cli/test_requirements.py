"""What packages ask of each other, and advice that can be followed where it is given."""

import random

import pytest
from fault_pairs import assert_one_root_cause, assert_snapshot_agrees
from packaging.requirements import Requirement
from staged_hosts import NVIDIA, SITE, package, probe

FLASHINFER = {**NVIDIA, **package("flashinfer_python", "0.6.16.post3")}


def requires(name, version, *lines):
    return package(name, version, "".join(f"Requires-Dist: {line}\n" for line in lines))


def elsewhere(folder, files):
    return {name.replace(SITE, folder): text for name, text in files.items()}


# The finding, the host, its fault, the nearest healthy change, and what the finding must say.
FAULTS = [
    (
        "requirement-unmet",
        NVIDIA,
        requires("torch", "2.11.0", "triton~=3.5.0"),
        requires("torch", "2.11.0", "triton~=3.6.0", 'triton~=3.5.0; sys_platform == "darwin"', "absent==1"),
        "pip install 'triton~=3.5.0'",
    ),
    (
        "requirement-unmet",
        {
            **NVIDIA,
            **requires("vllm", "0.36.0", "cuda-toolkit[Cu_BLAS]"),
            **package("nvidia_cublas", "13.0.0.1"),
        },
        requires("cuda_toolkit", "13.0.3", 'nvidia-cublas==13.1.*; extra == "cu-blas"'),
        requires("cuda_toolkit", "13.0.3", 'nvidia-cublas==13.1.*; extra == "all"'),
        "cuda-toolkit 13.0.3 needs nvidia-cublas==13.1.*",
    ),
    (
        "requirement-unmet",
        {**NVIDIA, **package("torch", "2.11.0+cu130"), **requires("vllm", "0.36.0", "torch<2.15")},
        requires("torchvision", "0.29.2", "torch (>=2.14)"),
        requires("torchvision", "0.26.0", "torch (==2.11.0)"),
        "install 'torch>=2.14,<2.15'",
    ),
    (
        "requirement-unmet",
        {**NVIDIA, **package("torch", "2.11.0+cu130"), **requires("vllm", "0.36.0", "torch==2.11.0")},
        requires("torchvision", "0.29.2", "torch (>=2.14)"),
        requires("torchvision", "0.26.0", "torch (==2.11.0)"),
        "install torch==2.11.0 torchvision",
    ),
    (
        "requirement-unmet",
        FLASHINFER,
        package("flashinfer_cubin", "0.6.16"),
        {**package("flashinfer_cubin", "0.6.16"), "$FLASHINFER_DISABLE_VERSION_CHECK": "1"},
        "flashinfer-cubin==0.6.16.post3",
    ),
    (
        "requirement-unmet",
        FLASHINFER,
        package("flashinfer_jit_cache", "0.6.13+cu130"),
        package("flashinfer_jit_cache", "0.6.16.post3+cu130"),
        "0.6.13+cu130 is installed",
    ),
    (
        "library-newer-than-pin",
        {**NVIDIA, **requires("torch", "2.11.0", "nvidia-nccl-cu13==2.28.9")},
        package("nvidia_nccl_cu13", "2.30.7"),
        package("nvidia_nccl_cu13", "2.28.9"),
        "the later 2.30.7",
    ),
    (
        "package-hidden",
        {**NVIDIA, **package("vllm", "0.36.0"), "$PYTHONPATH": "/old"},
        elsewhere("old", package("vllm", "0.17.0")),
        elsewhere("old", {**package("vllm", "0.36.0"), **package("numpy", "1.0")}),
        "vllm 0.17.0 in /old hides the environment's own 0.36.0",
    ),
    (
        "package-hidden",
        {
            **NVIDIA,
            **package("vllm", "0.36.0"),
            "$VIRTUAL_ENV": "",
            "$CONDA_PREFIX": "/venv",
            "$HOME": "/home/u",
        },
        {
            **elsewhere("home/u/.local/lib/python3.12/site-packages", package("vllm", "0.17.0")),
            "venv/conda-meta/history": "",
        },
        {
            **elsewhere("home/u/.local/lib/python3.11/site-packages", package("vllm", "0.17.0")),
            "venv/conda-meta/history": "",
        },
        "PYTHONNOUSERSITE=1",
    ),
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


def test_a_snapshot_keeps_the_answer_and_names_no_other_package(doctor):
    finding, host, fault, *_ = FAULTS[2]
    assert_snapshot_agrees(doctor, finding, host, fault)
    assert not list(doctor.home.glob("saved/**/torchvision*"))


@pytest.mark.parametrize(
    ("change", "command"),
    [
        ({"venv/pyvenv.cfg": "uv = 0.9.5"}, "uv pip"),
        (
            {"venv/pyvenv.cfg": "uv = 0.9.5", "$VIRTUAL_ENV": "", "$PATH": "/venv/bin:/usr/bin"},
            "VIRTUAL_ENV=/venv uv pip",
        ),
        (
            {"venv/pyvenv.cfg": "", "$VIRTUAL_ENV": "", "$PATH": "/venv/bin:/usr/bin"},
            "/venv/bin/python -m pip",
        ),
    ],
)
def test_a_fix_installs_into_that_environment(doctor, change, command):
    host = {**NVIDIA, **requires("torch", "2.11.0", "triton==3.5.0"), "venv/bin/python3": "", **change}
    (found,) = probe(doctor, "host", host)["findings"]
    assert f"run: {command} install" in found["fix"]


def draw_version(draw, final=False):
    release = ".".join(str(draw.randrange(2)) for _ in range(draw.randint(2, 3)))
    suffixes = [["a1", "rc1", ".RC.2", "beta"], [".post1", "-2", "rev1"], [".dev1", "dev"]]
    ending = "".join(draw.choice(spellings) for spellings in suffixes if draw.random() < 0.25)
    return draw.choice(["", "", "", "", "1!"]) + release + ("" if final else ending)


def draw_clause(draw):
    sign = draw.choice(["==", "!=", "<=", ">=", "~=", "<", ">", "==*", "!=*", "==+"])
    # Releases of `packaging` disagree about `<` and `>` with a bound that is no final release.
    version = draw_version(draw, final=sign in ("<", ">", "~=") or sign.endswith("*"))
    return sign.rstrip("*+") + version + {"*": ".*", "+": "+cu130"}.get(sign[-1], "")


def draw_marker(draw, depth=0):
    if depth < 2 and draw.random() < 0.4:
        parts = (draw_marker(draw, depth + 1) for _ in range(3))
        return "({} {} {} {} {})".format(
            next(parts), draw.choice(["and", "or"]), next(parts), draw.choice(["and", "or"]), next(parts)
        )
    return draw.choice(
        [
            f"python_version {draw.choice(['<', '>=', '==', '!=', '~='])} '3.{draw.choice([9, 12, 15])}'",
            f'sys_platform{draw.choice(["==", "!="])}"{draw.choice(["linux", "win32"])}"',
            f"'Lin' {draw.choice(['in', 'not in'])} platform_system",
            "extra == 'dev'",
        ]
    )


def test_requirements_are_read_as_the_packaging_library_reads_them(doctor):
    draw = random.Random(440)
    versions = {f"p{n}": draw_version(draw) + draw.choice(["", "+cu130"]) for n in range(60)}
    lines = [
        f"{draw.choice(list(versions))} {draw_clause(draw)}" + draw.choice(["", f" ; {draw_marker(draw)}"])
        for _ in range(500)
    ]
    # Its 23.0 matches a prefix wrongly where there is an epoch.
    lines = [
        line for line in lines if "!" not in versions[line.split()[0]] or not set("~*") & set(line.split()[1])
    ]
    environment = {"python_version": "3.12", "extra": ""}
    expected = [
        (wanted.name, str(wanted.specifier))
        for wanted in map(Requirement, lines)
        if (not wanted.marker or wanted.marker.evaluate(environment))
        and not wanted.specifier.contains(versions[wanted.name], prereleases=True)
    ]
    host = {**NVIDIA, **requires("vllm", "1.0", *lines)}
    for name, version in versions.items():
        host.update(package(name, version))
    unmet = probe(doctor, "host", host)["facts"]["requirements"]["unmet"]
    assert [(one["name"], one["specifiers"]) for one in unmet] == expected
    assert 100 < len(expected) < 400
