fmoe_layer(core)
target_link_libraries(fmoe_core PUBLIC fmoe_fmt nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(fmoe_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${RAPIDJSON_INCLUDE_DIR})
