fmoe_layer(spec USES core formats)
target_compile_definitions(fmoe_spec PRIVATE FMOE_VERSION="${PROJECT_VERSION}")
target_compile_options(fmoe_spec PRIVATE -O1)
fmoe_embed(fmoe_spec package_lists BASE ${CMAKE_CURRENT_SOURCE_DIR} FILES ${CMAKE_CURRENT_SOURCE_DIR}/packages.json)
# An engine's description lies beside its adapter, and is read here so that no command needs Python for it.
set(engines ${PROJECT_SOURCE_DIR}/python/fmoe_worker/engines)
file(GLOB descriptions CONFIGURE_DEPENDS ${engines}/*/engine.json)
fmoe_embed(fmoe_spec engine_descriptions BASE ${engines} FILES ${descriptions})
