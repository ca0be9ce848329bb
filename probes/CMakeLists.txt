fmoe_layer(probes USES core SOURCES
  gpus.cpp host.cpp libraries.cpp python.cpp redact.cpp rocm.cpp rules.cpp tree.cpp
  facts/amd.cpp facts/facts.cpp facts/loader.cpp facts/nvidia.cpp facts/packages.cpp facts/pci.cpp
  facts/system.cpp)
file(GLOB rule_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/rules/*.json)
fmoe_embed(fmoe_probes builtin_rules BASE ${CMAKE_CURRENT_SOURCE_DIR} FILES ${rule_files})

# Apart, so that reading facts links no driver code.
add_library(fmoe_behaviour STATIC behaviour/transfers.cpp behaviour/worker.cpp)
target_link_libraries(fmoe_behaviour PUBLIC fmoe_probes fmoe_runtime fmoe_python)
