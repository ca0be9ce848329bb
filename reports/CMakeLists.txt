fmoe_layer(reports USES core SOURCES findings.cpp json_report.cpp terminal.cpp)
fmoe_embed(fmoe_reports schema_files BASE ${CMAKE_CURRENT_SOURCE_DIR}
           FILES ${CMAKE_CURRENT_SOURCE_DIR}/report.schema.json)
