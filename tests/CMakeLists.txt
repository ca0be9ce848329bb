find_package(GTest REQUIRED)
# The one that the distribution's python3-pytest is for, whatever environment is active.
set(FMOE_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python with pytest, jsonschema and torch")

set(CMAKE_CXX_VISIBILITY_PRESET default)

# One library for each operation. $TEST_PLUGIN chooses a legal variant or a fault.
foreach(name align experts)
  add_library(${name}_plugin MODULE plugins/${name}_plugin.cpp)
  set_target_properties(${name}_plugin PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                                                  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_libraries)
  # Their faults are deliberate, and it is the doctor that must find them.
  target_compile_options(${name}_plugin PRIVATE -O2 -fno-sanitize=all)
endforeach()

# Stands in for both libcuda and NVML.
add_library(stand_in_driver MODULE stand_ins/driver.cpp)
set_target_properties(stand_in_driver PROPERTIES PREFIX "" OUTPUT_NAME driver
                                                 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_libraries)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*.cpp)
add_executable(fmoe-unit-tests ${unit_tests} fuzz/fuzz_probes.cpp)
target_link_libraries(fmoe-unit-tests PRIVATE fmoe_cli GTest::gtest)
target_compile_definitions(fmoe-unit-tests PRIVATE STAND_INS="${CMAKE_CURRENT_SOURCE_DIR}/stand_ins"
                                                   TEST_PYTHON="${FMOE_TEST_PYTHON}")
target_compile_options(fmoe-unit-tests PRIVATE -O1)
include(GoogleTest)
gtest_discover_tests(fmoe-unit-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# ThreadSanitizer is for these, and building them alone spares it every layer above the kernels.
if(FMOE_SANITIZE STREQUAL thread)
  add_executable(fmoe-executor-tests unit/executor_test.cpp)
  target_link_libraries(fmoe-executor-tests PRIVATE fmoe_kernels GTest::gtest_main)
  add_test(NAME threads.executor COMMAND fmoe-executor-tests)
endif()

file(GLOB command_line_tests CONFIGURE_DEPENDS cli/test_*.py)
foreach(file IN LISTS command_line_tests)
  get_filename_component(name ${file} NAME_WE)
  add_test(NAME cli.${name} COMMAND ${FMOE_TEST_PYTHON} -B -m pytest -q -p no:cacheprovider ${file})
  set_tests_properties(cli.${name} PROPERTIES ENVIRONMENT FMOE_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 1500)
  if(FMOE_SANITIZE)
    # Emulated kernels run about five times as long.
    set_tests_properties(cli.${name} PROPERTIES TIMEOUT 3000)
  endif()
endforeach()

add_executable(fmoe-print-decoders peers/print_decoders.cpp)
target_link_libraries(fmoe-print-decoders PRIVATE fmoe_kernels fmoe_reference)
add_test(NAME peers.test_decoders
         COMMAND ${FMOE_TEST_PYTHON} -B -m pytest -q -p no:cacheprovider --noconftest
                 ${CMAKE_CURRENT_SOURCE_DIR}/peers/test_decoders.py)
add_test(NAME peers.test_gguf_models COMMAND ${FMOE_TEST_PYTHON} -B -m pytest -q -p no:cacheprovider
                                             ${CMAKE_CURRENT_SOURCE_DIR}/peers/test_gguf_models.py)
set_tests_properties(peers.test_decoders peers.test_gguf_models PROPERTIES
                     ENVIRONMENT "FMOE_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/build-peers")

if(FMOE_SANITIZE MATCHES fuzzer)
  add_executable(fmoe-fuzz-probes fuzz/fuzz_probes.cpp)
  target_link_libraries(fmoe-fuzz-probes PRIVATE fmoe_probes)
  target_link_options(fmoe-fuzz-probes PRIVATE -fsanitize=fuzzer)
endif()

# scripts/cross builds it for aarch64. It is listed here for the linters.
add_executable(fmoe-scalar-check EXCLUDE_FROM_ALL cross/scalar_check.cpp)
target_link_libraries(fmoe-scalar-check PRIVATE fmoe_suites)

set(FMOE_TOOLCHAINS "" CACHE PATH "The folder that scripts/toolchains fills")
if(EXISTS "${FMOE_TOOLCHAINS}/hip-headers")
  add_subdirectory(rocm)
endif()

# Each of these needs programs or downloads that the script of the same name brings, and has that label.
foreach(name engines integrations packages stack serving llama_cpp)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${name}/CMakeLists.txt)
    add_subdirectory(${name})
  endif()
endforeach()
