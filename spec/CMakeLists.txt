fmoe_layer(spec USES core formats)
target_compile_definitions(fmoe_spec PRIVATE FMOE_VERSION="${PROJECT_VERSION}")
target_compile_options(fmoe_spec PRIVATE -O1)
