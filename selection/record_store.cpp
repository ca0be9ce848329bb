#include "selection/record_store.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

const char* last_run_file(bool of_a_layer) { return of_a_layer ? "last-layer-run.json" : "last-run.json"; }

// The checksum catches damage that is still valid JSON, which could otherwise drop a failure.
void write_checked(const fs::path& path, const Json& content) {
  const Json file = {
      {"schema_version", kSchemaVersion}, {"checksum", digest(dump_json(content))}, {"content", content}};
  write_file(path, dump_json(file, 1) + "\n");
}

template <typename Content>
Content read_checked(const fs::path& path) {
  const Json file = read_json(path);
  try {
    if (file.at("schema_version") != kSchemaVersion)
      throw UsageError(path.string() + " is from a later release");
    if (file.at("checksum") == digest(dump_json(file.at("content"))))
      return file.at("content").get<Content>();
  } catch (const Json::exception&) {
    // Reported below.
  } catch (const std::invalid_argument&) {
    // Likewise.
  }
  throw UsageError(path.string() + " is damaged");
}

// An earlier record is "<the latest's stem>.<id>.<one of these>".
constexpr const char* kPassed = ".passed";
constexpr const char* kFailed = ".failed";
constexpr const char* kUnsaved = ".unsaved";  // A later result on its stack could not be written.

LoadedRecord read_record(const fs::path& path) {
  try {
    auto record = read_checked<Record>(path);
    for (auto& [uuid, known] : record.devices)
      known.complete = known.complete && path.extension() != kUnsaved;
    return {std::move(record)};
  } catch (const UsageError& problem) {
    return {.problem = problem.what()};
  }
}

fs::path earlier_path(fs::path latest, const Record& record, const char* state) {
  const std::string id = record.id.empty() ? fingerprint_digest(record.fingerprint).substr(0, 12) : record.id;
  return latest.replace_extension(id + state);
}

// The newest first.
std::vector<fs::path> earlier_paths(const fs::path& latest) {
  std::vector<std::pair<fs::file_time_type, fs::path>> dated;
  for (const fs::path& path : list_directory(latest.parent_path(), latest.stem().string() + ".*")) {
    std::error_code ignored;
    if (contains(std::array{kPassed, kFailed, kUnsaved}, path.extension()))
      dated.emplace_back(fs::last_write_time(path, ignored), path);
  }
  std::ranges::sort(dated, std::greater());
  std::vector<fs::path> paths;
  paths.reserve(dated.size());
  for (const auto& [time, path] : dated) paths.push_back(path);
  return paths;
}

struct Earlier {
  fs::path path;
  Record record;
};

std::optional<Earlier> find_earlier(const fs::path& latest, const RecordStore::Wanted& wanted) {
  for (const fs::path& path : earlier_paths(latest)) {
    std::optional<Record> record = read_record(path).record;
    if (record && (!wanted || wanted(*record))) return Earlier{path, std::move(*record)};
  }
  return std::nullopt;
}

void drop_oldest(const fs::path& latest) {
  size_t passed = 0;
  size_t failed = 0;
  for (const fs::path& path : earlier_paths(latest)) {
    std::error_code ignored;
    if (path.extension() == kPassed ? ++passed > RecordStore::kMostPassed
                                    : ++failed > RecordStore::kMostFailed)
      fs::remove(path, ignored);
  }
}

// A rename keeps its failures. Where the folder allows none, an empty file at least vouches for nothing.
void withdraw(const fs::path& path, const fs::path& unsaved) {
  std::error_code error;
  fs::rename(path, unsaved, error);
  if (error) fs::resize_file(path, 0, error);
}

}  // namespace

RecordStore::RecordStore(const fs::path& state_directory, const std::string& host)
    : m_directory(state_directory.empty() ? fs::path() : state_directory / ("host-" + host)) {}

fs::path RecordStore::record_path(const std::string& backend, const std::string& interpreter) const {
  if (interpreter.empty()) return m_directory / (backend + "-no-python.json");
  // The folder tells virtual environments apart; the target makes `python` and `python3` one.
  std::error_code error;
  const fs::path folder = fs::canonical(fs::path(interpreter).parent_path(), error);
  const fs::path program = fs::canonical(interpreter, error);
  return m_directory /
         fmt::format("{}-{:.12}.json", backend, digest(folder.string() + "\n" + program.string()));
}

LoadedRecord RecordStore::load(const std::string& backend, const std::string& interpreter,
                               const Wanted& wanted) const {
  const fs::path path = record_path(backend, interpreter);
  LoadedRecord latest{.problem = fmt::format("there is no record for the {} back end with {}", backend,
                                             interpreter.empty() ? "no Python" : interpreter)};
  if (m_directory.empty()) return latest;
  std::error_code error;
  if (fs::exists(path, error)) latest = read_record(path);
  if (latest.record && (!wanted || wanted(*latest.record))) return latest;
  std::optional<Earlier> earlier = find_earlier(path, wanted);
  return earlier ? LoadedRecord{std::move(earlier->record)} : latest;
}

void RecordStore::update(const std::string& backend, const std::string& interpreter, const Edit& edit,
                         const Wanted& wanted) const {
  const Descriptor lock = lock_file(m_directory / ".lock");
  const fs::path path = record_path(backend, interpreter);
  std::optional<Record> latest = read_record(path).record;
  std::error_code ignored;
  if (!latest) fs::rename(path, path.string() + ".unreadable", ignored);
  Earlier chosen;
  if (latest && (!wanted || wanted(*latest))) {
    chosen = {path, std::move(*latest)};
  } else {
    chosen = find_earlier(path, wanted).value_or(Earlier{});
    if (latest) {
      const bool failed =
          std::ranges::any_of(latest->devices, [](const auto& one) { return one.second.has_failed(); });
      fs::rename(path, earlier_path(path, *latest, failed ? kFailed : kPassed), ignored);
    }
  }
  edit(chosen.record);
  try {
    write_checked(path, chosen.record);
  } catch (const UsageError&) {
    withdraw(chosen.path, earlier_path(path, chosen.record, kUnsaved));
    throw;
  }
  if (chosen.path != path) fs::remove(chosen.path, ignored);
  drop_oldest(path);
}

void RecordStore::update_every(const std::string& backend, const std::string& interpreter,
                               const Edit& edit) const {
  if (m_directory.empty()) return;
  const Descriptor lock = lock_file(m_directory / ".lock");
  std::vector<fs::path> paths = earlier_paths(record_path(backend, interpreter));
  paths.push_back(record_path(backend, interpreter));
  for (const fs::path& path : paths) {
    std::optional<Record> record = read_record(path).record;
    if (!record) continue;
    edit(*record);
    write_checked(path, *record);
  }
}

fs::path RecordStore::code_directory(const std::string& backend, const std::string& interpreter) const {
  return record_path(backend, interpreter).replace_extension(".code");
}

std::set<std::string> RecordStore::record_names(const std::string& backend) const {
  std::set<std::string> names = {backend};
  for (const fs::path& path : list_directory(m_directory, backend + "+*"))
    names.insert(split(path.filename().string(), '-').front());
  return names;
}

std::optional<LastRun> RecordStore::last_run(bool of_a_layer) const {
  try {
    if (!m_directory.empty()) return read_checked<LastRun>(m_directory / last_run_file(of_a_layer));
  } catch (const UsageError&) {
    // The defaults apply.
  }
  return std::nullopt;
}

void RecordStore::save_last_run(const LastRun& run, bool of_a_layer) const {
  if (last_run(of_a_layer) == run) return;
  const fs::path path = m_directory / last_run_file(of_a_layer);
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) fs::remove(path, ignored);
  try {
    write_checked(path, run);
  } catch (const UsageError&) {
    fs::remove(path, ignored);
  }
}

}  // namespace fmoe
