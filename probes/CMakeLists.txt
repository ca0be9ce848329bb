fmoe_layer(probes USES core SOURCES gpus.cpp host.cpp libraries.cpp python.cpp rocm.cpp)
