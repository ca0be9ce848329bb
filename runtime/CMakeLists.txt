fmoe_layer(runtime USES core SOURCES
  backend.cpp code_cache.cpp faulty_stream.cpp shared_library.cpp signals.cpp
  cpu/cpu_device.cpp cpu/cpu_stream.cpp cpu/emulator.cpp cpu/fiber.cpp
  cuda/cuda_code.cpp cuda/cuda_device.cpp cuda/nvml.cpp
  gpu/api.cpp gpu/compiler.cpp gpu/gpu_device.cpp gpu/gpu_stream.cpp
  hip/hip_code.cpp hip/hip_device.cpp hip/kfd.cpp)
target_link_libraries(fmoe_runtime PRIVATE Boost::context)
