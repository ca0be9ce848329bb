# Needs what scripts/llama-cpp installs.
add_library(ggml_faults MODULE planted_faults.cpp planted_gpu_faults.cpp print_graphs.cpp)
set_target_properties(ggml_faults PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_libraries)
target_link_libraries(ggml_faults PRIVATE ${CMAKE_DL_LIBS})
foreach(name test_gpus test_layers)
  add_test(NAME llama_cpp.${name} COMMAND ${FMOE_TEST_PYTHON} -B -m pytest -q -p no:cacheprovider
                                          ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py)
  set_tests_properties(llama_cpp.${name} PROPERTIES LABELS llama_cpp TIMEOUT 1800
                       ENVIRONMENT "FMOE_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/build-peers")
endforeach()
