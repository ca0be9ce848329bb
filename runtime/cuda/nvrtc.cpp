#include "runtime/cuda/nvrtc.hpp"

#include <dlfcn.h>

#include <fmt/format.h>

#include "core/files.hpp"
#include "core/text.hpp"

namespace fmoe::cuda {

Nvrtc::Nvrtc(const std::string& path) : m_library(path) {
  m_library.require<int(int*, int*)>("nvrtcVersion")(&m_major, &m_minor);
  // NVRTC opens its builtins by soname, which the loader cannot find inside a pip wheel.
  const fs::path builtins = fs::path(path).parent_path() / ("libnvrtc-builtins.so." + version());
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
}

std::string Nvrtc::version() const { return fmt::format("{}.{}", m_major, m_minor); }

bool Nvrtc::supports(int arch) const {
  int count = 0;
  m_library.require<int(int*)>("nvrtcGetNumSupportedArchs")(&count);
  std::vector<int> archs(count);
  m_library.require<int(int*)>("nvrtcGetSupportedArchs")(archs.data());
  return contains(archs, arch);
}

std::string Nvrtc::compile(const Program& program, const std::vector<std::string>& flags) const {
  using Strings = const char* const*;
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile& file : program.sources) {
    names.push_back(file.name.data());
    texts.push_back(file.text.data());
  }
  const std::string main = fmt::format("#include \"{}.cuh\"\n", program.name);
  void* handle = nullptr;
  const int created =
      m_library.require<int(void**, const char*, const char*, int, Strings, Strings)>("nvrtcCreateProgram")(
          &handle, main.c_str(), "main.cu", static_cast<int>(names.size()), texts.data(), names.data());
  if (created != 0) throw DeviceError(fmt::format("nvrtcCreateProgram failed with error {}", created));
  const std::unique_ptr<void*, int (*)(void**)> owner(&handle,
                                                      m_library.require<int(void**)>("nvrtcDestroyProgram"));

  const auto fetch = [&](const char* size_call, const char* data_call) {
    size_t size = 0;
    m_library.require<int(void*, size_t*)>(size_call)(handle, &size);
    std::string data(size, '\0');
    if (size > 0) m_library.require<int(void*, char*)>(data_call)(handle, data.data());
    return data;
  };
  std::vector<const char*> options;
  options.reserve(flags.size());
  for (const std::string& flag : flags) options.push_back(flag.c_str());
  const int result = m_library.require<int(void*, int, Strings)>("nvrtcCompileProgram")(
      handle, static_cast<int>(options.size()), options.data());
  std::string cubin = result == 0 ? fetch("nvrtcGetCUBINSize", "nvrtcGetCUBIN") : "";
  if (cubin.empty()) {
    throw DeviceError(fmt::format("compiling {} failed with error {}: {:.1500}", program.name, result,
                                  one_line(fetch("nvrtcGetProgramLogSize", "nvrtcGetProgramLog"))));
  }
  return cubin;
}

}  // namespace fmoe::cuda
