fmoe_layer(suites USES core runtime reference kernels python SOURCES
  benchmark.cpp case.cpp catalog.cpp faults.cpp freetoken.cpp serving_engines.cpp training_engines.cpp
  harness/bench.cpp harness/case_runner.cpp harness/compile.cpp harness/coverage.cpp harness/gpu_turns.cpp
  harness/harness.cpp harness/lane.cpp harness/plan.cpp harness/soak.cpp harness/targets.cpp harness/trial_pool.cpp
  ops/align_suite.cpp ops/cpu_experts_suite.cpp ops/experts_data.cpp ops/experts_suite.cpp
  ops/handshake_binding.cpp ops/handshake_suite.cpp ops/hybrid_suite.cpp ops/layer_case.cpp
  ops/layer_benchmarks.cpp ops/lora_data.cpp ops/lora_suite.cpp ops/packed_data.cpp ops/router_suite.cpp
  worker/guarded_buffer.cpp worker/limits.cpp worker/mirrored_arena.cpp worker/timer.cpp worker/usage.cpp
  worker/worker.cpp)
# These two use the same private names as the others.
set_source_files_properties(ops/align_suite.cpp ops/router_suite.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
