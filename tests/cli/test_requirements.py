"""What packages ask of each other, and advice that can be followed where it is given."""

import re
import sys

import pytest
from fault_pairs import assert_one_root_cause, assert_snapshot_agrees
from staged_hosts import NVIDIA, SITE, package, probe, run_probe, stage
from stub_libraries import shared_object

FLASHINFER = {**NVIDIA, **package("flashinfer_python", "0.6.16.post3")}


def requires(name, version, *lines):
    return package(name, version, "".join(f"Requires-Dist: {line}\n" for line in lines))


def elsewhere(folder, files):
    return {name.replace(SITE, folder): text for name, text in files.items()}


def nccl(cuda, size):
    record = f"nvidia/nccl/lib/libnccl.so.2,sha256={size},{size}\n"
    return {f"{SITE}/nvidia_nccl_cu{cuda}-2.30.7.dist-info/RECORD": record}


NCCL = {**NVIDIA, **nccl(13, 3), f"{SITE}/nvidia/nccl/lib/libnccl.so.2": "12"}
BUILT_VLLM = {f"{SITE}/vllm/__init__.py": "", f"{SITE}/vllm/_C.abi3.so": shared_object()}
CHECKOUT = {**NVIDIA, **package("vllm", "0.36.0"), **BUILT_VLLM, "$PYTHONPATH": "/src"}
OLD_NUMPY = {**NVIDIA, **requires("vllm", "0.36.0", "numpy>=2"), **package("numpy", "1.26.4")}
TORCH = {**NVIDIA, **package("torch", "2.11.0")}
TWO_RECORDS = {
    **NVIDIA,
    **requires("vllm", "0.36.0", "flashinfer-python==0.6.6"),
    **package("flashinfer_python", "0.6.6"),
    f"{SITE}/flashinfer/core.py": "six",
    f"{SITE}/flashinfer_python-0.6.6.dist-info/RECORD": "flashinfer/core.py,sha256=a,3\r\na.pyc,,",
}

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
        "library-newer-than-pin",
        {**NVIDIA, **requires("vllm", "0.36.0", "setuptools>=77,<81")},
        package("setuptools", "82.0.1"),
        package("setuptools", "80.9.0"),
        "the later 82.0.1",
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
    (
        "checkout-hides-package",
        CHECKOUT,
        {"src/vllm/__init__.py": ""},
        {"src/vllm/README.md": ""},
        "vllm in /src has no compiled libraries",
    ),
    (
        "library-overwritten",
        NCCL,
        nccl(12, 2),
        nccl(12, 3),
        "uninstall nvidia-nccl-cu12 nvidia-nccl-cu13 && pip install --no-deps nvidia-nccl-cu13==2.30.7",
    ),
    (
        "companion-not-torch-build",
        NVIDIA,
        package("torchvision", "0.26.0+cu128"),
        package("torchvision", "0.26.0+cu132"),
        "torchvision 0.26.0+cu128 is built for another",
    ),
    (
        "companion-not-torch-build",
        {**NVIDIA, **package("torchaudio", "2.11.0")},
        {f"{SITE}/torchaudio/version.py": "__version__ = '2.11.0+rocm7.2'"},
        {f"{SITE}/torchaudio/version.py": "__version__ = '2.11.0+cpu'"},
        "--force-reinstall torchaudio==2.11.0",
    ),
    (
        "requirement-absent",
        {**NVIDIA, **requires("sglang", "0.5", "apache-tvm-ffi==0.1.11", "rich", "deep-ep; extra == 'ep'")},
        {},
        package("apache_tvm_ffi", "0.1.11"),
        "pip install apache-tvm-ffi==0.1.11",
    ),
    *(
        (
            "requirement-unmet",
            {**TORCH, **engine},
            requires(asker, "1.0", "torch==2.9.0"),
            requires(asker, "1.0", "torch==2.11.0"),
            "1.0 needs torch==2.9.0",
        )
        for asker, engine in [("quack_kernels", {}), ("deep_ep", package("vllm", "0.36.0"))]
    ),
    (
        "requirement-unmet",
        {**TORCH, **requires("vllm", "0.36.0", "tilelang"), **requires("tilelang", "1.0", "torch", "z3>=4")},
        package("z3", "3.0"),
        package("z3", "4.0"),
        "tilelang 1.0 needs z3>=4",
    ),
    *(
        (
            "package-installed-twice",
            TWO_RECORDS,
            {f"{SITE}/flashinfer_python-{version}.dist-info/{file}": text for file, text in files.items()},
            {f"{SITE}/flashinfer_python-0.6.6.egg-info/PKG-INFO": ""},
            f"{version}.dist-info && pip install --force-reinstall --no-deps flashinfer-python==0.6.6",
        )
        for version, files in [
            ("0.5.3", {"METADATA": "", "RECORD": "flashinfer/gone.py,sha256=b,3"}),
            ("0.7.0", {"METADATA": "", "RECORD": "flashinfer/core.py,sha256=b,5"}),
            ("0.7.0", {"INSTALLER": "pip"}),
        ]
    ),
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


def test_a_leftover_record_of_another_package_breaks_no_pin(doctor):
    assert probe(doctor, "host", {**OLD_NUMPY, **package("numpy", "2.10.0")})["findings"] == []


def test_a_snapshot_believes_the_same_record(doctor):
    assert_snapshot_agrees(doctor, *FAULTS[-2][:3])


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


@pytest.mark.parametrize(
    ("line", "version", "finding"),
    [
        ("openai>=2,<3", "1.99", "requirement-unmet"),
        ("openai!=2.1", "2.1", "requirement-unmet"),
        ("openai===2.1", "2.1.0", "requirement-unmet"),
        ("openai==2.*", "3.0", "library-newer-than-pin"),
        ("transformers<5", "5.1", "requirement-unmet"),
        ("nvidia-nccl-cu13==2.28.9", "3.0.1", "requirement-unmet"),
        ("nvidia-nccl-cu13==2.28.9", "2.27.0", "requirement-unmet"),
        ("flashlib==0.4", "0.4.post1", "requirement-unmet"),
        ("flashlib==0.4", "0.4.0+cu130", None),
        ("flashlib>=0.4", "0.5rc1", None),
        ("flashlib>=1; python_version >= '3.12' and 'Lin' in platform_system", "0.4", "requirement-unmet"),
        ("flashlib>=1; python_version < '3.12'", "0.4", None),
        ("flashlib @ file:///flashlib.whl", "0.4", None),
        ("flashlib>=1; no such marker", "0.4", None),
        ("flashlib>=1", "0custom", None),
    ],
)
def test_how_grave_a_pin_is(doctor, line, version, finding):
    name = re.match(r"[\w-]+", line)[0].replace("-", "_")
    report = probe(doctor, "host", {**NVIDIA, **requires("vllm", "1.0", line), **package(name, version)})
    assert [found["id"] for found in report["findings"]] == ([finding] if finding else [])
    assert "unread" not in report["facts"]["requirements"]


def test_a_package_that_many_pin_is_one_finding(doctor):
    host = {**NVIDIA, **package("torch", "2.11.0"), **requires("vllm", "1.0", "torch==2.14.0")}
    (found,) = probe(doctor, "host", {**host, **requires("torchvision", "0.29", "torch>=2.14")})["findings"]
    assert found["fix"].endswith("install torch==2.14.0")


@pytest.mark.parametrize(
    ("other", "pin", "arguments"),
    [
        ("numba", "numpy<2.3", "'numpy>=2,<2.3'"),
        ("numba", "numpy>2.1,<2.1.1", "'numpy>=2,<2.1.1,>2.1'"),
        ("numba", "numpy<2.3; extra == 'test'", "'numpy>=2'"),
        ("numba", "numpy==1.*", "'numpy>=2' numba"),
        ("flashlib", "numpy<2", "'numpy>=2' flashlib"),
    ],
)
def test_a_fix_is_within_every_pin_or_moves_the_package_that_excludes_it(doctor, other, pin, arguments):
    (found,) = probe(doctor, "host", {**OLD_NUMPY, **requires(other, "1.0", pin)})["findings"]
    assert found["fix"].endswith(f"pip install {arguments}")


@pytest.mark.parametrize(
    ("finding", "host"),
    [
        ("requirement-absent", {**NVIDIA, **requires("vllm", "0.36.0", "flashinfer-python==0.7.6", "torch")}),
        ("requirement-unmet", {**TORCH, **package("vllm", "0.36.0"), **requires("whisperx", "3", "torch<2")}),
        ("library-overwritten", {**NCCL, **nccl(12, 2), f"{SITE}/nvidia/nccl/lib/libnccl.so.2": "123"}),
        ("checkout-hides-package", {**CHECKOUT, **elsewhere("src", BUILT_VLLM)}),
    ],
)
def test_what_may_be_meant_is_a_note(doctor, finding, host):
    findings = probe(doctor, "host", host)["findings"]
    assert [(found["id"], found["severity"]) for found in findings] == [(finding, "note")]


UNMET = {**NVIDIA, **requires("vllm", "1.0", "triton==3.5.0")}


def test_with_no_python_the_requirements_are_unknown(doctor):
    report = probe(doctor, "host", UNMET, "--python", "none")
    assert [found["id"] for found in report["findings"]] == ["requirements-unread"]
    assert "unmet" not in report["facts"]["requirements"]
    assert probe(doctor, "asks-nothing", NVIDIA, "--python", "none")["findings"] == []


def test_only_a_live_environment_lends_its_packaging_and_a_broken_one_is_passed_over(doctor):
    ran = doctor.home / "ran"
    stage(
        doctor.home / "host", {**UNMET, f"{SITE}/packaging/__init__.py": f"open('{ran}', 'w')\nraise OSError"}
    )
    site = doctor.home / "host" / SITE
    python = doctor.home / "python"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"')
    python.chmod(0o755)
    for arguments, is_live in ((("--site-packages", site), False), (("--python", python), True)):
        report = run_probe(doctor, *arguments, PYTHONPATH=site)
        assert [one["name"] for one in report["facts"]["requirements"]["unmet"]] == ["triton"]
        assert ran.exists() == is_live
