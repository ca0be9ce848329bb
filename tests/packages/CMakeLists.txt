# Needs what scripts/packages installs. A sanitized build needs more than glibc, and is never packaged.
if(FMOE_SANITIZE)
  return()
endif()

foreach(name test_cmake_packages test_pip_folder test_pip_git)
  add_test(NAME packages.${name}
           COMMAND ${FMOE_TEST_PYTHON} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py)
  set_tests_properties(packages.${name} PROPERTIES LABELS packages TIMEOUT 2400
                       ENVIRONMENT "FMOE_BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER}")
endforeach()
