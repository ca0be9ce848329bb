cmake_minimum_required(VERSION 3.22)
project(fmoe-examples C)

find_package(fmoe 0.1 REQUIRED)
add_executable(align align.c)
target_link_libraries(align PRIVATE fmoe::fmoe)

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(align_graph align_graph.c)
  target_link_libraries(align_graph PRIVATE fmoe::fmoe CUDA::cudart)
endif()
