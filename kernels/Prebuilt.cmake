# Device code for hosts whose run-time compiler is missing or broken. clang builds it with no vendor toolkit.

set(FMOE_AMD_TARGETS gfx90a gfx942 gfx950 gfx1030 gfx1100 gfx1101 gfx1151 gfx1200 gfx1201
    CACHE STRING "AMD targets to embed code objects for")
set(FMOE_GPUS all CACHE STRING "The GPUs to embed code for: all, or a list of nvidia, ampere and AMD targets")
if(FMOE_TESTS)
  # The tests stage hosts of every kind.
  set_property(CACHE FMOE_GPUS PROPERTY VALUE all)
endif()
set(amd_targets "")
foreach(arch IN LISTS FMOE_AMD_TARGETS)
  if("all" IN_LIST FMOE_GPUS OR arch IN_LIST FMOE_GPUS)
    list(APPEND amd_targets ${arch})
  endif()
endforeach()

set(ptx_targets "")
if("all" IN_LIST FMOE_GPUS OR "nvidia" IN_LIST FMOE_GPUS)
  set(ptx_targets sm_60 sm_80)
elseif("ampere" IN_LIST FMOE_GPUS)
  set(ptx_targets sm_80)
endif()

set(programs moe_align router experts_bf16 experts_mxfp4 experts_ds_fp4 experts_q4_0 experts_nvfp4
             experts_fp8_block handshake hybrid grouped_lora limits)
set(prebuilt_files "")

# prebuild(<ending> <compiler and flags>...)
macro(prebuild ending)
  foreach(program IN LISTS programs)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${program}.${ending})
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${ARGN} --cuda-device-only -std=c++17 -fno-strict-aliasing
              ${CMAKE_CURRENT_SOURCE_DIR}/device/${program}.cuh -o ${output}
      DEPENDS ${device_sources}
      VERBATIM)
    list(APPEND prebuilt_files ${output})
  endforeach()
endmacro()

find_program(FMOE_PTX_COMPILER NAMES clang++ clang++-22 clang++-19 clang++-18 clang++-16 clang++-14)
if(NOT ptx_targets)
  message(STATUS "FMOE_GPUS leaves out the PTX")
elseif(FMOE_PTX_COMPILER)
  foreach(arch IN LISTS ptx_targets)
    # The path that does not exist stops an installed toolkit from raising the PTX version.
    set(command ${FMOE_PTX_COMPILER} -x cuda -nocudalib -nocudainc --cuda-path=/nonexistent --cuda-gpu-arch=${arch}
                -Xclang -target-feature -Xclang +ptx70 -O3 -S)
    prebuild(${arch}.ptx ${command} -DFMOE_PLANTABLE=0)
    prebuild(plantable.${arch}.ptx ${command} -DFMOE_PLANTABLE=1)
  endforeach()
elseif(FMOE_PTX_COMPILER MATCHES "NOTFOUND$")
  message(WARNING "clang++ was not found: this build has no embedded PTX, and needs NVRTC to check a GPU.")
endif()

# Earlier versions do not know gfx950. Planted faults would double the size, and are left to hipRTC.
find_program(FMOE_AMD_COMPILER NAMES clang++-22)
find_program(FMOE_AMD_LINKER NAMES ld.lld-22)
if(FMOE_AMD_COMPILER AND FMOE_AMD_LINKER)
  foreach(arch IN LISTS amd_targets)
    # As in runtime/hip/architecture.hpp.
    set(wave 32)
    set(tiles 0)
    if(arch MATCHES "^gfx[89]")
      set(wave 64)
    endif()
    if(arch MATCHES "^gfx(90a|94|950|110|115|120)")
      set(tiles 1)
    endif()
    prebuild(${arch}.co ${FMOE_AMD_COMPILER} -x hip -nogpulib -nogpuinc --no-gpu-bundle-output --offload-arch=${arch}
             -mcode-object-version=5 -O2 -DFMOE_AMD -DFMOE_WAVE=${wave} -DFMOE_HAS_TILES=${tiles} -DFMOE_PLANTABLE=0)
  endforeach()
elseif(amd_targets)
  message(WARNING "clang++-22 and lld-22 were not found: this build needs hipRTC to check an AMD GPU.")
endif()

fmoe_embed(fmoe_kernels prebuilt_code BASE ${CMAKE_CURRENT_BINARY_DIR} FILES ${prebuilt_files})
