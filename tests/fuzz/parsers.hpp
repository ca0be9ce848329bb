#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <sstream>

#include "probes/binary/device_code.hpp"
#include "probes/binary/elf.hpp"
#include "probes/host/loader.hpp"
#include "spec/ggml_types.hpp"
#include "spec/models/gguf_model.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace fmoe {

constexpr int kBinaryParsers = 5;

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
    if (parser == 4) {
      std::istringstream file{std::string(bytes)};
      // As if the weights followed, so that a header alone gets as far as its layers.
      unchecked_gguf_parts(models::read_gguf_model(models::read_gguf_header(file, uint64_t{1} << 40)));
    }
    return true;
  } catch (const Unreadable&) {
    return false;
  } catch (const models::BadGguf&) {
    return false;
  } catch (const DenseModel&) {
    return false;
  }
}

}  // namespace fmoe
