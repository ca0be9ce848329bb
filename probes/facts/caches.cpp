#include "probes/facts/caches.hpp"

#include <elf.h>
#include <unistd.h>

#include <chrono>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "probes/binary/elf.hpp"
#include "probes/facts/cache_places.hpp"
#include "probes/facts/code_fit.hpp"
#include "probes/facts/extension_code.hpp"
#include "probes/facts/facts.hpp"

namespace fmoe {
namespace {

struct UnwritablePath {
  fs::path path;
  std::string reason;
};

// A builder makes what is missing, so the nearest folder that is there decides.
std::optional<UnwritablePath> obstacle_at(const Tree& tree, fs::path path, bool is_folder) {
  for (; !tree.exists(path); is_folder = true) path = path.parent_path();
  const fs::path real = tree.outside(tree.resolve(path).value_or(path));
  std::error_code error;
  if (is_folder && !fs::is_directory(real, error))
    return UnwritablePath{path, path.string() + " is not a folder"};
  // How a copy of a host is mounted says nothing of that host.
  if (access(real.c_str(), is_folder ? W_OK | X_OK : W_OK) == 0 || (errno == EROFS && !tree.is_this_host()))
    return std::nullopt;
  const std::string reason = std::strerror(errno);
  return UnwritablePath{path, path.string() + ": " + reason};
}

// Without the local part, which a folder's name and a distribution's may not share.
std::string public_release(const std::string& version) { return version.substr(0, version.find('+')); }

// Empty when the cache has no folder for each release, or the release is unknown.
std::string installed_release(const Cache& cache, const Json& facts) {
  return text_at(facts["packages"].value(cache.release_of, Json::object()), "/version");
}

// A part that matches nothing stands for what the builder would make there.
std::vector<fs::path> paths_matching(const Tree& tree, const fs::path& top, const std::string& glob,
                                     const std::string& release, const std::string& gpu) {
  std::vector<fs::path> paths = {top};
  for (const std::string& part : split(glob, '/')) {
    const std::string pattern =
        fmt::format(fmt::runtime(part), fmt::arg("release", release), fmt::arg("gpu", gpu));
    std::vector<fs::path> inner;
    for (const fs::path& path : paths) {
      const std::vector<fs::path> found =
          contains(pattern, '*') ? tree.list(path, pattern) : std::vector<fs::path>{};
      inner.insert(inner.end(), found.begin(), found.end());
      if (found.empty()) inner.push_back(path / pattern);
    }
    paths = inner;
  }
  return paths;
}

std::optional<UnwritablePath> obstacle_to_writing(const Cache& cache, const Json& facts) {
  const Tree& tree = *cache.folder.tree;
  const fs::path& top = cache.folder.path;
  if (cache.written == Written::rarely || (cache.written == Written::until_filled && !tree.list(top).empty()))
    return std::nullopt;
  const std::string release = installed_release(cache, facts);
  if (cache.written_inside.empty() || facts["targets"].empty() ||
      (!cache.release_of.empty() && release.empty()))
    return obstacle_at(tree, top, true);
  for (const Json& target : facts["targets"]) {
    const std::string name = target["name"];
    for (const std::string& glob : cache.written_inside) {
      for (const fs::path& path : paths_matching(tree, top, glob, release, name.substr(name.find('_') + 1))) {
        if (auto obstacle = obstacle_at(tree, path, glob.empty() || glob.ends_with('/'))) return obstacle;
      }
    }
  }
  return std::nullopt;
}

bool is_of_other_release(const std::string& folder, const std::string& release) {
  // A checkout that was never built calls itself 0.0.0.
  return !release.empty() && glob_match("[0-9]*.[0-9]*", folder) && !folder.starts_with("0.0.0") &&
         public_release(folder) != public_release(release);
}

// A younger file may belong to a build that is running.
bool is_older_than(const fs::path& file, std::chrono::minutes age) {
  std::error_code error;
  return fs::last_write_time(file, error) < fs::file_time_type::clock::now() - age && !error;
}

// GPU code ends with its tables of sections and segments. A crash cuts a file at a block, so one that is not
// empty has its whole header.
bool lacks_its_tables(const FileBytes& bytes, uint64_t size) {
  const std::string start = bytes.at(0, sizeof(Elf64_Ehdr));
  if (start.size() < sizeof(Elf64_Ehdr) || !start.starts_with(ELFMAG) || start[EI_CLASS] != ELFCLASS64)
    return false;
  const auto header = word_at<Elf64_Ehdr>(start, 0);
  return header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize > size ||
         header.e_phoff + uint64_t{header.e_phnum} * header.e_phentsize > size;
}

// Counting braces is enough to tell, and a large cache has thousands of these files.
bool is_unclosed_json(const std::string& text) {
  int depth = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\')
      ++i;
    else if (text[i] == '"')
      is_in_string = !is_in_string;
    else if (!is_in_string)
      depth += static_cast<int>(text[i] == '{') - static_cast<int>(text[i] == '}');
  }
  return depth != 0;
}

bool is_cut_short(const fs::path& file) {
  std::error_code error;
  if (!fs::is_regular_file(file, error) || access(file.c_str(), R_OK) != 0) return false;
  try {
    const FileBytes bytes(file);
    if (file.extension() == ".so") read_elf(bytes);
    if (file.filename().string().starts_with("__grp__")) parse_json(read_file(file), "an index");
    if (file.extension() == ".json" ? is_unclosed_json(read_file(file))
                                    : lacks_its_tables(bytes, fs::file_size(file)))
      return true;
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
  const std::string release = installed_release(cache, facts);
  for (fs::recursive_directory_iterator it(top, fs::directory_options::skip_permission_denied, error), end;
       !error && it != end && ++entries < kMostEntries; it.increment(error)) {
    const fs::path& file = it->path();
    const std::string name = file.filename();
    if (it.depth() >= cache.depth || (it.depth() == 0 && is_of_other_release(name, release)))
      it.disable_recursion_pending();
    const bool is_triton = cache.builder == "Triton";
    const bool is_product =
        matches_any({"*.so", "*.cubin", "*.hsaco"}, name) || (is_triton && name.ends_with(".json"));
    if (glob_match(cache.lock, name) && is_older_than(file, 60min)) {
      found["stale_lock"] = cache.folder.path / file.lexically_relative(top);
    } else if (is_product && !found.contains("damaged") && is_cut_short(file) && is_older_than(file, 1min) &&
               !(is_triton && triton_passes_over(installation, file, facts))) {
      found["damaged"] = cache.folder.path / file.lexically_relative(top);
      // A product at the top of a cache has no folder of its own to remove.
      const fs::path entry = it.depth() == 0 ? file : file.parent_path();
      found["entry"] = shell_quote((cache.folder.path / entry.lexically_relative(top)).string());
    } else if (glob_match(cache.loaded_blindly, name) && !found.contains("foreign") &&
               was_built_here(cache, file)) {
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
  // One folder can stop several builders, and one variable then moves them all.
  std::set<std::pair<std::string, fs::path>> reported;
  for (const Cache& cache : caches_in_use(installation, facts["targets"])) {
    Json found = Json::object();
    if (const auto obstacle = obstacle_to_writing(cache, facts);
        obstacle && reported.emplace(cache.variable, obstacle->path).second)
      found["unwritable"] = obstacle->reason;
    add_bad_files(installation, cache, facts, found);
    if (found.empty()) continue;
    found.update({{"builder", cache.builder}, {"folder", cache.folder.path}, {"variable", cache.variable}});
    faulty.push_back(found);
  }
  return faulty;
}

}  // namespace fmoe
