fmoe_layer(suites USES core runtime reference kernels python SOURCES
  case.cpp catalog.cpp faults.cpp freetoken.cpp
  harness/case_runner.cpp harness/harness.cpp harness/lane.cpp harness/plan.cpp harness/targets.cpp
  harness/trial_pool.cpp
  ops/align_suite.cpp ops/experts_data.cpp ops/experts_suite.cpp ops/router_suite.cpp
  worker/guarded_buffer.cpp worker/worker.cpp)
# The suites use the same private names.
set_source_files_properties(ops/align_suite.cpp ops/experts_suite.cpp ops/router_suite.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
