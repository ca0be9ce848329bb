fmoe_layer(kernels USES spec runtime SOURCES
  activation.cpp align.cpp experts.cpp formats.cpp launcher.cpp lora.cpp router.cpp wide_experts.cpp
  cpu/cpu_experts.cpp cpu/isa.cpp cpu/row_inputs.cpp cpu/rows_scalar.cpp cpu/thread_pool.cpp
  executor/capture_probe.cpp executor/coordinator.cpp executor/executor.cpp executor/handshake.cpp
  executor/hybrid.cpp)
# Nothing else may be built with these flags, since the executable must start on any x86-64.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  set(avx2 -mavx2 -mfma -mf16c -ffp-contract=fast)
  # GCC 12 warns about its own AVX-512 header.
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512vl -Wno-uninitialized
             $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  set(avx512_bf16 ${avx512} -mavx512bf16)
  set(avx512_vnni ${avx512} -mavx512vnni)
  foreach(isa avx2 avx512 avx512_bf16 avx512_vnni)
    fmoe_compile_apart(fmoe_kernels ${isa} cpu/rows_${isa}.cpp ${${isa}})
  endforeach()
endif()

file(GLOB device_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/device/*.cuh)
fmoe_embed(fmoe_kernels device_sources BASE ${CMAKE_CURRENT_SOURCE_DIR}/device FILES ${device_sources})

foreach(wave 32 64)
  add_library(fmoe_kernels_wave${wave} OBJECT host_kernels.cpp)
  target_link_libraries(fmoe_kernels_wave${wave} PRIVATE fmoe_runtime)
  target_include_directories(fmoe_kernels_wave${wave} PRIVATE ${PROJECT_BINARY_DIR}/include/kernels)
  target_compile_definitions(fmoe_kernels_wave${wave} PRIVATE FMOE_EMULATED FMOE_WAVE=${wave})
  # Device code reads memory at several widths, as GPU compilers allow.
  target_compile_options(fmoe_kernels_wave${wave} PRIVATE -fno-strict-aliasing)
  target_sources(fmoe_kernels PRIVATE $<TARGET_OBJECTS:fmoe_kernels_wave${wave}>)
endforeach()

include(Prebuilt.cmake)
