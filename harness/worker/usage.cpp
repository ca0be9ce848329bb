#include "harness/worker/usage.hpp"

#include <malloc.h>

#include "core/files.hpp"

namespace fmoe {

Json measure_usage(Device& device) {
  // Freed pages that the allocator keeps are no growth.
  malloc_trim(0);
  return {{"host_bytes", std::stoll(read_field("/proc/self/status", "VmRSS", ':').value_or("0")) * 1024},
          {"device_bytes", device.used_memory()},
          {"threads", list_directory("/proc/self/task").size()},
          {"descriptors", list_directory("/proc/self/fd").size()}};
}

}  // namespace fmoe
