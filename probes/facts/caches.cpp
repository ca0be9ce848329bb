#include "probes/facts/caches.hpp"

#include <unistd.h>

#include <chrono>

#include "core/error.hpp"
#include "core/text.hpp"
#include "probes/binary/elf.hpp"
#include "probes/facts/code_fit.hpp"
#include "probes/facts/extension_code.hpp"
#include "probes/facts/facts.hpp"
#include "probes/host/libraries.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

struct Cache {
  std::string builder;
  std::string variable;  // The one that moves it.
  Place folder;
  bool is_written = true;      // By every engine that has this builder.
  int depth = 0;               // How many folders down its products lie. 0 when they are not looked at.
  const char* lock = nullptr;  // A glob over the files whose mere presence makes a build wait.
  // A glob over the products that are loaded by name, whichever GPU they were built for.
  const char* loaded_blindly = nullptr;
  bool is_in_package = false;
};

// The variable's folder, or else `usual` under the variable `base`, or under HOME.
Place cache_folder(const Installation& installation, const char* variable, const char* base,
                   const char* usual) {
  const auto value = [&](const char* name) { return installation.variable(name).value_or(""); };
  if (!value(variable).empty()) return {&installation.tree, value(variable)};
  return {&installation.tree, fs::path(value(base).empty() ? value("HOME") : value(base)) / usual};
}

// In 0.6, its kernels for data-centre Blackwell put their headers into the package of cubins. Later ones use
// gen_root.
std::optional<Cache> flashinfer_cubins(const Installation& installation, const fs::path& flashinfer,
                                       const Json& targets) {
  const std::optional<fs::path> package = find_module(installation, "flashinfer_cubin");
  const bool is_used = std::ranges::any_of(
      targets, [](const Json& target) { return glob_match("sm_10?", text_at(target, "/name")); });
  if (!package || !is_used || !installation.variable("FLASHINFER_CUBIN_DIR").value_or("").empty() ||
      mentions(installation.package_tree, flashinfer / "jit/fused_moe.py", "gen_root"))
    return std::nullopt;
  return Cache{"FlashInfer", "FLASHINFER_CUBIN_DIR", {&installation.package_tree, *package / "cubins"}};
}

std::vector<Cache> caches_in_use(const Installation& installation, const Json& facts) {
  const auto has = [&](const char* module) { return find_module(installation, module).has_value(); };
  const auto folder = [&](const char* variable, const char* base, const char* usual) {
    return cache_folder(installation, variable, base, usual);
  };
  std::vector<Cache> caches;
  if (has("triton"))
    caches.push_back(
        {"Triton", "TRITON_CACHE_DIR", folder("TRITON_CACHE_DIR", "TRITON_HOME", ".triton/cache"), true, 1});
  if (const auto flashinfer = find_module(installation, "flashinfer")) {
    caches.push_back({"FlashInfer", "FLASHINFER_WORKSPACE_BASE",
                      folder("", "FLASHINFER_WORKSPACE_BASE", ".cache/flashinfer"), true, 4});
    if (const auto cubins = flashinfer_cubins(installation, *flashinfer, facts["targets"]))
      caches.push_back(*cubins);
  }
  if (has("tvm_ffi"))
    caches.push_back({"tvm-ffi", "TVM_FFI_CACHE_DIR", folder("TVM_FFI_CACHE_DIR", "", ".cache/tvm-ffi"),
                      has("freetoken"), 1});
  // Engines move this one, so only a folder that the user chose is known to be written.
  if (has("deep_gemm")) {
    caches.push_back({"DeepGEMM", "DG_JIT_CACHE_DIR", folder("DG_JIT_CACHE_DIR", "", ".deep_gemm"),
                      installation.variable("DG_JIT_CACHE_DIR").has_value(), 2});
  }
  if (const auto torch = find_module(installation, "torch", "version.py")) {
    const bool is_moved = !installation.variable("XDG_CACHE_HOME").value_or("").empty();
    // Later releases hold a lock that the kernel drops with its process.
    const bool waits = !mentions(installation.package_tree, *torch / "utils/cpp_extension.py", "FileLock(");
    caches.push_back({"torch", "TORCH_EXTENSIONS_DIR",
                      folder("TORCH_EXTENSIONS_DIR", "XDG_CACHE_HOME",
                             is_moved ? "torch_extensions" : ".cache/torch_extensions"),
                      false, 2, waits ? "lock" : nullptr});
  }
  if (const auto aiter = find_module(installation, "aiter")) {
    // Later releases read a module's targets, and build it again.
    const bool checks_targets = std::ranges::any_of(
        installation.package_tree.list(*aiter / "jit", "*.py"), [&](const fs::path& source) {
          return mentions(installation.package_tree, source, "_offload_archs(");
        });
    const char* modules = checks_targets ? nullptr : "module_*.so";
    const bool is_moved = !installation.variable("AITER_JIT_DIR").value_or("").empty();
    caches.push_back(
        {"AITER", "AITER_JIT_DIR", folder("AITER_JIT_DIR", "", ".aiter"), false, 2, "lock_*", modules});
    caches.push_back({"AITER",
                      "AITER_JIT_DIR",
                      {&installation.package_tree, *aiter / "jit"},
                      false,
                      2,
                      "lock_*",
                      is_moved ? nullptr : modules,
                      true});
  }
  // Without HOME, each asks the system for the account's.
  std::erase_if(caches, [](const Cache& cache) { return !cache.folder.path.is_absolute(); });
  return caches;
}

// A builder makes the folders that are missing, so the nearest that is there decides.
std::optional<std::string> why_unwritable(const Tree& tree, fs::path folder) {
  while (!tree.exists(folder)) folder = folder.parent_path();
  const fs::path real = tree.outside(tree.resolve(folder).value_or(folder));
  std::error_code error;
  if (!fs::is_directory(real, error)) return folder.string() + " is not a folder";
  // How a copy of a host is mounted says nothing of that host.
  if (access(real.c_str(), W_OK | X_OK) == 0 || (errno == EROFS && !tree.is_this_host())) return std::nullopt;
  return std::strerror(errno);
}

// A younger file may belong to a build that is running.
bool is_older_than(const fs::path& file, std::chrono::minutes age) {
  std::error_code error;
  return fs::last_write_time(file, error) < fs::file_time_type::clock::now() - age && !error;
}

bool is_cut_short(const fs::path& file) {
  std::error_code error;
  if (!fs::is_regular_file(file, error) || access(file.c_str(), R_OK) != 0) return false;
  try {
    const FileBytes bytes(file);
    if (file.extension() == ".so") read_elf(bytes);
    if (file.filename().string().starts_with("__grp__")) parse_json(read_file(file), "an index");
    // After a crash, a file system may give the file its size and none of its bytes.
    return bytes.at(0, 1).find_first_not_of('\0') == std::string::npos;
  } catch (const std::runtime_error&) {
    return true;
  }
}

// Triton never opens an entry of another release, and 3.8 builds again when an index is damaged.
bool triton_passes_over(const Installation& installation, const fs::path& file, const Json& facts) {
  const std::string name = file.filename();
  const std::string folder = text_at(facts, "/triton/folder");
  if (name.starts_with("__grp__") &&
      mentions(installation.package_tree, folder + "/runtime/cache.py", "corrupted cache"))
    return true;
  const std::string kernel =
      fs::path(name.substr(name.starts_with("__grp__") ? std::strlen("__grp__") : 0)).stem();
  try {
    const std::string built_by =
        text_at(read_json(file.parent_path() / (kernel + ".json")), "/triton_version");
    return !built_by.empty() && built_by != text_at(facts, "/triton/version");
  } catch (const UsageError&) {
    return false;
  }
}

// A cache's fact `foreign`, but for the file's name. Null when the library serves every GPU of its vendor.
Json foreign_code(const fs::path& file, const Json& targets) {
  const std::optional<GpuLibrary> library = read_gpu_library(Tree("/"), file);
  if (!library || library->code.units.empty()) return nullptr;
  for (const Json& target : targets) {
    const std::string gpu = target["name"];
    const auto serves = [&](const auto& unit) {
      return fit_of(unit, gpu).native || fit_of(unit, gpu).ptx_isa;
    };
    if (gpu.starts_with("sm_") == (library->vendor() == "nvidia") &&
        std::ranges::none_of(library->code.units, serves))
      return {{"built_for", describe_targets({*library})}, {"gpu", gpu}};
  }
  return nullptr;
}

// A wheel's own modules have no build folder beside them. The rules on extensions judge those.
bool was_built_here(const Cache& cache, const fs::path& file) {
  std::error_code error;
  return !cache.is_in_package || fs::exists(file.parent_path() / "build" / file.stem(), error);
}

// Walked outside the tree, so that a snapshot does not name the user's kernels.
void add_bad_files(const Installation& installation, const Cache& cache, const Json& facts, Json& found) {
  using namespace std::chrono_literals;
  constexpr int kMostEntries = 10'000;
  const Tree& tree = *cache.folder.tree;
  const std::optional<fs::path> resolved = tree.resolve(cache.folder.path);
  if (!resolved || cache.depth == 0) return;
  const fs::path top = tree.outside(*resolved);
  std::error_code error;
  int entries = 0;
  for (fs::recursive_directory_iterator it(top, fs::directory_options::skip_permission_denied, error), end;
       !error && it != end && ++entries < kMostEntries; it.increment(error)) {
    if (it.depth() >= cache.depth) it.disable_recursion_pending();
    const fs::path& file = it->path();
    const std::string name = file.filename();
    const bool is_triton = cache.builder == "Triton";
    const bool is_product =
        matches_any({"*.so", "*.cubin", "*.hsaco"}, name) || (is_triton && name.ends_with(".json"));
    if (cache.lock != nullptr && glob_match(cache.lock, name) && is_older_than(file, 60min)) {
      found["stale_lock"] = cache.folder.path / file.lexically_relative(top);
    } else if (is_product && !found.contains("damaged") && is_cut_short(file) && is_older_than(file, 1min) &&
               !(is_triton && triton_passes_over(installation, file, facts))) {
      found["damaged"] = cache.folder.path / file.lexically_relative(top);
      // A product at the top of a cache has no folder of its own to remove.
      const fs::path entry = it.depth() == 0 ? file : file.parent_path();
      found["entry"] = shell_quote((cache.folder.path / entry.lexically_relative(top)).string());
    } else if (cache.loaded_blindly != nullptr && glob_match(cache.loaded_blindly, name) &&
               !found.contains("foreign") && was_built_here(cache, file)) {
      if (Json foreign = foreign_code(file, facts["targets"]); !foreign.is_null()) {
        foreign["file"] = cache.folder.path / file.lexically_relative(top);
        found["foreign"] = foreign;
      }
    }
  }
}

}  // namespace

Json cache_facts(const Installation& installation, const Json& facts) {
  Json faulty = Json::array();
  if (facts["system"]["gpu_count"] == 0) return faulty;
  for (const Cache& cache : caches_in_use(installation, facts)) {
    Json found = Json::object();
    if (cache.is_written)
      set_if_known(found, "unwritable", why_unwritable(*cache.folder.tree, cache.folder.path));
    add_bad_files(installation, cache, facts, found);
    if (found.empty()) continue;
    found.update({{"builder", cache.builder}, {"folder", cache.folder.path}, {"variable", cache.variable}});
    faulty.push_back(found);
  }
  return faulty;
}

}  // namespace fmoe
