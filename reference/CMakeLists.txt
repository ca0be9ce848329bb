fmoe_layer(reference USES core SOURCES activation.cpp align.cpp dot.cpp experts.cpp formats.cpp lora.cpp
  quantize.cpp router.cpp)
# Lets the double-precision dot products use SIMD lanes, without -ffast-math.
target_compile_options(fmoe_reference PRIVATE -fopenmp-simd)
