fmoe_layer(core SOURCES
  buffer.cpp channel.cpp environment.cpp error_map.cpp files.cpp hash.cpp json.cpp model.cpp model_config.cpp
  parallel.cpp process.cpp report.cpp text.cpp version.cpp)
target_link_libraries(fmoe_core PUBLIC fmt::fmt-header-only nlohmann_json::nlohmann_json Threads::Threads
                                       ${CMAKE_DL_LIBS})
target_include_directories(fmoe_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(fmoe_core PRIVATE FMOE_VERSION="${PROJECT_VERSION}")
