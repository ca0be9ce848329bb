# Finds every library that the build needs, and names all the missing ones at once.

set(missing_packages "")

# fmoe_need(<variable that is true when found> <Debian package>)
macro(fmoe_need found package)
  if(NOT ${found})
    string(APPEND missing_packages " ${package}")
  endif()
endmacro()

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "fmoe-doctor runs on Linux only.")
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(WARNING "This is GCC ${CMAKE_CXX_COMPILER_VERSION}. If the build fails, name GCC 11 or later in CXX, "
                  "or use the release files of docs/install.md.")
endif()

find_package(Threads REQUIRED)
find_package(CLI11 QUIET)
fmoe_need(CLI11_FOUND libcli11-dev)
find_package(fmt QUIET)
fmoe_need(fmt_FOUND libfmt-dev)
find_package(nlohmann_json 3.10 QUIET)
fmoe_need(nlohmann_json_FOUND nlohmann-json3-dev)
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost QUIET CONFIG COMPONENTS context)
fmoe_need(Boost_FOUND libboost-context-dev)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
fmoe_need(XXHASH_INCLUDE_DIR libxxhash-dev)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h)
fmoe_need(RAPIDJSON_INCLUDE_DIR rapidjson-dev)
# Static, since the executable needs only glibc. libelf comes first: it calls the others.
set(FMOE_BINARY_LIBRARIES "")
foreach(library "elf;libelf-dev" "z;zlib1g-dev" "zstd;libzstd-dev" "lz4;liblz4-dev")
  list(POP_FRONT library name package)
  find_library(FMOE_STATIC_${name} lib${name}.a)
  fmoe_need(FMOE_STATIC_${name} ${package})
  list(APPEND FMOE_BINARY_LIBRARIES ${FMOE_STATIC_${name}})
endforeach()

if(missing_packages)
  message(FATAL_ERROR "Some libraries are missing. On Debian or Ubuntu, install them with:\n"
                      "  sudo apt-get install${missing_packages}\n"
                      "Elsewhere, see docs/install.md.")
endif()
