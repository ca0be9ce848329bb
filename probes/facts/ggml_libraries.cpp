#include "probes/facts/ggml_libraries.hpp"

#include <deque>

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"
#include "probes/binary/elf.hpp"
#include "probes/facts/loading.hpp"

namespace fmoe {
namespace {

bool is_a_folder(const Tree& tree, const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(tree.outside(tree.resolve(path).value_or(path)), ignored);
}

// The loader's own walk, but only through llama.cpp's libraries. Throws Unreadable.
std::vector<std::string> ggml_libraries_needed_by(const Installation& installation, const fs::path& first) {
  struct Asker {
    fs::path path;
    std::vector<LoaderFolder> inherited;  // A DT_RPATH serves the libraries below it too.
  };
  const Tree& tree = installation.tree;
  std::vector<std::string> libraries;
  std::set<std::string> seen;
  for (std::deque<Asker> askers = {{first}}; !askers.empty(); askers.pop_front()) {
    const Asker& asker = askers.front();
    const ElfFile elf = read_elf(FileBytes(tree.outside(tree.resolve(asker.path).value_or(asker.path))));
    const bool has_runpath = !elf.run_path.empty() && !elf.run_path_comes_first;
    std::vector<LoaderFolder> folders = run_path_of(asker.path, elf.run_path);
    if (!has_runpath) folders.insert(folders.end(), asker.inherited.begin(), asker.inherited.end());
    for (const std::string& soname : elf.needed) {
      if (!matches_any({"libggml*", "libllama*"}, soname) || !seen.insert(soname).second) continue;
      const std::optional<LoadedLibrary> found = resolve_library(installation, soname, folders, !has_runpath);
      if (!found) throw Unreadable(fmt::format("the loader finds no {} for {}", soname, asker.path.string()));
      if (soname.starts_with("libggml")) libraries.push_back(found->path);
      askers.push_back({found->path, has_runpath ? asker.inherited : folders});
    }
  }
  return libraries;
}

// Each after those that it needs: the base, the back ends, and the registry of back ends.
void sort_for_loading(std::vector<std::string>& libraries) {
  sort_rising(libraries, [](const fs::path& library) {
    const std::string name = library.filename();
    return name.starts_with("libggml-base.") ? 0 : (name.starts_with("libggml.") ? 2 : 1);
  });
}

// ollama keeps each in a folder of its own. It prefers a vendor's library to Vulkan's, and the newer of two.
std::vector<std::string> ollamas_gpu_plugins(const Installation& installation, const fs::path& folder) {
  const Tree& tree = installation.tree;
  const auto setting = [&](const char* name, const std::string& usual) {
    const std::string value = installation.variable(name).value_or("");
    return value.empty() ? usual : value;
  };
  // Vulkan was off by default until ollama came to run its models in a llama-server.
  const std::string vulkan = setting("OLLAMA_VULKAN", tree.exists(folder / "llama-server") ? "1" : "0");
  const std::string jetpack = "cuda_jetpack" + setting("JETSON_JETPACK", "-").substr(0, 1);
  std::vector<fs::path> folders = tree.list(folder, setting("OLLAMA_LLM_LIBRARY", "*"));
  std::erase_if(folders, [&](const fs::path& one) {
    const std::string name = one.filename();
    return (name.starts_with("cuda_jetpack") && name != jetpack) || !is_a_folder(tree, one) ||
           (name == "vulkan" && matches_any({"0", "f", "false"}, lower(vulkan)));
  });
  std::ranges::sort(folders, std::greater());
  std::vector<std::string> plugins;
  for (const char* name : {"libggml-cuda.so", "libggml-hip.so", "libggml-vulkan.so"}) {
    for (const fs::path& one : folders) {
      if (tree.exists(one / name)) plugins.push_back(one / name);
    }
  }
  return plugins;
}

void add_libraries_in(const Installation& installation, const std::vector<fs::path>& folders,
                      GgmlInstallation& found) {
  for (const fs::path& folder : folders) {
    if (folder.filename() == "ollama" && found.gpu_plugins.empty())
      found.gpu_plugins = ollamas_gpu_plugins(installation, folder);
    for (const char* pattern : {"libggml.so*", "libggml-base.so*"}) {
      const std::vector<fs::path> files = installation.tree.list(folder, pattern);
      if (files.empty()) continue;
      found.libraries = ggml_libraries_needed_by(installation, files.front());
      found.libraries.push_back(files.front());
      found.plugin_folder = folder;
      return;
    }
  }
  throw Unreadable("no libggml-base.so goes with it");
}

void add_libraries(const Installation& installation, GgmlInstallation& found) {
  const Tree& tree = installation.tree;
  const fs::path real = tree.resolve(found.path).value_or(found.path);
  const fs::path beside = real.parent_path();
  if (is_a_folder(tree, real)) {
    std::vector<fs::path> folders = {real, real / "lib", real / "lib64", real / "lib/ollama"};
    // conda-forge's llama-cpp-python takes its libraries from the environment's.
    if (glob_match("*/lib/python*/site-packages/llama_cpp", real.native()))
      folders.push_back(beside.parent_path().parent_path());
    return add_libraries_in(installation, folders, found);
  }
  if (found.is_ollama()) {
    return add_libraries_in(installation, {beside.parent_path() / "lib/ollama", beside / "build/lib/ollama"},
                            found);
  }
  found.libraries = ggml_libraries_needed_by(installation, real);
  found.plugin_folder = beside;
  found.takes_options = true;
  // Libraries that merely lie beside such a program are not what it runs.
  if (found.libraries.empty())
    throw Unreadable("it loads no libggml, as when llama.cpp is built with BUILD_SHARED_LIBS off");
}

}  // namespace

fs::path ggml_engine_at(const Tree& tree, fs::path path) {
  if (!path.has_filename()) path = path.parent_path();
  if (path.filename().native().starts_with("libggml")) return path.parent_path();
  // The llama-server among ollama's libraries finds no GPU unless ollama starts it.
  if (glob_match("*/lib/ollama", path.native())) return path;
  for (const char* name : kGgmlPrograms) {
    for (const fs::path& program : {path / name, path / "bin" / name}) {
      if (tree.exists(program) && !is_a_folder(tree, program)) return program;
    }
  }
  return path;
}

GgmlInstallation read_ggml_installation(const Installation& installation, const fs::path& path) {
  GgmlInstallation found{.path = path};
  try {
    add_libraries(installation, found);
    sort_for_loading(found.libraries);
  } catch (const std::runtime_error& error) {
    found.obstacle = fmt::format("the ggml of {} cannot be loaded: {}", found.path, error.what());
  }
  return found;
}

std::vector<fs::path> ggml_libraries_for(const Tree& tree, const GgmlInstallation& ggml,
                                         const std::string& family) {
  const auto is_that_one = [&](const std::string& path) {
    return glob_match("*/libggml-" + family + ".so*", path);
  };
  std::vector<fs::path> found;
  std::ranges::copy_if(ggml.libraries, std::back_inserter(found), is_that_one);
  if (found.empty() && !ggml.plugin_folder.empty())
    found = tree.list(ggml.plugin_folder, "libggml-" + family + ".so");
  std::ranges::copy_if(ggml.gpu_plugins, std::back_inserter(found), is_that_one);
  return found;
}

}  // namespace fmoe
