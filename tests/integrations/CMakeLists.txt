# Needs what scripts/integrations installs.
foreach(name consumers deploy fleet)
  add_test(NAME integrations.test_${name}
           COMMAND ${FMOE_TEST_PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties(integrations.test_${name} PROPERTIES LABELS integrations TIMEOUT 600
                       ENVIRONMENT FMOE_BUILD=${PROJECT_BINARY_DIR})
endforeach()
