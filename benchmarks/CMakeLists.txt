find_package(benchmark REQUIRED)
add_executable(fmoe-benchmark kernels_benchmark.cpp references_benchmark.cpp)
target_link_libraries(fmoe-benchmark PRIVATE fmoe_probes fmoe_harness benchmark::benchmark)
