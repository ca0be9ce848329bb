fmoe_layer(reports USES core SOURCES
  document.cpp escape.cpp findings.cpp gate.cpp json_report.cpp junit.cpp matrix.cpp monitoring.cpp pages.cpp
  plain_cases.cpp probe_screen.cpp saved_report.cpp stack.cpp summary.cpp terminal.cpp timings.cpp)
target_compile_options(fmoe_reports PRIVATE -O1)
target_include_directories(fmoe_reports SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
set(resources page.css page.html page.js report.schema.json)
list(TRANSFORM resources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
fmoe_embed(fmoe_reports report_files BASE ${CMAKE_CURRENT_SOURCE_DIR} FILES ${resources})
