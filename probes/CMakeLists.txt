# libfmoe links the first group, so that must need no library which cannot go into a shared one.
file(GLOB host_sources CONFIGURE_DEPENDS host/*.cpp binary/bytes.cpp)
file(GLOB fact_sources CONFIGURE_DEPENDS *.cpp binary/*.cpp facts/*.cpp rules/*.cpp)
list(REMOVE_ITEM fact_sources ${host_sources})
fmoe_layer(probes USES spec SOURCES ${host_sources} ${fact_sources})
set_target_properties(fmoe_probes PROPERTIES UNITY_BUILD_MODE GROUP)
set_source_files_properties(${host_sources} PROPERTIES UNITY_GROUP host)
set_source_files_properties(${fact_sources} PROPERTIES UNITY_GROUP facts)
target_link_libraries(fmoe_probes PRIVATE ${FMOE_BINARY_LIBRARIES})
target_compile_options(fmoe_probes PRIVATE -O1)
file(GLOB rule_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/rules/*.json)
fmoe_embed(fmoe_probes builtin_rules BASE ${CMAKE_CURRENT_SOURCE_DIR} FILES ${rule_files})
fmoe_embed(fmoe_probes fact_schema_files BASE ${CMAKE_CURRENT_SOURCE_DIR}
           FILES ${CMAKE_CURRENT_SOURCE_DIR}/facts/schema.json)
fmoe_embed(fmoe_probes cache_tables BASE ${CMAKE_CURRENT_SOURCE_DIR} FILES ${CMAKE_CURRENT_SOURCE_DIR}/facts/caches.json)
fmoe_embed(fmoe_probes variable_tables BASE ${CMAKE_CURRENT_SOURCE_DIR}
           FILES ${CMAKE_CURRENT_SOURCE_DIR}/facts/variables.json)

# Apart, so that reading facts links no driver code.
file(GLOB behaviour_sources CONFIGURE_DEPENDS behaviour/*.cpp)
add_library(fmoe_behaviour STATIC ${behaviour_sources})
target_link_libraries(fmoe_behaviour PUBLIC fmoe_probes fmoe_runtime fmoe_python)
target_compile_options(fmoe_behaviour PRIVATE -O1)
