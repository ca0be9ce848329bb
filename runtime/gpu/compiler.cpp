#include "runtime/gpu/compiler.hpp"

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/files.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "runtime/code_cache.hpp"

namespace fmoe::gpu {

std::string Compiler::compile(const Program& program, const std::vector<std::string>& flags,
                              const std::string& cache_directory) const {
  std::string key =
      join({m_library.path(), file_stamp(m_library.path()), program.name, join(flags, " ")}, "\n");
  // hipRTC takes further flags from these.
  for (const char* name : {"HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND"})
    key += "\n" + variable(name).value_or("");
  for (const EmbeddedFile& source : program.sources) key += source.text;
  return cached_code(cache_directory, key, [&] { return compile_now(program, flags); });
}

std::string Compiler::compile_now(const Program& program, const std::vector<std::string>& flags) const {
  using Strings = const char* const*;
  const auto name = [&](const std::string& call) { return m_library.pick("nvrtc", "hiprtc") + call; };
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile& file : program.sources) {
    names.push_back(file.name.data());
    texts.push_back(file.text.data());
  }
  const std::string main = fmt::format("#include \"{}.cuh\"\n", program.name);
  void* handle = nullptr;
  const int created = m_library.require<int(void**, const char*, const char*, int, Strings, Strings)>(
      name("CreateProgram").c_str())(&handle, main.c_str(), "main.cu", static_cast<int>(names.size()),
                                     texts.data(), names.data());
  if (created != 0) throw DeviceError(fmt::format("{} failed with error {}", name("CreateProgram"), created));
  const std::unique_ptr<void*, int (*)(void**)> owner(
      &handle, m_library.require<int(void**)>(name("DestroyProgram").c_str()));

  const auto fetch = [&](const std::string& what) {
    size_t size = 0;
    m_library.require<int(void*, size_t*)>(name(what + "Size").c_str())(handle, &size);
    std::string data(size, '\0');
    if (size > 0) m_library.require<int(void*, char*)>(name(what).c_str())(handle, data.data());
    return data;
  };
  std::vector<const char*> options;
  options.reserve(flags.size());
  for (const std::string& flag : flags) options.push_back(flag.c_str());
  const int result = m_library.require<int(void*, int, Strings)>(name("CompileProgram").c_str())(
      handle, static_cast<int>(options.size()), options.data());
  std::string image = result == 0 ? fetch(m_library.pick("GetCUBIN", "GetCode")) : "";
  if (!image.empty()) return image;
  const std::string log = trim(one_line(fetch("GetProgramLog")));
  throw DeviceError(fmt::format("compiling {} failed with error {}: {:.1500}", program.name, result,
                                log.empty() ? "there is no log, as when TMPDIR cannot be written" : log));
}

std::optional<std::string> prebuilt_image(const Program& program, bool plantable, const std::string& ending) {
  const std::string name = fmt::format("{}{}.{}", program.name, plantable ? ".plantable" : "", ending);
  const auto file = std::ranges::find(program.prebuilt, name, &EmbeddedFile::name);
  return file == program.prebuilt.end() ? std::nullopt : std::optional<std::string>(file->text);
}

CodeOrigin load_code(const std::vector<std::string>& compilers,
                     const std::function<Code(const std::string&)>& compile,
                     const std::function<Code()>& embedded,
                     const std::function<void(const std::string&)>& load) {
  std::vector<std::string> rejected;
  const auto use = [&](const Code& code) {
    load(code.image);
    return CodeOrigin{code.compiler, digest(code.image), rejected};
  };
  for (const std::string& library : compilers) {
    try {
      return use(compile(library));
    } catch (const DeviceError& error) {
      rejected.push_back(library + ": " + error.what());
    }
  }
  try {
    return use(embedded());
  } catch (const DeviceError& error) {
    rejected.emplace_back(error.what());
    throw Unsupported("no code for the GPU: " + join(rejected, "; "));
  }
}

}  // namespace fmoe::gpu
