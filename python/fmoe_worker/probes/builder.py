"""Has one first-use builder compile and link a small kernel, with the toolkit that it finds by itself."""

from __future__ import annotations

import importlib
import inspect
import os
import pathlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from typing import Callable

from ..runtime.protocol import Header, Skip, describe
from . import c_compiler
from .compiler import complaint_in, missing_program_in, run_compiler

SOURCE = """
#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#else
#include <cuda_runtime.h>
#include <cuda_bf16.h>
#include <cuda/std/type_traits>
#endif
__global__ void mark(int* flag) { *flag = 1; }
void launch(int* flag) { mark<<<1, 1>>>(flag); }
"""


class Trial:
    def __init__(self, request: Header, folder: str) -> None:
        self.folder = folder
        self.package = pathlib.Path(request["package"])
        self.target: str = request["target"]
        self.on_rocm = self.target.startswith("gfx")
        # As builders' lists of targets spell it: 9.0 for sm_90.
        self.listed_target = self.target if self.on_rocm else f"{self.target[3:-1]}.{self.target[-1]}"
        self.target_flag = f"--offload-arch={self.target}" if self.on_rocm else f"-arch={self.target}"
        self._includes = f"#include <{request['header']}>\n" if request["header"] else ""

    def source(self, *own_headers: str) -> str:
        """Releases move a builder's own headers, so each is included only where it is."""
        own = "".join(f"#if __has_include(<{one}>)\n#include <{one}>\n#endif\n" for one in own_headers)
        path = pathlib.Path(self.folder, "trial.cu")
        path.write_text(self._includes + own + SOURCE)
        return str(path)

    def list_target_in(self, variable: str) -> None:
        """Builders ask the GPU for their target unless the user has listed some. This trial opens no GPU."""
        if not os.environ.get(variable):
            os.environ[variable] = self.listed_target

    def run(self, *command: str) -> None:
        if problem := run_compiler(command):
            raise RuntimeError(problem)


def _flashinfer(trial: Trial) -> None:
    if os.environ.get("FLASHINFER_DISABLE_JIT"):
        raise Skip
    os.environ["FLASHINFER_WORKSPACE_BASE"] = trial.folder
    trial.list_target_in("FLASHINFER_CUDA_ARCH_LIST")
    source = trial.source("flashinfer/vec_dtypes.cuh", "cutlass/numeric_types.h")
    spec = importlib.import_module("flashinfer.jit.core").gen_jit_spec("fmoe_trial", [pathlib.Path(source)])
    # Earlier releases leave this step to the caller.
    spec.write_ninja()
    spec.build(verbose=False)


def _tvm_ffi(trial: Trial) -> None:
    trial.list_target_in("TVM_FFI_ROCM_ARCH_LIST" if trial.on_rocm else "TVM_FFI_CUDA_ARCH_LIST")
    build = importlib.import_module("tvm_ffi.cpp").build_inline
    has_backends = "backend" in inspect.signature(build).parameters
    if trial.on_rocm and not has_backends:
        raise Skip
    build(
        "fmoe_trial",
        cuda_sources=pathlib.Path(trial.source()).read_text(),
        # The engines' kernels are C++20, which an old host compiler lacks.
        extra_cuda_cflags=["-std=c++20"],
        build_directory=trial.folder,
        **({"backend": "hip" if trial.on_rocm else "cuda"} if has_backends else {}),
    )


def _sglang(trial: Trial) -> None:
    if not (trial.package / "kernels/jit/utils/compile/toolchain.py").exists():
        _tvm_ffi(trial)
        return
    toolchain = importlib.import_module("sglang.kernels.jit.utils.compile.toolchain")
    host_compiler, device_compiler = toolchain.compilers()
    flags = [*toolchain.base_cuda_flags(), *(f"-I{one}" for one in toolchain.base_include_paths())]
    source, compiled = trial.source("tvm/ffi/container/tensor.h"), f"{trial.folder}/trial.o"
    trial.run(device_compiler, *flags, trial.target_flag, "-std=c++20", "-c", source, "-o", compiled)
    link_flags = toolchain.base_link_flags(with_device=True)
    trial.run(*shlex.split(host_compiler), compiled, *link_flags, "-o", f"{trial.folder}/trial.so")


def _deep_gemm(trial: Trial) -> None:
    """Its builder needs a GPU, so this runs the nvcc that it would find, with its flags and headers."""
    on_path = shutil.which("nvcc")
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    home = home or (os.path.dirname(os.path.dirname(on_path)) if on_path else "/usr/local/cuda")
    named = os.environ.get("DG_JIT_NVCC_COMPILER") or os.environ.get("DJ_JIT_NVCC_COMPILER")
    nvcc = named or f"{home}/bin/nvcc"
    if not (named or os.path.exists(nvcc)):
        raise Skip
    flags = ["-std=c++20", "--expt-relaxed-constexpr", f"{trial.target_flag}a", f"-I{trial.package}/include"]
    trial.run(
        nvcc, *flags, "-cubin", trial.source("deep_gemm/common/utils.cuh"), "-o", f"{trial.folder}/trial"
    )


def _aiter(trial: Trial) -> None:
    # Importing the package would build its first module, so only its builder is loaded, as its setup.py does.
    sys.path[:0] = [str(trial.package), str(trial.package / "jit/utils")]
    home = importlib.import_module("cpp_extension").ROCM_HOME
    if os.environ.get("GPU_ARCHS", "native") == "native":
        # AITER would ask rocminfo for its target.
        if not (shutil.which("rocminfo") or shutil.which(f"{home}/bin/rocminfo")):
            raise RuntimeError("rocminfo: not found")
        os.environ["GPU_ARCHS"] = trial.target
    os.environ["AITER_JIT_DIR"] = trial.folder
    core = importlib.import_module("jit.core")
    # AITER starts hipcc once for each of some twenty flags, and drops those that it refuses.
    vars(core)["hip_flag_checker"] = lambda flag: flag.startswith(("-D", "-U", "--offload-arch"))
    # Through torch's header, its modules need rocThrust's.
    source = trial.source("aiter_enum.h", "c10/util/complex.h")
    given: Header = {"md_name": "fmoe_trial", "srcs": [source], "blob_gen_cmd": "", "is_python_module": True}
    given.update(verbose=False, is_standalone=False, torch_exclude=False)
    # The other parameters that it requires are lists of additions, and releases add more of them.
    parameters = inspect.signature(core.build_module).parameters.values()
    arguments = {one.name: given.get(one.name, []) for one in parameters if one.default is one.empty}
    try:
        core.build_module(**arguments)
    except (RuntimeError, SystemExit) as error:
        # Its own error names only the module.
        raise RuntimeError(str(error.__context__ or error)) from error


def _triton(trial: Trial) -> None:
    """Triton builds a helper for the HIP runtime that it finds. Loading the helper would need a GPU."""
    # Triton prefers the runtime that torch has loaded.
    importlib.import_module("torch")
    driver = importlib.import_module("triton.backends.amd.driver")
    driver._get_path_to_hip_runtime_dylib()
    # A fault of the C compiler has a finding of its own.
    compiler = c_compiler.probe({"libcuda_folder": ""})
    if not compiler["works"]:
        raise Skip
    backend = trial.package / "backends/amd"
    includes = (f"-I{backend}/include", f"-I{c_compiler.python_headers()}")
    helper = f"{trial.folder}/trial.so"
    trial.run(compiler["compiler"], f"{backend}/driver.c", "-shared", "-fPIC", *includes, "-o", helper)


def _torch(trial: Trial) -> None:
    trial.list_target_in("PYTORCH_ROCM_ARCH" if trial.on_rocm else "TORCH_CUDA_ARCH_LIST")
    builder = importlib.import_module("torch.utils.cpp_extension")
    # Most engines never use this builder, so a host needs no toolkit for it.
    home, compiler = (builder.ROCM_HOME, "hipcc") if trial.on_rocm else (builder.CUDA_HOME, "nvcc")
    if not (home and os.path.exists(f"{home}/bin/{compiler}")):
        raise Skip
    source = trial.source("c10/util/BFloat16.h")
    builder.load("fmoe_trial", [source], build_directory=trial.folder, is_python_module=False)


# By the name in a package's `builder`. Any other builds through tvm-ffi.
RECIPES: dict[str, Callable[[Trial], None]] = {
    "FlashInfer": _flashinfer,
    "SGLang": _sglang,
    "DeepGEMM": _deep_gemm,
    "AITER": _aiter,
    "Triton": _triton,
    "torch": _torch,
}


def probe(request: Header) -> Header:
    """Any other exception, such as a release's new signature, means that the builder was not tried."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(request, folder)
        if not trial.on_rocm:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        try:
            RECIPES.get(request["name"], _tvm_ffi)(trial)
        except Skip:
            return {}
        except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
            problem = complaint_in(str(error)) or describe(error)
            return {
                "works": False,
                "problem": problem.replace(f"{folder}/", ""),
                "missing_program": missing_program_in(problem),
            }
    return {"works": True}
