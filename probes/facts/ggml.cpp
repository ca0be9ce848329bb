// Each llama.cpp and ollama: its back ends, and whether they serve this host's GPUs.

#include <fmt/format.h>

#include "core/text.hpp"
#include "probes/facts/extension_code.hpp"
#include "probes/facts/facts.hpp"
#include "probes/facts/ggml_libraries.hpp"
#include "probes/facts/loading.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

struct GpuMaker {
  const char* name;
  const char* vendor;
  const char* family;
  const char* count;  // The fact that says how many such GPUs the host has.
  std::vector<std::string_view> vulkan_drivers;
};

const std::vector<GpuMaker>& gpu_makers() {
  // dzn is Mesa's driver under WSL, for any maker's.
  static const std::vector<GpuMaker> makers = {
      {"NVIDIA", "nvidia", "cuda", "/nvidia/gpu_count", {"*nvidia*", "*nouveau*", "*dzn*"}},
      {"AMD", "amd", "hip", "/amd/compute_count", {"*radeon*", "*amd*", "*dzn*"}}};
  return makers;
}

bool has_vulkan_driver(const Installation& installation, const GpuMaker& maker) {
  for (const char* name : {"VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES", "VK_ICD_FILENAMES"}) {
    if (!installation.variable(name).value_or("").empty()) return true;
  }
  const std::string folders = "/etc:/etc/xdg:/usr/share:/usr/local/share:/run/opengl-driver/share:" +
                              installation.variable("XDG_DATA_DIRS").value_or("");
  return std::ranges::any_of(split(folders, ':'), [&](const fs::path& folder) {
    return std::ranges::any_of(maker.vulkan_drivers, [&](std::string_view pattern) {
      return !installation.tree.list(folder / "vulkan/icd.d", pattern).empty();
    });
  });
}

class GgmlReader {
 public:
  GgmlReader(const Installation& installation, const Json& host, const fs::path& path)
      : m_installation(installation), m_host(host), m_ggml(read_ggml_installation(installation, path)) {}

  Json read() {
    const bool is_ollama = m_ggml.is_ollama();
    const bool is_package = fs::path(m_ggml.path).filename() == "llama_cpp";
    m_facts = {{"path", m_ggml.path},
               {"name", is_ollama ? "ollama" : (is_package ? "llama-cpp-python" : "llama.cpp")}};
    if (!m_ggml.obstacle.empty()) m_facts["unread"] = m_ggml.obstacle;
    if (!m_ggml.obstacle.empty() && m_ggml.gpu_plugins.empty()) return m_facts;
    std::vector<std::string> families;
    for (const char* family : {"cuda", "hip", "vulkan", "sycl", "opencl"}) {
      if (!libraries_for(family).empty()) families.emplace_back(family);
    }
    families.emplace_back("cpu");
    m_facts["backends"] = join(families, " ");
    for (const GpuMaker& maker : gpu_makers()) add_facts_for(maker, is_ollama);
    return m_facts;
  }

 private:
  std::vector<fs::path> libraries_for(const std::string& family) const {
    return ggml_libraries_for(m_installation.tree, m_ggml, family);
  }

  // The driver's own library has rules of its own.
  std::optional<std::string> lacking_library(const GpuLibrary& library) const {
    std::vector<LoaderFolder> folders = run_path_of(library.path, library.run_path);
    if (contains(m_ggml.gpu_plugins, library.path.string()))
      folders.insert(folders.end(),
                     {{library.path.parent_path()}, {library.path.parent_path().parent_path()}});
    // The loader keeps what the program or Python loaded before, from places of their own.
    if (contains(m_ggml.libraries, library.path.string())) return std::nullopt;
    for (const std::string& soname : library.needed) {
      if (soname != "libcuda.so.1" && !resolve_library(m_installation, soname, folders)) return soname;
    }
    return std::nullopt;
  }

  // What is wrong with the library for this host's GPUs, in the terms of `extensions`.
  Json code_facts(const GpuLibrary& library, const GpuMaker& maker) const {
    Json code = {{"package", "ggml"}, {"vendor", maker.vendor}};
    add_code_facts(m_installation.tree, {library}, true, m_host, code);
    return code;
  }

  // ollama has a library for each CUDA major, and takes one that works.
  void add_facts_for(const GpuMaker& maker, bool is_ollama) {
    std::string problem = fmt::format("it has no back end for {}'s GPUs", maker.name);
    Json best;
    for (const fs::path& path : libraries_for(maker.family)) {
      const std::optional<GpuLibrary> library = read_gpu_library(m_installation.tree, path);
      if (!library) return;
      if (const auto soname = lacking_library(*library)) {
        problem = fmt::format("{} needs {}, which the loader does not find", path.string(), *soname);
        continue;
      }
      best = code_facts(*library, maker);
      if (!best.contains("no_code_for") && !best.contains("uncompilable")) break;
    }
    const bool has_vulkan = !libraries_for("vulkan").empty();
    const bool runs_on_vulkan = has_vulkan && has_vulkan_driver(m_installation, maker);
    // ollama passes over a library that has no code for the GPU.
    if (is_ollama && runs_on_vulkan && best.contains("no_code_for")) return;
    for (const char* name : {"library", "targets", "no_code_for", "miscompiled_iq"}) {
      if (best.contains(name)) m_facts[name] = best[name];
    }
    if (best.contains("uncompilable")) {
      for (const char* name : {"gpu", "isa", "driver"})
        m_facts["uncompilable"][name] = best["uncompilable"][name];
    }
    const bool has_such_a_gpu = m_host.value(Json::json_pointer(maker.count), 0) > 0;
    const bool has_another_way =
        runs_on_vulkan || !libraries_for("sycl").empty() || !libraries_for("opencl").empty();
    if (!best.is_null()) m_uses_a_gpu = m_uses_a_gpu || has_such_a_gpu;
    m_uses_a_gpu = m_uses_a_gpu || (has_such_a_gpu && has_another_way);
    if (has_vulkan && libraries_for(maker.family).empty())
      problem =
          fmt::format("its only back end for {}'s GPUs is Vulkan, and no Vulkan driver for them is installed",
                      maker.name);
    if (has_such_a_gpu) m_facts["falls_back"] = problem;
    if (m_uses_a_gpu) m_facts.erase("falls_back");
  }

  const Installation& m_installation;
  const Json& m_host;
  GgmlInstallation m_ggml;
  Json m_facts;
  bool m_uses_a_gpu = false;
};

std::vector<fs::path> ggml_engines(const Installation& installation, const std::string& named) {
  std::vector<fs::path> paths;
  if (!named.empty()) paths.push_back(ggml_engine_at(installation.tree, named));
  for (const std::string name : kGgmlPrograms) {
    const std::optional<fs::path> program = find_program(installation, name);
    const bool is_the_same_build =
        program && name == "llama-cli" && contains(paths, program->parent_path() / "llama-server");
    if (program && !is_the_same_build) add_once(paths, *program);
  }
  const std::optional<fs::path> package = find_module(installation, "llama_cpp");
  if (package && installation.tree.exists(*package)) add_once(paths, *package);
  return paths;
}

}  // namespace

Json ggml_facts(const Installation& installation, const Json& facts, const std::string& named) {
  return kept_whole(installation, "the ggml installations for " + dump_json(facts["targets"]), [&] {
    Json all = Json::array();
    for (const fs::path& path : ggml_engines(installation, named))
      all.push_back(GgmlReader(installation, facts, path).read());
    return all;
  });
}

}  // namespace fmoe
