# Needs what scripts/engines installs, and the package index.
foreach(name adapter_calls parsers te_releases)
  add_test(NAME engines.test_${name}
           COMMAND ${FMOE_TEST_PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties(engines.test_${name} PROPERTIES LABELS engines TIMEOUT 600 ENVIRONMENT
    "FMOE_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/build-engines/python:${PROJECT_SOURCE_DIR}/python")
endforeach()
