# Needs what scripts/serving installs. Each engine's tests take one core, and they run side by side.
foreach(engine sglang vllm freetoken)
  add_test(NAME serving.${engine} COMMAND ${FMOE_STACK_PYTHON} -m pytest -q -p no:cacheprovider -k ${engine}
                                          ${CMAKE_CURRENT_SOURCE_DIR}/test_layers.py)
  set_tests_properties(serving.${engine} PROPERTIES LABELS serving TIMEOUT 1800
                       ENVIRONMENT FMOE_BUILD=${PROJECT_BINARY_DIR})
endforeach()
add_test(NAME serving.peers COMMAND ${FMOE_STACK_PYTHON} -m pytest -q -p no:cacheprovider
                                    ${CMAKE_CURRENT_SOURCE_DIR}/test_peers.py)
set_tests_properties(serving.peers PROPERTIES LABELS serving TIMEOUT 1800)
