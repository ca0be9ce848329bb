#include "selection/stamps.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fmt/format.h>

#include "core/files.hpp"
#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "probes/host/installation.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(Stamps, files, others)

namespace {

using SystemTime = std::chrono::system_clock::time_point;

// A file's stamp is a digest of its size and times, and then one of its content. Only the second decides.
// The first spares reading the file while it has not been touched.
constexpr size_t kTimesLength = 8;
constexpr std::string_view kNoTimes = "........";
constexpr std::string_view kAbsent = "-";
constexpr std::string_view kNotAFile = "+";
constexpr std::string_view kUnsettled = "?";

// A larger library counts by its size, its time and its first bytes, which hold its build id. Reading all of
// an engine's would take seconds.
constexpr off_t kLargestRead = 8 << 20;
constexpr size_t kHeadBytes = 64 << 10;

// Looking at an engine's files is most of what `status` does, and the time goes to the file system.
constexpr size_t kFoldersForThreads = 100;
constexpr size_t kThreads = 4;

constexpr std::string_view kFolder = "folder ";
constexpr std::string_view kLibrary = "LD_LIBRARY_PATH's ";

SystemTime touched_at(const struct stat& status) {
  return SystemTime(std::chrono::seconds(status.st_ctim.tv_sec) +
                    std::chrono::nanoseconds(status.st_ctim.tv_nsec));
}

std::string times_stamp(const struct stat& status) {
  const std::array<int64_t, 5> fields = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                                         status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  const uint64_t hash = derive_seed(0, {reinterpret_cast<const char*>(fields.data()), sizeof fields});
  return fmt::format("{:08x}", static_cast<uint32_t>(hash));
}

std::string content_stamp(const fs::path& path, const struct stat& status) {
  if (status.st_size <= kLargestRead) return digest(try_read_file(path).value_or("")).substr(0, 12);
  std::string head(kHeadBytes, '\0');
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  head.resize(std::max<ssize_t>(read(file.get(), head.data(), head.size()), 0));
  return digest(head + file_stamp(path)).substr(0, 12);
}

std::string stamp_of_file(const fs::path& path, const Settled& settled = {}) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::string(kAbsent);
  if (!S_ISREG(status.st_mode)) return std::string(kNotAFile);
  const auto holds_it = [&](const std::string& folder) { return path.native().starts_with(folder + "/"); };
  if (touched_at(status) > settled.time && std::ranges::any_of(settled.folders, holds_it))
    return std::string(kUnsettled);
  // File times are coarse: a second write so soon after the first could leave them as they are.
  const bool is_fresh = touched_at(status) > std::chrono::system_clock::now() - std::chrono::milliseconds(50);
  return (is_fresh ? std::string(kNoTimes) : times_stamp(status)) + content_stamp(path, status);
}

std::string_view deciding_part(std::string_view stamp) {
  return stamp.size() > kTimesLength ? stamp.substr(kTimesLength) : stamp;
}

bool is_untouched(const Descriptor& folder, const std::string& name, std::string_view stamp) {
  struct stat status {};
  if (fstatat(folder.get(), name.c_str(), &status, 0) != 0) return stamp == kAbsent;
  return S_ISREG(status.st_mode) ? stamp.starts_with(times_stamp(status)) : stamp == kNotAFile;
}

using FileStamps = std::map<std::string, std::string>;  // Of one folder, by name.

template <typename Visit>
void for_each_file(const std::string& packed, Visit visit) {
  // Reused, since `status` comes through here for every file.
  std::string name;
  std::string stamp;
  for (size_t at = 0; at < packed.size();) {
    for (std::string* part : {&name, &stamp}) {
      const size_t end = std::min(packed.find('/', at), packed.size());
      part->assign(packed, at, end - at);
      at = std::min(end + 1, packed.size());
    }
    visit(name, stamp);
  }
}

std::string pack(const FileStamps& files) {
  std::string packed;
  for (const auto& [name, stamp] : files) packed.append(name).append("/").append(stamp).append("/");
  return packed;
}

// "libcublas" for libcublas.so.12.8. Empty for any other kind of file.
std::string library_stem(const std::string& name) {
  const size_t end = name.find(".so");
  return name.starts_with("lib") && end != std::string::npos ? name.substr(0, end) : "";
}

// Stamps whatever is not a file.
class Surroundings {
 public:
  explicit Surroundings(const Variables& variables) : m_variables(variables) {
    for (const std::string& folder : split(value_of("LD_LIBRARY_PATH").value_or(""), ':')) {
      for (const std::string& name : names_in(folder))
        m_libraries[library_stem(name)].push_back(fs::path(folder) / name);
    }
  }

  std::string stamp(const std::string& subject) const {
    std::vector<std::string> parts;
    if (subject.starts_with(kFolder)) {
      const fs::path folder = subject.substr(kFolder.size());
      const bool is_glob = folder.filename().native().starts_with('*');
      parts = names_in(is_glob ? folder.parent_path() : folder);
      std::erase_if(parts, [&](const std::string& name) {
        return name == "__pycache__" || (is_glob && !name.ends_with(folder.extension().native()));
      });
      std::ranges::sort(parts);
    } else if (subject.starts_with(kLibrary)) {
      // A namesake there would be loaded in place of the library that was checked.
      const auto found = m_libraries.find(subject.substr(kLibrary.size()));
      if (found == m_libraries.end()) return std::string(kAbsent);
      for (const fs::path& path : found->second) parts.push_back(path.string() + file_stamp(path));
    } else if (const auto value = value_of(subject.substr(1))) {
      // Even a digest would let someone test guesses at a password.
      if (!may_be_credential(subject.substr(1), *value)) parts = {*value};
    }
    return parts.empty() ? std::string(kAbsent) : digest(join(parts, "/")).substr(0, 8);
  }

 private:
  std::optional<std::string> value_of(const std::string& name) const {
    const auto found = m_variables.find(name);
    return found == m_variables.end() ? std::nullopt : std::optional(found->second);
  }

  const Variables& m_variables;
  std::map<std::string, std::vector<fs::path>> m_libraries;  // By stem, in the loader's order.
};

std::string describe_change(const std::string& subject, std::string_view was, std::string_view is) {
  if (was == kUnsettled) return subject + " changed while the check ran";
  if (was == kAbsent) return subject + " is new";
  return subject + (is == kAbsent ? " is gone" : " changed");
}

StampChanges changes_in(const std::string& folder, const std::string& packed) {
  StampChanges changes;
  const Descriptor opened(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  for_each_file(packed, [&](const std::string& name, const std::string& was) {
    if (is_untouched(opened, name, was)) return;
    const fs::path path = fs::path(folder) / name;
    const std::string is = stamp_of_file(path);
    if (deciding_part(is) == deciding_part(was)) return;
    if (changes.descriptions.empty()) changes.first.files[folder] = pack({{name, is}});
    changes.descriptions.push_back(describe_change(path, was, is));
  });
  return changes;
}

}  // namespace

Stamps take_stamps(const Footprint& footprint, const Variables& variables, const Settled& settled) {
  std::map<std::string, FileStamps> folders;
  Stamps stamps;
  const std::vector<fs::path> paths(footprint.files.begin(), footprint.files.end());
  std::vector<std::string> of_paths(paths.size());
  parallel_for(paths.size(), kThreads, [&](size_t i) { of_paths[i] = stamp_of_file(paths[i], settled); });
  for (size_t i = 0; i < paths.size(); ++i) {
    const fs::path& path = paths[i];
    if (!path.has_filename()) continue;
    folders[path.parent_path()][path.filename()] = of_paths[i];
    if (const std::string stem = library_stem(path.filename()); !stem.empty())
      stamps.others[std::string(kLibrary) + stem];
  }
  for (const auto& [folder, files] : folders) stamps.files[folder] = pack(files);
  for (const std::string& folder : footprint.folders) stamps.others[std::string(kFolder) + folder];
  for (const std::string& name : footprint.variables) stamps.others["$" + name];
  const Surroundings surroundings(variables);
  for (auto& [subject, stamp] : stamps.others) stamp = surroundings.stamp(subject);
  return stamps;
}

void add_stamps(Stamps& stamps, const Stamps& more) {
  stamps.others.insert(more.others.begin(), more.others.end());
  for (const auto& [folder, packed] : more.files) {
    FileStamps files;
    for_each_file(stamps.files[folder],
                  [&](const std::string& name, const std::string& stamp) { files[name] = stamp; });
    for_each_file(packed, [&](const std::string& name, const std::string& stamp) {
      std::string& known = files[name];
      // Newer times for the same content spare `status` a reading.
      if (known.empty() || deciding_part(known) == deciding_part(stamp)) known = stamp;
    });
    stamps.files[folder] = pack(files);
  }
}

StampChanges changes_since(const Stamps& stamps, const Variables& variables) {
  StampChanges changes;
  const Surroundings surroundings(variables);
  for (const auto& [subject, was] : stamps.others) {
    const std::string is = surroundings.stamp(subject);
    if (is == was) continue;
    if (changes.descriptions.empty()) changes.first.others[subject] = is;
    changes.descriptions.push_back(describe_change(subject, was, is));
  }
  std::vector<const decltype(stamps.files)::value_type*> folders;
  folders.reserve(stamps.files.size());
  for (const auto& entry : stamps.files) folders.push_back(&entry);
  std::vector<StampChanges> by_folder(folders.size());
  parallel_for(folders.size(), folders.size() > kFoldersForThreads ? kThreads : 1,
               [&](size_t i) { by_folder[i] = changes_in(folders[i]->first, folders[i]->second); });
  for (StampChanges& more : by_folder) {
    if (changes.descriptions.empty()) changes.first = std::move(more.first);
    std::ranges::move(more.descriptions, std::back_inserter(changes.descriptions));
  }
  return changes;
}

std::string digest_of(const Stamps& stamps) {
  std::string present;
  const auto add = [&](const std::string& name, const std::string& stamp) {
    if (stamp != kAbsent) present.append(name).append(deciding_part(stamp));
  };
  for (const auto& [subject, stamp] : stamps.others) add(subject, stamp);
  for (const auto& [folder, packed] : stamps.files) for_each_file(packed, add);
  return present.empty() ? "" : digest(present);
}

}  // namespace fmoe
