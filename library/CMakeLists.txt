fmoe_layer(library USES core runtime kernels selection SOURCES
  align.cpp boundary.cpp device.cpp experts.cpp record.cpp router.cpp)
target_compile_options(fmoe_library PRIVATE -O1)

add_library(fmoe SHARED $<TARGET_OBJECTS:fmoe_library>)
target_link_libraries(fmoe PRIVATE fmoe_kernels fmoe_selection)
target_include_directories(fmoe INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# It must outlast a dlclose: graphs and threads' error messages refer to it.
target_link_options(fmoe PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
if(NOT FMOE_SANITIZE)
  target_link_options(fmoe PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(fmoe PROPERTIES SOVERSION 1 LINK_DEPENDS ${exports} LINKER_LANGUAGE CXX
                                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
fmoe_link_standalone(fmoe)
