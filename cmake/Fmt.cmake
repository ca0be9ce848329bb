# Defines fmoe_fmt. Distributions ship no static fmt, and as headers alone it adds seconds to every unit. So one
# unit keeps the headers' inline functions, and the others see only their declarations. Which functions those are
# changes between releases, so a release that has not been tried is used as headers alone.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND fmt_VERSION VERSION_GREATER_EQUAL 8 AND fmt_VERSION VERSION_LESS 11)
  set(source ${PROJECT_BINARY_DIR}/embedded_fmt.gen.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include <fmt/format.h>\n")
  add_library(fmoe_fmt STATIC ${source})
  set_target_properties(fmoe_fmt PROPERTIES UNITY_BUILD OFF)
  target_compile_definitions(fmoe_fmt PRIVATE FMT_HEADER_ONLY)
  # The second flag keeps the templates that only this unit defines.
  target_compile_options(fmoe_fmt PRIVATE -O1 -fkeep-inline-functions -fno-inline-functions-called-once)
  target_include_directories(fmoe_fmt SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  add_library(fmoe_fmt INTERFACE)
  target_link_libraries(fmoe_fmt INTERFACE fmt::fmt-header-only)
endif()
