# fmoe_layer(<folder> USES <folder>... [SOURCES ...])
# Each layer exports an include root that holds only itself, so including a layer that is not in USES
# fails to compile. Without SOURCES, it takes every .cpp in and below its folder.
function(fmoe_layer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB_RECURSE ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${name} SYMBOLIC)
  add_library(fmoe_${name} STATIC ${ARG_SOURCES})
  target_include_directories(fmoe_${name} PUBLIC ${root})
  list(TRANSFORM ARG_USES PREPEND fmoe_)
  target_link_libraries(fmoe_${name} PUBLIC ${ARG_USES})
endfunction()

# fmoe_compile_apart(<target> <name> <source> [<option>...])
# Adds a source that is never merged with others, as the objects of <target>_<name>.
function(fmoe_compile_apart target name source)
  add_library(${target}_${name} OBJECT ${source})
  set_target_properties(${target}_${name} PROPERTIES UNITY_BUILD OFF)
  # Linking the layer would make it wait for itself.
  target_include_directories(${target}_${name} PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  target_compile_options(${target}_${name} PRIVATE ${ARGN})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${name}>)
endfunction()

# fmoe_embed(<target> <function> BASE <dir> FILES ...)
# Defines `std::span<const EmbeddedFile> fmoe::<function>()`; files are named relative to BASE.
function(fmoe_embed target function)
  cmake_parse_arguments(ARG "" "BASE" "FILES" ${ARGN})
  set(output ${CMAKE_CURRENT_BINARY_DIR}/embedded_${function}.gen.cpp)
  set(script ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DFUNCTION=${function} -DBASE=${ARG_BASE}
            "-DFILES=${ARG_FILES}" -P ${script}
    DEPENDS ${ARG_FILES} ${script}
    VERBATIM)
  fmoe_compile_apart(${target} ${function} ${output})
endfunction()

# The result needs only glibc. Sanitizer runtimes bring their own libstdc++.
function(fmoe_link_standalone target)
  if(NOT FMOE_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
  endif()
endfunction()
