# Shortens the build that scripts/doctor makes its user wait for. Most of a layer's time goes on the JSON, string and
# container templates that its neighbours compile too, so the command is built from a few units that each merge several
# layers. libfmoe still comes from the layers' own targets.

set(computing_targets fmoe_core fmoe_formats fmoe_runtime fmoe_reference fmoe_kernels fmoe_suites)
set(facts_targets fmoe_spec fmoe_probes fmoe_behaviour fmoe_python fmoe_selection)
set(commands_targets fmoe_harness fmoe_reports fmoe_doctor fmoe_cli fmoe-doctor)
set(facts_and_commands_targets ${facts_targets} ${commands_targets})
# For code that runs for milliseconds: -Og, less the passes that it can do without.
set(least_optimised -Og -fno-lifetime-dse -fno-guess-branch-probability -fno-reorder-blocks -fno-shrink-wrap
    -fno-ipa-pure-const -fno-ipa-reference -fno-ipa-reference-addressable -fno-ipa-profile
    -fno-tree-fre -fno-tree-ccp -fno-tree-copy-prop -fno-tree-slsr -fno-tree-ch -fno-tree-sink
    -fno-forward-propagate -fno-cprop-registers -fno-compare-elim -fno-split-wide-types -fno-combine-stack-adjustments)
# The build type's level, less the passes that cost most and do little for numerical loops.
set(computing_level -fno-lifetime-dse -fno-inline-functions -fno-partial-inlining -fno-devirtualize-speculatively
    -fno-ipa-icf -fno-ipa-cp -fno-ipa-bit-cp -fno-ipa-vrp -fno-ipa-sra -fno-thread-jumps -fno-tree-pre -fno-tree-vrp
    -fno-tree-tail-merge -fno-gcse -fno-rerun-cse-after-loop -fno-crossjumping -fno-expensive-optimizations
    -fno-schedule-insns2)
set(facts_level ${least_optimised})
set(commands_level ${least_optimised})
set(facts_and_commands_level ${least_optimised})

# Other builds give the warnings and check the format strings.
set(unchecked -w -Wno-all -Wno-extra -ftrack-macro-expansion=0 -DFMT_CONSTEVAL=)

# Writes the unit's source. Sets `source`, `objects` (what its targets compile apart), `libraries`, `includes` and
# `definitions`.
macro(merge_targets unit)
  foreach(result text objects libraries includes definitions)
    set(${result} "")
  endforeach()
  foreach(target IN LISTS ${unit}_targets)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(paths ${target} SOURCES)
    foreach(path IN LISTS paths)
      if(path MATCHES "^\\$<TARGET_OBJECTS:")
        list(APPEND objects ${path})
      else()
        cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY ${folder})
        string(APPEND text "#include \"${path}\"\n")
      endif()
    endforeach()
    get_target_property(linked ${target} LINK_LIBRARIES)
    list(APPEND libraries ${linked})
    list(APPEND includes $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
    list(APPEND definitions $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
  endforeach()
  set(source ${PROJECT_BINARY_DIR}/merged_${unit}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "@text@" @ONLY)
endmacro()

# Layers that build apart can still clash in one unit, by giving one name to two things.
function(add_merging_tests)
  foreach(unit computing facts_and_commands)
    merge_targets(${unit})
    set(defined "$<JOIN:${definitions},;-D>")
    add_test(NAME build.merged_${unit}
             COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only ${unchecked} ${source}
                     "-I$<JOIN:${includes},;-I>" "$<$<BOOL:${defined}>:-D${defined}>"
             COMMAND_EXPAND_LISTS)
  endforeach()
endfunction()

function(build_command_from_merged_units)
  include(ProcessorCount)
  ProcessorCount(cores)
  cmake_host_system_information(RESULT mebibytes QUERY TOTAL_PHYSICAL_MEMORY)
  # Cached, since hosts may share this folder, and a new executable makes their records stale.
  set(FMOE_BUILD_CORES ${cores} CACHE STRING "The cores that the quick build is planned for")
  set(FMOE_BUILD_MEBIBYTES ${mebibytes} CACHE STRING "The memory that the quick build is planned for")

  # The longest come first, so that they start first.
  set(units commands facts computing)
  if(FMOE_BUILD_MEBIBYTES GREATER 12000)
    # GCC's garbage collector takes seconds and frees little.
    set(large_heap --param=ggc-min-heapsize=1048576)
    # One unit takes less processor time than two, but with many cores the user would wait for it alone.
    if(FMOE_BUILD_CORES LESS 4)
      set(units facts_and_commands computing)
      # So few compilers run at once that none need collect at all.
      set(large_heap --param=ggc-min-heapsize=6291456)
    endif()
  endif()

  set(all_libraries fmoe_build_id)
  foreach(unit IN LISTS units)
    merge_targets(${unit})
    add_library(fmoe_merged_${unit} OBJECT ${source})
    set_target_properties(fmoe_merged_${unit} PROPERTIES UNITY_BUILD OFF)
    target_include_directories(fmoe_merged_${unit} PRIVATE ${includes})
    target_compile_definitions(fmoe_merged_${unit} PRIVATE ${definitions})
    target_compile_options(fmoe_merged_${unit} PRIVATE ${${unit}_level} ${unchecked} ${large_heap})
    # Of a template's copies the linker keeps the first. In this order that is the best optimised, and no AVX one.
    list(PREPEND all_objects $<TARGET_OBJECTS:fmoe_merged_${unit}>)
    list(APPEND all_objects ${objects})
    list(APPEND all_libraries ${libraries})
    list(APPEND merged ${${unit}_targets})
  endforeach()
  list(REMOVE_ITEM all_libraries ${merged})
  set_target_properties(fmoe-doctor PROPERTIES SOURCES "${all_objects}" LINK_LIBRARIES "${all_libraries}"
                                               LINKER_LANGUAGE CXX)
  # A host with a GPU seldom runs the emulated kernels.
  if(FMOE_GPUS)
    set(emulated_level ${least_optimised})
  endif()
  foreach(wave 32 64)
    target_compile_options(fmoe_kernels_wave${wave} PRIVATE ${emulated_level} ${unchecked} ${large_heap})
  endforeach()
endfunction()

if(FMOE_TESTS AND NOT FMOE_SANITIZE)
  add_merging_tests()
elseif(FMOE_QUICK_BUILD AND NOT FMOE_TESTS)
  build_command_from_merged_units()
endif()
