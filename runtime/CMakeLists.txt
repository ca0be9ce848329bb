fmoe_layer(runtime USES core SOURCES
  backend.cpp code_cache.cpp faulty_stream.cpp shared_library.cpp signals.cpp
  cpu/cpu_device.cpp cpu/cpu_stream.cpp cpu/emulator.cpp cpu/fiber.cpp
  cuda/cuda_code.cpp cuda/cuda_device.cpp cuda/cuda_stream.cpp cuda/driver.cpp cuda/nvml.cpp cuda/nvrtc.cpp)
target_link_libraries(fmoe_runtime PRIVATE Boost::context)
