#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "probes/binary/device_code.hpp"
#include "probes/binary/elf.hpp"
#include "probes/host/loader.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace fmoe {

constexpr int kBinaryParsers = 4;

// False when the parser refuses the bytes in the one way that it may.
inline bool parse_as(int parser, std::string_view bytes) {
  try {
    if (parser == 0) {
      read_cuda_fat_binaries(MemoryBytes(bytes), {0, bytes.size()});
      first_ptx_kernels(MemoryBytes(bytes), {0, bytes.size()}, [](const auto&) { return true; });
    }
    if (parser == 1) read_hip_bundles(MemoryBytes(bytes), {0, bytes.size()});
    if (parser == 2) look_up_in_cache(bytes, "libnothing.so.0");
    if (parser == 3) {
      const Descriptor file(memfd_create("elf", MFD_CLOEXEC));
      if (write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) std::abort();
      const FileBytes elf("/proc/self/fd/" + std::to_string(file.get()));
      read_elf(elf);
      read_symbol_versions(elf);
      visit_symbols(elf, [](std::string_view, bool) {});
    }
    return true;
  } catch (const Unreadable&) {
    return false;
  }
}

}  // namespace fmoe
