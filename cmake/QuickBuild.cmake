# Shortens the build that scripts/doctor makes its user wait for. Most of that time goes on JSON, strings and containers
# in layers that run for milliseconds, so those get few optimisations. Kernels and references keep all of theirs.

# A precompiled header serves only units with the same flags and macros, so it has a target of its own.
set(source ${PROJECT_BINARY_DIR}/embedded_headers.gen.cpp)
file(CONFIGURE OUTPUT ${source} CONTENT "")
add_library(fmoe_headers OBJECT ${source})
target_link_libraries(fmoe_headers PRIVATE fmoe_fmt nlohmann_json::nlohmann_json Threads::Threads)
target_compile_options(fmoe_headers PRIVATE -Og)
target_precompile_headers(fmoe_headers PRIVATE <algorithm> <chrono> <cmath> <filesystem> <functional> <future> <map>
                          <optional> <set> <span> <fmt/format.h> <nlohmann/json.hpp>)

foreach(layer spec probes behaviour python harness selection reports doctor cli)
  # GCC's guesses at uninitialised values are wrong at this level.
  target_compile_options(fmoe_${layer} PRIVATE -Og -Wno-maybe-uninitialized)
  target_precompile_headers(fmoe_${layer} REUSE_FROM fmoe_headers)
endforeach()
target_compile_options(fmoe_suites PRIVATE -O1)
