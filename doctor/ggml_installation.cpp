#include "doctor/ggml_installation.hpp"

#include <deque>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "probes/binary/elf.hpp"
#include "probes/facts/loading.hpp"

namespace fmoe {
namespace {

constexpr std::array kGgmlPrograms = {"llama-server", "llama-cli", "ollama"};

// The loader's own walk, but only through llama.cpp's libraries. Throws Unreadable.
std::vector<std::string> ggml_libraries_needed_by(const fs::path& first) {
  struct Asker {
    fs::path path;
    std::vector<LoaderFolder> inherited;  // A DT_RPATH serves the libraries below it too.
  };
  const Tree here("/");
  const Installation installation{here, process_variables(), here};
  std::vector<std::string> libraries;
  std::set<std::string> seen;
  for (std::deque<Asker> askers = {{first}}; !askers.empty(); askers.pop_front()) {
    const Asker& asker = askers.front();
    const ElfFile elf = read_elf(FileBytes(asker.path));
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
  std::ranges::stable_sort(libraries, {}, [](const fs::path& library) {
    const std::string name = library.filename();
    return name.starts_with("libggml-base.") ? 0 : (name.starts_with("libggml.") ? 2 : 1);
  });
}

// ollama keeps each in a folder of its own. It prefers a vendor's library to Vulkan's, and the newer of two.
std::vector<std::string> ollamas_gpu_plugins(const fs::path& folder) {
  const std::string wanted = variable("OLLAMA_LLM_LIBRARY").value_or("");
  // Vulkan was off by default until ollama came to run its models in a llama-server.
  const std::string usual = list_directory(folder, "llama-server").empty() ? "0" : "1";
  const bool takes_vulkan =
      !matches_any({"0", "f", "false"}, lower(variable("OLLAMA_VULKAN").value_or(usual)));
  const std::string jetpack = "cuda_jetpack" + variable("JETSON_JETPACK").value_or("none").substr(0, 1);
  std::vector<std::string> plugins;
  for (const std::string family : {"cuda", "hip", "vulkan"}) {
    std::vector<fs::path> folders = list_directory(folder);
    std::ranges::sort(folders, std::greater());
    for (const fs::path& one : folders) {
      const std::string name = one.filename();
      const bool is_passed_over = (!wanted.empty() && name != wanted) ||
                                  (family == "vulkan" && !takes_vulkan) ||
                                  (name.starts_with("cuda_jetpack") && name != jetpack);
      if (is_passed_over) continue;
      for (const fs::path& plugin : list_directory(one, "libggml-" + family + ".so"))
        plugins.push_back(plugin);
    }
  }
  return plugins;
}

void add_libraries_in(const std::vector<fs::path>& folders, GgmlInstallation& found) {
  for (const fs::path& folder : folders) {
    for (const char* pattern : {"libggml.so*", "libggml-base.so*"}) {
      const std::vector<fs::path> files = list_directory(folder, pattern);
      if (files.empty()) continue;
      found.libraries = ggml_libraries_needed_by(files.front());
      found.libraries.push_back(files.front());
      found.plugin_folder = folder;
      if (folder.filename() == "ollama") found.gpu_plugins = ollamas_gpu_plugins(folder);
      return;
    }
  }
  throw Unreadable("no libggml-base.so goes with it");
}

void add_libraries(GgmlInstallation& found) {
  const fs::path real = fs::canonical(found.path);
  const fs::path beside = real.parent_path();
  if (fs::is_directory(real))
    return add_libraries_in({real, real / "lib", real / "lib64", real / "lib/ollama"}, found);
  if (fs::path(found.path).filename() == "ollama")
    return add_libraries_in({beside.parent_path() / "lib/ollama", beside / "build/lib/ollama"}, found);
  found.libraries = ggml_libraries_needed_by(real);
  found.plugin_folder = beside;
  found.takes_options = true;
  // Libraries that merely lie beside such a program are not what it runs.
  if (found.libraries.empty())
    throw Unreadable("it loads no libggml, as when llama.cpp is built with BUILD_SHARED_LIBS off");
}

fs::path named_by_engine_path(const std::string& given) {
  std::error_code ignored;
  if (!fs::exists(given, ignored)) throw UsageError("--engine-path " + given + ": no such file or folder");
  fs::path path = fs::absolute(given).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (path.filename().native().starts_with("libggml")) return path.parent_path();
  for (const char* name : kGgmlPrograms) {
    for (const fs::path& folder : {path, path / "bin"}) {
      if (const auto program = find_program(folder / name)) return *program;
    }
  }
  return path;
}

std::optional<fs::path> chosen_ggml_engine(const std::string& given, const std::string& program,
                                           bool prefers_ollama) {
  if (!program.empty()) {
    std::optional<fs::path> own = find_program(program);
    if (!own) throw UsageError("the command's " + program + " is no program here");
    std::error_code ignored;
    if (!given.empty() && !fs::equivalent(named_by_engine_path(given), *own, ignored))
      throw UsageError(fmt::format("--engine-path is {}, but the command starts {}", given, own->string()));
    return own;
  }
  if (!given.empty()) return named_by_engine_path(given);
  if (auto ollama = prefers_ollama ? find_program("ollama") : std::nullopt) return ollama;
  for (const char* name : kGgmlPrograms) {
    if (auto found = find_program(name)) return found;
  }
  return std::nullopt;
}

}  // namespace

GgmlInstallation find_ggml_installation(const std::string& given, const std::string& program,
                                        bool prefers_ollama) {
  const std::optional<fs::path> path = chosen_ggml_engine(given, program, prefers_ollama);
  if (!path) return {.obstacle = "no llama-server, llama-cli or ollama is on PATH; give --engine-path"};
  GgmlInstallation found{.path = *path};
  try {
    add_libraries(found);
    sort_for_loading(found.libraries);
  } catch (const std::runtime_error& error) {
    found.obstacle = fmt::format("the ggml of {} cannot be loaded: {}", found.path, error.what());
  }
  return found;
}

}  // namespace fmoe
