# What `cmake --install`, CPack and the wheel hold. docs/install.md gives the layouts.

set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libfmoe goes, under the prefix")
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(FMOE_PYTHON_DIR lib/python3/dist-packages CACHE STRING "Where the Python package goes, under the prefix")
set(python_package ${PROJECT_SOURCE_DIR}/python/fmoe_doctor)
# The build folder is laid out as a prefix too.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/python3/dist-packages)
file(CREATE_LINK ${python_package} ${PROJECT_BINARY_DIR}/lib/python3/dist-packages/fmoe_doctor SYMBOLIC)

if(SKBUILD)
  # The prefix is the Python package's own folder. The command is the executable itself, so it starts no Python.
  set(bin ${SKBUILD_SCRIPTS_DIR})
  set(share ${SKBUILD_DATA_DIR}/share)
  # A wheel would hold a link as a second copy.
  set(namelink NAMELINK_SKIP)
else()
  set(bin ${CMAKE_INSTALL_BINDIR})
  set(share ${CMAKE_INSTALL_DATADIR})
  set(namelink "")
  install(DIRECTORY ${python_package} DESTINATION ${FMOE_PYTHON_DIR} PATTERN __pycache__ EXCLUDE)
  install(FILES README.md TYPE DOC)
  install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)
endif()

install(TARGETS fmoe-doctor RUNTIME DESTINATION ${bin})
install(TARGETS fmoe EXPORT fmoe LIBRARY ${namelink} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES library/fmoe.h TYPE INCLUDE)
set(cmake_package ${CMAKE_INSTALL_LIBDIR}/cmake/fmoe)
install(EXPORT fmoe NAMESPACE fmoe:: FILE fmoe-config.cmake DESTINATION ${cmake_package})
write_basic_package_version_file(fmoe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fmoe-config-version.cmake DESTINATION ${cmake_package})

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME ${PROJECT_NAME}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The fmoe-doctor project")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Checks MoE kernels against CPU references, and selects the safe ones.
It holds the command, libfmoe and the Python package.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS python3)
# A source archive would take in the build folders. `git archive` makes one.
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
