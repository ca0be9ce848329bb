# Needs the environment that scripts/stack installs.
set(FMOE_STACK_PYTHON ${PROJECT_SOURCE_DIR}/build-stack/venv/bin/python CACHE FILEPATH
    "A Python with the packages of tests/stack/requirements.txt")
add_executable(fmoe-dump-formats dump_formats.cpp)
target_link_libraries(fmoe-dump-formats PRIVATE fmoe_formats)
file(GLOB stack_tests CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS stack_tests)
  get_filename_component(name ${file} NAME_WE)
  add_test(NAME stack.${name} COMMAND ${FMOE_STACK_PYTHON} -m pytest -q -p no:cacheprovider ${file})
  set_tests_properties(stack.${name} PROPERTIES LABELS stack TIMEOUT 1200
                       ENVIRONMENT FMOE_BUILD=${PROJECT_BINARY_DIR})
endforeach()

add_executable(fmoe-block-reference block_reference.cpp)
target_link_libraries(fmoe-block-reference PRIVATE fmoe_reference)
