cmake_minimum_required(VERSION 3.22)
project(fmoe-doctor VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Installation doctor and conformance suite for Mixture-of-Experts stacks")

option(FMOE_TESTS "Build the tests and benchmarks" OFF)
option(FMOE_WERROR "Treat warnings as errors" OFF)
option(FMOE_UNITY "Compile each layer as one unit: the JSON and fmt headers dominate the build" ON)
option(FMOE_QUICK_BUILD "With GCC and no tests, merge the command's layers and optimise only those that compute" OFF)
set(FMOE_SANITIZE "" CACHE STRING "Sanitizers for the host code, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_UNITY_BUILD ${FMOE_UNITY})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Shared libraries link the layers too.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${FMOE_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It suspects every lookup in a catalog whose key is a temporary.
  add_compile_options(-Wno-dangling-reference)
endif()
# Lets a marked loop use SIMD lanes, without -ffast-math. No OpenMP runtime is linked.
add_compile_options(-fopenmp-simd)
# The emulator reads a thread-local variable for every index.
add_compile_options(-ftls-model=initial-exec)
if(FMOE_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${FMOE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # UBSan opens a pipe to check a virtual call, and blames the call when a test has used up the descriptors.
  add_compile_options(-fno-sanitize=vptr)
  add_link_options(-fsanitize=${FMOE_SANITIZE})
endif()

if(FMOE_TESTS)
  enable_testing()
endif()

include(cmake/Dependencies.cmake)
include(cmake/Fmt.cmake)
include(cmake/Layers.cmake)

set(layers core formats spec runtime reference kernels probes python suites harness selection reports doctor cli library)
foreach(layer IN LISTS layers)
  add_subdirectory(${layer})
endforeach()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  include(cmake/QuickBuild.cmake)
endif()
include(cmake/BuildId.cmake)
include(cmake/Install.cmake)

if(FMOE_TESTS)
  add_subdirectory(tests)
  target_link_libraries(fmoe-unit-tests PRIVATE fmoe_library)
  add_subdirectory(benchmarks)
  if(FMOE_SANITIZE)
    # Optimising these with instruments takes longer than all their tests do.
    foreach(target fmoe_behaviour fmoe_selection fmoe_reports fmoe_doctor fmoe_cli fmoe_library fmoe-unit-tests)
      target_compile_options(${target} PRIVATE -O0)
    endforeach()
  endif()
  if(FMOE_SANITIZE STREQUAL "thread")
    # The executor's tests hardly enter it.
    target_compile_options(fmoe_spec PRIVATE -O0)
  endif()
endif()
