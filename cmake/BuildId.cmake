# Defines fmoe::build_id(), a digest of every layer's source and of what compiles it. The executable and
# libfmoe share it, which is how one knows that it holds the code that the other checked.

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${INPUTS} paths)
  list(POP_FRONT paths text)
  foreach(path IN LISTS paths)
    file(SHA256 ${path} hash)
    string(APPEND text " ${path} ${hash}")
  endforeach()
  string(SHA256 id "${text}")
  file(WRITE ${OUTPUT} "namespace fmoe {\nconst char* build_id() { return \"${id}\"; }\n}\n")
  return()
endif()

set(patterns "")
foreach(folder IN LISTS layers ITEMS cmake)
  foreach(ending c cpp h hpp cuh py json txt cmake)
    list(APPEND patterns ${folder}/*.${ending})
  endforeach()
endforeach()
file(GLOB_RECURSE paths RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
list(APPEND paths CMakeLists.txt)

string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
string(JOIN " " tools ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_CXX_FLAGS}
       ${CMAKE_CXX_FLAGS_${build_type}} ${FMOE_SANITIZE} ${FMOE_PTX_COMPILER} ${FMOE_AMD_COMPILER} ${FMOE_AMD_TARGETS}
       ${FMOE_GPUS} ${FMOE_QUICK_BUILD})
set(inputs ${PROJECT_BINARY_DIR}/build_id.inputs)
file(GENERATE OUTPUT ${inputs} CONTENT "${tools};${paths}")

# Named as embedded files are, which the linters leave alone.
set(output ${PROJECT_BINARY_DIR}/embedded_build_id.gen.cpp)
list(TRANSFORM paths PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(
  OUTPUT ${output}
  COMMAND ${CMAKE_COMMAND} -DINPUTS=${inputs} -DOUTPUT=${output} -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${inputs} ${paths}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)
add_library(fmoe_build_id STATIC ${output})
set_target_properties(fmoe_build_id PROPERTIES UNITY_BUILD OFF)
target_link_libraries(fmoe_core INTERFACE fmoe_build_id)
