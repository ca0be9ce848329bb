fmoe_layer(cli USES core probes behaviour suites selection reports SOURCES
  bench.cpp capture.cpp catalog_commands.cpp check.cpp command_line.cpp compile.cpp completion.cpp diagnose.cpp
  fleet.cpp gating.cpp option_groups.cpp output.cpp recorder.cpp report_commands.cpp saved.cpp self_test.cpp
  setup.cpp slurm.cpp soak.cpp)
target_link_libraries(fmoe_cli PRIVATE CLI11::CLI11)
target_compile_options(fmoe_cli PRIVATE -O1)

add_executable(fmoe-doctor main.cpp)
target_link_libraries(fmoe-doctor PRIVATE fmoe_cli)
fmoe_link_standalone(fmoe-doctor)
