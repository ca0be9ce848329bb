fmoe_layer(python USES core SOURCES embedded_worker.cpp)
file(GLOB_RECURSE worker_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/fmoe_worker/*.py)
fmoe_embed(fmoe_python python_sources BASE ${CMAKE_CURRENT_SOURCE_DIR}/fmoe_worker FILES ${worker_sources})
