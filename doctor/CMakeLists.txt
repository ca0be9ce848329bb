fmoe_layer(doctor USES harness probes behaviour selection)
target_compile_options(fmoe_doctor PRIVATE -O1)
