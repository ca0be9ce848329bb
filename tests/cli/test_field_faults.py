"""Each fault of a host's drivers, devices, toolkits and packages, beside its nearest healthy host."""

import json

import pytest
from fault_pairs import (
    CUDA_12,
    TOOLKIT,
    assert_one_root_cause,
    assert_snapshot_agrees,
    chip,
    cublas,
    cuda_program,
    toolkit,
)
from staged_hosts import (
    AMD,
    CARD,
    COMMON,
    COMPAT,
    LIB,
    NO_LIBCUDA,
    NODES,
    NVIDIA,
    PORT,
    SECOND,
    SITE,
    SMALL_SHM,
    STUBS,
    compat,
    driver,
    libcuda,
    node,
    package,
    probe,
    run_probe,
    stage,
    torch,
    triton,
)

NVSWITCH = {**NVIDIA, "dev/nvidia-nvswitch0": ""}
TRAINING = {**NVIDIA, **package("transformer_engine", "2.14.0")}
RDMA = {**NVIDIA, "sys/class/infiniband/mlx5_0/node_type": "1: CA"}
NO_NODES = {"dev/nvidia0": None, "dev/nvidiactl": None}
FREETOKEN = {f"{SITE}/freetoken/__init__.py": "", **package("freetoken", "0.1.2")}
UNDRIVEN_RADEON = {
    **COMMON,
    "sys/bus/pci/devices/0000:01:00.0/vendor": "0x1002",
    "sys/bus/pci/devices/0000:01:00.0/class": "0x030000",
}
PIN = 'Requires-Dist: triton (==3.6.0) ; platform_system == "Linux"'


def te_wheel(tag):
    return {f"{SITE}/transformer_engine-2.14.0.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}"}


def model(name):
    return {**chip("0xffff"), "proc/driver/nvidia/gpus/0000:01:00.0/information": f"Model: NVIDIA {name}"}


def fabric_manager(version):
    entry = f"Package: nvidia-fabricmanager-580\nStatus: install ok installed\nVersion: {version}-1\n\n"
    return {"var/lib/dpkg/status": "Package: bash\nVersion: 5.2\n\n" + entry}


def memlock(limit):
    return {"proc/self/limits": f"Max locked memory         {limit}              {limit}              bytes"}


def closed(path):
    """Root may open any file, but nobody may write to a folder."""
    return {path: None, f"{path}/closed": ""}


def lanes(port, most):
    return {f"{PORT}/current_link_width": str(port), f"{PORT}/max_link_width": str(most)}


# The finding, the host, its fault, the nearest healthy change, and what the finding must say.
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
        "integrated-gpu-visible",
        {**AMD, **node(2, 100306)},
        {"$CUDA_VISIBLE_DEVICES": "1,0"},
        {"$CUDA_VISIBLE_DEVICES": "0", "$HIP_VISIBLE_DEVICES": "0"},
        "export HIP_VISIBLE_DEVICES=0 CUDA_VISIBLE_DEVICES=0",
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
    *(
        (
            "nvcc-parts-mismatch",
            {**NVIDIA, **package("nvidia_cuda_nvcc", "13.1.80")},
            package("nvidia_nvvm", "13.2.78"),
            healthy,
            "nvidia-nvvm is 13.2.78",
        )
        for healthy in [
            package("nvidia_nvvm", "13.1.115"),
            {**package("nvidia_nvvm", "13.2.78"), **toolkit("13.0.88")},
        ]
    ),
    ("triton-histogram-fold", AMD, triton("3.8.0"), triton("3.7.1"), "suspected"),
    (
        "cgroup-memory-too-small",
        {**NVIDIA, "proc/self/cgroup": "0::/a/b"},
        {"sys/fs/cgroup/a/memory.max": "2147483648"},
        {"sys/fs/cgroup/a/memory.max": "max"},
        "2048 MiB",
    ),
    ("shm-too-small", NVIDIA, {**SECOND, **SMALL_SHM}, SMALL_SHM, "--shm-size"),
    (
        "wsl-pinned-memory",
        {**NVIDIA, **FREETOKEN},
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
        "pcie-link-degraded",
        NVIDIA,
        {f"{PORT}/current_link_width": "4"},
        {f"{PORT}/current_link_width": "16"},
        "0000:00:01.1 has 4",
    ),
    ("pcie-link-degraded", {**NVIDIA, **lanes(1, 16)}, {}, chip("0x2e12"), "has 1"),
    ("pcie-link-narrow", NVIDIA, lanes(8, 8), lanes(16, 16), "has 8"),
    (
        "pcie-link-degraded",
        NVIDIA,
        lanes(8, 16),
        {**lanes(16, 16), f"{PORT}/current_link_speed": "2.5 GT/s"},
        "has 8",
    ),
    (
        "cgroup-memory-too-small",
        {**NVIDIA, "proc/self/cgroup": "4:memory:/job"},
        {"sys/fs/cgroup/memory/job/memory.limit_in_bytes": "4294967296"},
        {"sys/fs/cgroup/memory/job/memory.limit_in_bytes": "9223372036854771712"},
        "4096 MiB",
    ),
    (
        "cgroup-memory-limit",
        NVIDIA,
        {"sys/fs/cgroup/memory.max": str(32 << 30)},
        {"sys/fs/cgroup/memory.max": str(64 << 30)},
        "32768 MiB",
    ),
    ("memlock-limits-rdma", RDMA, memlock(8388608), memlock("unlimited"), "8192 KiB"),
    ("memlock-limits-rdma", {**NVIDIA, **memlock(65536)}, RDMA, {}, "memlock=-1"),
    ("nvidia-container-without-devices", {**NVIDIA, "run/.containerenv": ""}, NO_NODES, {}, "--gpus all"),
    (
        "nvidia-module-not-loaded",
        NVIDIA,
        {**NO_NODES, "proc/driver/nvidia/version": None},
        NO_NODES,
        "modprobe nvidia",
    ),
    ("fabric-manager-missing", NVSWITCH, {}, fabric_manager("580.126.09"), "nvidia-fabricmanager 580.126.09"),
    (
        "fabric-manager-mismatch",
        NVSWITCH,
        fabric_manager("570.86.15"),
        {**fabric_manager("570.86.15"), ".dockerenv": ""},
        "is 570.86.15",
    ),
    ("cuda-mask-dangling", NVIDIA, {"$CUDA_VISIBLE_DEVICES": "3"}, {"$CUDA_VISIBLE_DEVICES": "0"}, "names 3"),
    ("kfd-not-openable", AMD, closed("dev/kfd"), {}, "--group-add"),
    (
        "render-node-not-openable",
        AMD,
        closed("dev/dri/renderD128"),
        {**closed("dev/dri/renderD128"), **node(2, 120001)},
        "renderD128",
    ),
    (
        "render-nodes-missing",
        AMD,
        {"dev/dri/renderD128": None},
        {"dev/dri/renderD128": None, **node(2, 120001)},
        "--device /dev/dri",
    ),
    (
        "torch-device-package-missing",
        {**AMD, **node(1, 110501), **package("torch", "2.11.0", "Provides-Extra: device-gfx1151")},
        package("amd_torch_device_gfx1100", "2.11.0"),
        package("amd_torch_device_gfx1151", "2.11.0"),
        "torch[device-gfx1151]",
    ),
    (
        "triton-not-torch-pin",
        {**NVIDIA, **package("torch", "2.11.0", PIN)},
        triton("3.7.1"),
        {},
        "triton==3.6.0",
    ),
    (
        "sgl-kernel-installed-twice",
        {**NVIDIA, **package("sglang_kernel", "0.4.5")},
        package("sgl_kernel", "0.3.21"),
        {},
        "pip uninstall",
    ),
    ("toolkit-parts-mismatch", NVIDIA, toolkit("13.0.88", nvvm="13.3.33"), toolkit("13.0.88"), "13.3.33"),
    (
        "nvcc-not-torch-major",
        {**NVIDIA, **toolkit("12.8.93")},
        FREETOKEN,
        {},
        "CUDA_HOME=/usr/local/cuda-13.0",
    ),
    (
        "triton-ptxas-too-old",
        {**NVIDIA, **model("GB10"), **cuda_program(f"{SITE}/triton/backends/nvidia/bin/ptxas", "12.8.93")},
        {},
        {**toolkit("13.0.88"), "$TRITON_PTXAS_PATH": f"/{TOOLKIT}/bin/ptxas"},
        "sm_121 needs 12.9",
    ),
    ("fp8-is-fnuz", {**AMD, **FREETOKEN}, node(1, 90402), node(1, 90500), "gfx942 computes in e4m3fnuz"),
    (
        "sglang-tile-exceeds-shared-memory",
        {**NVIDIA, **package("sglang", "0.5.12")},
        chip("0x26b9"),
        {},
        "sm_89 has 101376",
    ),
    (
        "cpu-experts-under-hip-graphs",
        {**AMD, **FREETOKEN},
        {f"{SITE}/freetoken/moe/cpu_executor.py": ""},
        {f"{SITE}/freetoken/moe/cpu_executor.py": "_cpu_moe.host_func_capture_safe()"},
        "--cuda-graph-max-bs 0",
    ),
    (
        "flashinfer-fp4-nan-on-570",
        {**CUDA_12, **chip("0x2901"), **package("flashinfer_python", "0.6.15.post1")},
        {},
        driver("580.126.09"),
        "570.133.20",
    ),
    ("cublas-empty-group-gradient", TRAINING, cublas("13.2.1.1"), cublas("13.3.0.5"), "cuBLAS 13.2.1.1"),
    (
        "cublas-grouped-corruption",
        {**TRAINING, **cublas("13.7.0.1")},
        model("B300 SXM6 AC"),
        model("B200"),
        "sm_103",
    ),
    ("cuda-torch-on-amd", {**AMD, **torch(cuda="13.0")}, node(1, 110003), node(1, 100306), "ROCm index"),
    ("kfd-missing", {**AMD, "dev/kfd": None}, node(1, 110500), node(1, 100306), "--device /dev/kfd"),
    ("render-node-not-openable", {**AMD, **node(1, 110501)}, closed("dev/dri/renderD128"), {}, "gfx1151"),
    ("rocm-torch-on-nvidia", {**NVIDIA, **node(1, 100306)}, torch(hip="7.2.53211"), {}, "ROCm build"),
    ("cuda-mask-dangling", {**NVIDIA, **node(1, 110003)}, {"$CUDA_VISIBLE_DEVICES": "1"}, {}, "names 1"),
    ("cpu-torch-on-gpu-host", NVIDIA, torch(), {}, "neither CUDA nor ROCm"),
    (
        "gfx-override-incompatible",
        {**AMD, "$HSA_OVERRIDE_GFX_VERSION": "9.4.2"},
        node(1, 90010),
        node(1, 90402),
        "(gfx90a) run gfx942",
    ),
    (
        "only-integrated-gpu-visible",
        {**AMD, **node(1, 100306), **node(2, 110000)},
        {"$HIP_VISIBLE_DEVICES": "0"},
        {"$HIP_VISIBLE_DEVICES": "1"},
        "HIP_VISIBLE_DEVICES=1",
    ),
    (
        "cuda-torch-on-amd",
        {**COMMON, **torch(cuda="13.0"), "dev/dxg": ""},
        {"opt/rocm-7.2.0/lib/libamdhip64.so.7": ""},
        {},
        "ROCm index",
    ),
    ("amdgpu-not-loaded", UNDRIVEN_RADEON, torch(hip="7.2.53211"), torch(), "modprobe amdgpu"),
    ("libcuda-stub", NVIDIA, {"$LD_LIBRARY_PATH": f"/x;/{STUBS}"}, {}, "from LD_LIBRARY_PATH"),
    (
        "libcuda-stub",
        NVIDIA,
        {"$LD_PRELOAD": f"/{STUBS}/libcuda.so"},
        {"$LD_PRELOAD": f"/{LIB}/libcuda.so.580.126.09"},
        "from LD_PRELOAD",
    ),
    (
        "forward-compat-on-geforce",
        NVIDIA,
        compat("590.48.01", "TITAN RTX"),
        compat("590.48.01", "L40S"),
        "TITAN",
    ),
    (
        "nvidia-container-without-devices",
        {**NVIDIA, ".dockerenv": ""},
        {"dev/nvidiactl": None},
        {},
        "nvidiactl",
    ),
    (
        "shm-too-small",
        {**NVIDIA, **SECOND},
        SMALL_SHM,
        {"proc/mounts": SMALL_SHM["proc/mounts"] + "\ntmpfs /dev/shm tmpfs rw 0 0"},
        "64 MiB",
    ),
    (
        "te-core-missing",
        TRAINING,
        te_wheel("py3-none-any"),
        te_wheel("cp312-cp312-linux_x86_64"),
        "transformer_engine[pytorch]",
    ),
    (
        "te-core-missing",
        {**TRAINING, **te_wheel("py3-none-any")},
        {},
        package("transformer_engine_cu13", "2.14.0"),
        "only transformer-engine 2.14.0",
    ),
    ("gpus-hidden", NVIDIA, {"$CUDA_VISIBLE_DEVICES": ""}, {"$HIP_VISIBLE_DEVICES": ""}, 'DEVICES=""'),
    ("gpus-hidden", AMD, {"$ROCR_VISIBLE_DEVICES": "-1"}, {"$ROCR_VISIBLE_DEVICES": "0"}, "unset ROCR"),
    ("gpus-hidden", {"$CUDA_VISIBLE_DEVICES": "NoDevFiles"}, NVIDIA, COMMON, "ask for a GPU"),
    (
        "gpus-hidden",
        {**NVIDIA, "dev/kfd": "", **node(1, 120001), "$HIP_VISIBLE_DEVICES": "-1"},
        {"$CUDA_VISIBLE_DEVICES": "-1"},
        {},
        "unset CUDA",
    ),
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_snapshot_gives_the_same_findings_elsewhere(doctor, row):
    assert_snapshot_agrees(doctor, *row[:3])


def test_the_fold_is_not_suspected_on_nvidia(doctor):
    assert probe(doctor, "host", {**NVIDIA, **triton("3.8.0")})["findings"] == []


def test_rocm_under_wsl_needs_no_kfd(doctor):
    report = probe(doctor, "host", {**COMMON, **torch(hip="7.2.53211"), "dev/dxg": ""})
    assert (report["findings"], report["backend"], report["facts"]["amd"]["through_wsl"]) == ([], "hip", True)


@pytest.mark.parametrize(
    ("given", "expected"), [({}, ["amd-gpus-denied"]), ({"dev/kfd": "", **node(2, 90402)}, [])]
)
def test_a_gpu_that_a_container_is_denied_needs_no_modprobe(doctor, given, expected):
    # No file refuses root, so a snapshot records the kernel's answer.
    properties = f"{NODES}/1/properties"
    refused = {
        "snapshot_version": 1,
        "remembered": {},
        "unknown": {f"/{properties}": "Operation not permitted"},
    }
    host = {
        **UNDRIVEN_RADEON,
        **torch(hip="7.2.53211"),
        properties: "",
        "fmoe-snapshot.json": json.dumps(refused),
    }
    assert [found["id"] for found in probe(doctor, "host", {**host, **given})["findings"]] == expected


def test_only_freetoken_is_given_its_advice(doctor):
    (found,) = probe(doctor, "host", {**NVIDIA, "proc/sys/kernel/osrelease": "6.18-microsoft"})["findings"]
    assert (found["id"], "FREETOKEN" in found["fix"]) == ("wsl-pinned-memory", False)


AVOIDS_FOLD = {f"{SITE}/freetoken/moe/fused.py": "if release == (3, 8): moe_align_block_size_triton()"}
SGL_KERNEL = {f"{SITE}/sgl_kernel/__init__.py": ""}


@pytest.mark.parametrize(
    ("change", "severity", "says"),
    [
        ({}, "error", "Install Triton 3.9.0"),
        (package("freetoken", "0.1.2", "Requires-Dist: triton<3.9,>=3.6"), "error", "Install Triton 3.7.1"),
        (package("torch", "2.14.0", "Requires-Dist: triton~=3.8.0"), "error", "whose pins allow"),
        (SGL_KERNEL, "warning", "Install Triton"),
        ({**SGL_KERNEL, f"{SITE}/freetoken/kernel/backend.py": "if is_rocm(): pass"}, "error", "ignores"),
        (AVOIDS_FOLD, "note", "another way"),
    ],
)
def test_a_fold_is_judged_by_the_way_that_freetoken_takes(doctor, change, severity, says):
    del doctor.variables["CUDA_VISIBLE_DEVICES"]
    answers = {"behaviour for gfx1201": {"triton": {"folds": True}}}
    host = {**AMD, **FREETOKEN, **triton("3.8.0"), f"{SITE}/triton-3.6.0.dist-info/METADATA": None, **change}
    doctor(
        "snapshot",
        "saved",
        "--root",
        "host",
        **stage(doctor.home / "host", {**host, **package("triton", "3.8.0")}),
    )
    # In place of a compiler that folds.
    saved = json.loads((doctor.home / "saved/fmoe-snapshot.json").read_text())
    saved["remembered"].update(answers)
    (doctor.home / "saved/fmoe-snapshot.json").write_text(json.dumps(saved))
    (found,) = run_probe(doctor, "--root", "saved")["findings"]
    assert (found["severity"], says in found["message"] + found["fix"]) == (severity, True)


def test_every_rule_is_tested_and_every_record_documented(doctor):
    rules = [
        rule["id"]
        for file in doctor.root.glob("probes/rules/*.json")
        for rule in json.loads(file.read_text())
    ]
    sources = [*doctor.root.glob("tests/*/test_*.py"), doctor.root / "tests/unit/rules_test.cpp"]
    tests = "".join(file.read_text() for file in sources)
    assert [rule for rule in rules if f'"{rule}"' not in tests] == []
    page = (doctor.root / "docs/field-faults.md").read_text()
    assert [number for number in range(1, 39) if f"| F{number:02} " not in page] == []
