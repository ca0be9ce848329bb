# libfmoe links the first group, so that must need no library which cannot go into a shared one.
set(host_sources binary/bytes.cpp gpus.cpp host.cpp installation.cpp libraries.cpp loader.cpp python.cpp rocm.cpp
                 site_packages.cpp tree.cpp)
set(fact_sources
  binary/cuda_code.cpp binary/decompress.cpp binary/elf.cpp binary/hip_code.cpp
  facts/amd.cpp facts/code_fit.cpp facts/driver_library.cpp facts/extensions.cpp facts/facts.cpp
  facts/gpu_library.cpp facts/masks.cpp facts/nvidia.cpp facts/nvidia_targets.cpp facts/packages.cpp facts/pci.cpp
  facts/system.cpp facts/toolchain.cpp facts/torch_symbols.cpp redact.cpp rules.cpp snapshot.cpp)
fmoe_layer(probes USES core SOURCES ${host_sources} ${fact_sources})
set_target_properties(fmoe_probes PROPERTIES UNITY_BUILD_MODE GROUP)
set_source_files_properties(${host_sources} PROPERTIES UNITY_GROUP host)
set_source_files_properties(${fact_sources} PROPERTIES UNITY_GROUP facts)
target_link_libraries(fmoe_probes PRIVATE ${FMOE_BINARY_LIBRARIES})
target_compile_options(fmoe_probes PRIVATE -O1)
file(GLOB rule_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/rules/*.json)
fmoe_embed(fmoe_probes builtin_rules BASE ${CMAKE_CURRENT_SOURCE_DIR} FILES ${rule_files})

# Apart, so that reading facts links no driver code.
add_library(fmoe_behaviour STATIC
  behaviour/devices.cpp behaviour/driver_errors.cpp behaviour/examine.cpp behaviour/python_probes.cpp
  behaviour/transfers.cpp behaviour/transformer_engine.cpp behaviour/worker.cpp)
target_link_libraries(fmoe_behaviour PUBLIC fmoe_probes fmoe_runtime fmoe_python)
target_compile_options(fmoe_behaviour PRIVATE -O1)
