# Needs what scripts/toolchains installs.

add_library(hip_headers INTERFACE)
target_include_directories(hip_headers SYSTEM INTERFACE ${FMOE_TOOLCHAINS}/hip-headers)
target_compile_definitions(hip_headers INTERFACE __HIP_PLATFORM_AMD__ __HIP_DISABLE_CPP_FUNCTIONS__)
target_compile_options(hip_headers INTERFACE -Wno-deprecated-declarations)

add_library(simulated_hip OBJECT abi_check.cpp simulated/devices.cpp simulated/memory.cpp simulated/modules.cpp
                                 simulated/streams.cpp)
target_link_libraries(simulated_hip PUBLIC hip_headers fmoe_kernels)
set_source_files_properties(abi_check.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(simulated_hip_6 MODULE)
add_library(simulated_hip_7 MODULE simulated/batch_nodes.cpp)
foreach(major 6 7)
  target_link_libraries(simulated_hip_${major} PRIVATE simulated_hip)
  set_target_properties(simulated_hip_${major} PROPERTIES OUTPUT_NAME amdhip64 SUFFIX .so.${major}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_libraries/hip-${major}/lib)
endforeach()

file(GLOB rocm_tests CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS rocm_tests)
  get_filename_component(name ${file} NAME_WE)
  add_test(NAME rocm.${name}
           COMMAND ${FMOE_TEST_PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py)
  set_tests_properties(rocm.${name} PROPERTIES LABELS toolchains TIMEOUT 2400
                       ENVIRONMENT "FMOE_BUILD=${PROJECT_BINARY_DIR};FMOE_TOOLCHAINS=${FMOE_TOOLCHAINS}")
endforeach()
