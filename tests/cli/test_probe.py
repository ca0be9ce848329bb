"""Each fault on a staged host, beside its nearest healthy one."""

import json
import pathlib

import pytest

LIB = "usr/lib/x86_64-linux-gnu"
SITE = "venv/lib/python3.12/site-packages"
PORT = "sys/devices/pci0000:00/0000:00:01.1"
CARD = f"{PORT}/0000:01:00.0"
NODES = "sys/class/kfd/kfd/topology/nodes"
COMPAT = "usr/local/cuda/compat"
STUBS = "usr/local/cuda/lib64/stubs"


def libcuda(folder, version):
    return {
        f"{folder}/libcuda.so.{version}": "",
        f"{folder}/libcuda.so.1": pathlib.PurePath(f"/{folder}/libcuda.so.{version}"),
    }


def driver(version):
    line = f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\nGCC: 12.2"
    return {"proc/driver/nvidia/version": line, **libcuda(LIB, version)}


def torch(cuda=None, hip=None):
    source = f"__version__ = '2.11.0'\ncuda: Optional[str] = {cuda!r}\nhip: Optional[str] = {hip!r}"
    return {f"{SITE}/torch/version.py": source}


def package(name, version):
    return {f"{SITE}/{name}-{version}.dist-info/METADATA": ""}


def triton(version):
    return {f"{SITE}/triton/__init__.py": f"__version__ = '{version}'"}


def node(number, version):
    return {
        f"{NODES}/{number}/properties": f"gfx_target_version {version}\ndrm_render_minor {127 + number}",
        f"dev/dri/renderD{127 + number}": "",
    }


def compat(version, model):
    return {
        **libcuda(COMPAT, version),
        "etc/ld.so.conf.d/cuda-compat.conf": f"/{COMPAT}",
        "proc/driver/nvidia/gpus/0000:01:00.0/information": f"Model: \t\t NVIDIA {model}",
    }


COMMON = {
    "python-path.txt": f"/{SITE}",
    "etc/ld.so.conf": "include ld.so.conf.d/*.conf",
    "etc/ld.so.conf.d/nvidia.conf": f"/{LIB}",
    "proc/meminfo": "MemTotal:       67108864 kB",
    "proc/sys/kernel/osrelease": "6.8.0",
    "usr/bin/gcc": "",
    "usr/include/python3.12/Python.h": "",
    **package("triton", "3.6.0"),
    **triton("3.6.0"),
}
NVIDIA = {
    **COMMON,
    **driver("580.126.09"),
    **torch(cuda="13.0"),
    "dev/nvidia0": "",
    "dev/nvidiactl": "",
    f"{STUBS}/libcuda.so": "",
    f"{STUBS}/libcuda.so.1": "",
    "sys/bus/pci/devices/0000:01:00.0": pathlib.PurePath(
        "../../../devices/pci0000:00/0000:00:01.1/0000:01:00.0"
    ),
    f"{CARD}/vendor": "0x10de",
    f"{CARD}/class": "0x030200",
    f"{CARD}/max_link_width": "16",
    f"{CARD}/current_link_width": "16",
}
AMD = {
    **COMMON,
    **torch(hip="7.15.26333"),
    "dev/kfd": "",
    f"{NODES}/0/properties": "gfx_target_version 0",
    **node(1, 120001),
}
SMALL_SHM = {"proc/mounts": "shm /dev/shm tmpfs rw,nosuid,size=65536k 0 0"}
SECOND = {"dev/nvidia1": ""}
NO_LIBCUDA = {f"{LIB}/libcuda.so.1": None}

# The finding, the host, its fault, the nearest healthy change, and what the finding must say.
# "$" marks a variable.
FAULTS = [
    (
        "driver-too-old-for-cuda-13",
        NVIDIA,
        driver("550.144.03"),
        {**driver("550.144.03"), **torch(cuda="12.8")},
        "550.144.03",
    ),
    (
        "driver-too-old-for-cuda-13",
        NVIDIA,
        driver("570.86.15"),
        {**driver("570.86.15"), **compat("580.95.05", "H100")},
        "580",
    ),
    (
        "driver-too-old-for-cuda-12",
        NVIDIA,
        {**driver("470.82"), **torch(cuda="12.1")},
        {**driver("525.60.13"), **torch(cuda="12.1")},
        "525",
    ),
    (
        "libcuda-mismatch",
        NVIDIA,
        compat("575.57.08", "H100"),
        libcuda(COMPAT, "575.57.08"),
        "cuda-compat.conf",
    ),
    (
        "forward-compat-on-geforce",
        NVIDIA,
        compat("590.48.01", "GeForce RTX 5090"),
        compat("590.48.01", "H200"),
        "RTX 5090",
    ),
    ("libcuda-stub", NVIDIA, {"$LD_LIBRARY_PATH": f"/{STUBS}"}, {}, f"/{STUBS} from LD_LIBRARY_PATH"),
    (
        "libcuda-stub-unversioned",
        NVIDIA,
        {"etc/ld.so.conf.d/z.conf": f"/{STUBS}"},
        {"etc/ld.so.conf.d/z.conf": f"/{STUBS}", f"{LIB}/libcuda.so": ""},
        "z.conf",
    ),
    (
        "nvidia-container-without-driver",
        NVIDIA,
        {".dockerenv": "", **NO_LIBCUDA},
        {".dockerenv": ""},
        "--gpus all",
    ),
    ("nvidia-driver-missing", NVIDIA, NO_LIBCUDA, {}, "ldconfig"),
    ("kfd-missing", AMD, {"dev/kfd": None}, {}, "--device /dev/kfd"),
    (
        "gfx-override-incompatible",
        AMD,
        {"$HSA_OVERRIDE_GFX_VERSION": "11.0.0"},
        {"$HSA_OVERRIDE_GFX_VERSION": "12.0.1"},
        "(gfx1201) run gfx1100",
    ),
    (
        "gfx-override",
        AMD,
        {**node(1, 100301), "$HSA_OVERRIDE_GFX_VERSION": "10.3.0"},
        node(1, 90010),
        "(gfx1031) run gfx1030",
    ),
    (
        "integrated-gpu-visible",
        AMD,
        {**node(1, 100306), **node(10, 110000)},
        node(1, 110501),
        "HIP_VISIBLE_DEVICES=1",
    ),
    (
        "integrated-gpu-visible",
        AMD,
        node(2, 100306),
        {**node(2, 100306), "$ROCR_VISIBLE_DEVICES": "0"},
        "HIP_VISIBLE_DEVICES=0",
    ),
    (
        "device-mask-dangling",
        {**AMD, **node(2, 120001)},
        {"$ROCR_VISIBLE_DEVICES": "1", "$CUDA_VISIBLE_DEVICES": "0,1"},
        {"$ROCR_VISIBLE_DEVICES": "1", "$CUDA_VISIBLE_DEVICES": "0"},
        "a list of 1",
    ),
    ("cuda-torch-on-amd", AMD, torch(cuda="13.0"), {}, "ROCm index"),
    ("rocm-torch-on-nvidia", NVIDIA, torch(hip="7.2.53211"), {}, "ROCm build"),
    ("triton-installed-twice", AMD, package("triton_rocm", "3.6.0"), {}, "triton triton-rocm"),
    (
        "triton-lacks-python-header",
        NVIDIA,
        {"usr/include/python3.12/Python.h": None},
        {
            "usr/include/python3.12/Python.h": None,
            "venv/pyvenv.cfg": "home = /opt/py/bin",
            "opt/py/include/python3.12/Python.h": "",
        },
        "python3.12-dev",
    ),
    (
        "triton-lacks-c-compiler",
        NVIDIA,
        {"usr/bin/gcc": None},
        {"usr/bin/gcc": None, "opt/cc": "", "$CC": "/opt/cc"},
        "build-essential",
    ),
    (
        "nvcc-parts-mismatch",
        {**NVIDIA, **package("nvidia_cuda_nvcc", "13.0.88")},
        package("nvidia_nvvm", "13.2.78"),
        package("nvidia_nvvm", "13.0.88"),
        "nvidia-nvvm==13.0.88",
    ),
    ("triton-histogram-fold", AMD, triton("3.8.0"), triton("3.7.1"), "suspected"),
    (
        "cgroup-memory-limit",
        {**NVIDIA, "proc/self/cgroup": "0::/a/b"},
        {"sys/fs/cgroup/a/memory.max": "2147483648"},
        {"sys/fs/cgroup/a/memory.max": "max"},
        "2048 MiB",
    ),
    ("shm-too-small", NVIDIA, {**SECOND, **SMALL_SHM}, SMALL_SHM, "--shm-size"),
    (
        "wsl-pinned-memory",
        NVIDIA,
        {"proc/sys/kernel/osrelease": "6.18.33.2-microsoft-standard-WSL2"},
        {},
        "PIN_BUDGET",
    ),
    (
        "iommu-translates-peers",
        NVIDIA,
        {**SECOND, f"{CARD}/iommu_group/type": "DMA-FQ"},
        {**SECOND, f"{CARD}/iommu_group/type": "identity"},
        "NCCL_P2P",
    ),
    (
        "pcie-link-narrow",
        NVIDIA,
        {f"{PORT}/current_link_width": "4"},
        {f"{PORT}/current_link_width": "16"},
        "0000:00:01.1 has 4",
    ),
]


def stage(root, host):
    """Writes the files, and returns the variables."""
    root.mkdir()
    for name, content in host.items():
        if name.startswith("$") or content is None:
            continue
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content) if isinstance(content, str) else (root / name).symlink_to(content)
    return {"PATH": "/usr/bin", **{name[1:]: value for name, value in host.items() if name.startswith("$")}}


def probe(doctor, name, host, *arguments):
    doctor.variables.pop("CUDA_VISIBLE_DEVICES", None)
    process = doctor.start(
        "probe", "--root", name, "--json", "-", *arguments, **stage(doctor.home / name, host)
    )
    report = json.loads(process.communicate()[0])
    doctor.validate(report)
    assert process.returncode == any(found["severity"] == "error" for found in report["findings"])
    return report


@pytest.mark.parametrize(
    ("finding", "host", "fault", "healthy", "says"), FAULTS, ids=[row[0] for row in FAULTS]
)
def test_a_fault_is_the_one_root_cause(doctor, finding, host, fault, healthy, says):
    (root,) = [
        found for found in probe(doctor, "faulty", {**host, **fault})["findings"] if not found["caused_by"]
    ]
    assert root["id"] == finding
    assert says in root["message"] + root["fix"]
    assert probe(doctor, "healthy", {**host, **healthy})["findings"] == []


def test_the_fold_is_not_suspected_on_nvidia(doctor):
    assert probe(doctor, "host", {**NVIDIA, **triton("3.8.0")})["findings"] == []


def test_a_rule_can_be_short_of_facts(doctor):
    states = probe(doctor, "host", {**NVIDIA, "proc/driver/nvidia/version": "garbled"})["facts"]["rules"]
    assert (states["libcuda-mismatch"], states["libcuda-stub"]) == ("short-of-facts", "unmatched")


@pytest.mark.parametrize("damage", ["", "\0\xff{", "9" * 5000, "include /etc/ld.so.conf", "loop"])
def test_garbled_files_give_no_crash(doctor, damage):
    host = {**NVIDIA, **AMD, "etc/ld.so.cache": "", "proc/self/cgroup": "", "proc/mounts": ""}
    report = probe(
        doctor,
        "host",
        {
            name: pathlib.PurePath("/" + name) if damage == "loop" else damage
            for name in host
            if name != "python-path.txt"
        },
    )
    assert "kernel_module" not in report["facts"]["nvidia"]


def test_packages_can_be_given_apart(doctor):
    stage(doctor.home / "elsewhere", torch(cuda="13.0"))
    report = probe(doctor, "host", AMD, "--site-packages", doctor.home / "elsewhere" / SITE)
    assert [found["id"] for found in report["findings"]] == ["cuda-torch-on-amd"]


RULE = {
    "id": "mine",
    "severity": "error",
    "symptom": "slow",
    "when": [{"fact": "/torch/version", "below": "2.12"}],
    "message": "torch is {/torch/version}.",
}


def test_a_file_adds_rules(doctor):
    (doctor.home / "rules.json").write_text(json.dumps([RULE]))
    (finding,) = probe(doctor, "host", NVIDIA, "--rules", "rules.json")["findings"]
    assert (finding["message"], finding["evidence"]) == ("torch is 2.11.0.", {"/torch/version": "2.11.0"})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"when": [{"fact": "/a", "under": 1}]}, "unknown test 'under'"),
        ({"severity": "fatal"}, "'fatal'"),
        ({"id": "libcuda-stub"}, "taken"),
        ({"fix": "x"}, "'fix' is unknown"),
        ({"when": []}, "must list"),
        ({"message": 3}, "should be text"),
    ],
)
def test_a_bad_rule_names_its_cause(doctor, change, cause):
    (doctor.home / "rules.json").write_text(json.dumps({**RULE, **change}))
    assert cause in doctor("probe", "--rules", "rules.json", expect=2).stderr


def test_a_snapshot_gives_the_same_facts_and_holds_no_secret(doctor):
    stage(
        doctor.home / "packages",
        {**torch(cuda="12.8"), **package("triton", "3.8.0"), **package("triton_rocm", "3.8.0")},
    )
    variables = {
        "PYTHONPATH": doctor.home / "packages" / SITE,
        "FREETOKEN_FUSED_COPY": 0,
        "FREETOKEN_API_KEY": "hush",
        "HF_TOKEN": "hush",
    }
    doctor("snapshot", "saved", **variables)
    here, there = (
        json.loads(doctor.start("probe", "--json", "-", *more, **variables).communicate()[0])
        for more in ((), ("--root", "saved"))
    )
    assert here["findings"] == there["findings"]
    assert "triton-installed-twice" in [found["id"] for found in there["findings"]]
    assert all(
        here["facts"][name] == there["facts"][name]
        for name in ("packages", "torch", "triton", "nvidia", "amd", "pci")
    )
    saved = (doctor.home / "saved/environment.sh").read_text()
    assert "FREETOKEN_FUSED_COPY=0" in saved
    assert "hush" not in saved + json.dumps(here)
    assert "not empty" in doctor("snapshot", "saved", expect=2).stderr
