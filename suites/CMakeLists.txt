fmoe_layer(suites USES spec runtime reference kernels)
# These two use the same private names as the others.
set_source_files_properties(ops/align_suite.cpp ops/router_suite.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
