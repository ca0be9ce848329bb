fmoe_layer(reference USES core SOURCES activation.cpp align.cpp dot.cpp experts.cpp formats.cpp lora.cpp
  quantize.cpp router.cpp)
